"""The `edit`, `write` and `apply_patch` tools. Each turns its arguments into a plan for `file_changes`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from acp_agent.loop.messages import Json, Message
from acp_agent.loop.tools import Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.tools.arguments import FLAG, STRING, list_of, object_of, require_text, resolve_path
from acp_agent.tools.file_changes import EditMismatch, EditPlan, editing_tool
from acp_agent.tools.mistakes import SeenText, find_stray_text
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.files.reader import MAX_FILE_BYTES, Snapshot, in_thread, offload
from acp_agent.workspace.files.writer import Revision
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.search.search import does_not_exist
from acp_agent.workspace.text.charsets import BOM
from acp_agent.workspace.text.document import Document
from acp_agent.workspace.text.matching import Mismatch, find_replacements
from acp_agent.workspace.text.notebooks import EMPTY_NOTEBOOK, Notebook, parse_notebook
from acp_agent.workspace.text.patches import FilePatch, apply_chunks, parse_patch

MAX_PATCHED_FILES = 200


def edit_tool(files: Files) -> Tool:
    async def plan(arguments: Json) -> EditPlan:
        path, edits = resolve_path(files.roots, arguments["path"]), _edits(arguments)
        seen = await files.load(path)
        if seen.disk is None:
            missing = await in_thread(does_not_exist, files.roots, path, files.hidden)
            raise ToolError(f"{missing}\nCheck the path, or create the file with `write`.")
        edited = await _changed(files, _unchanged(seen), partial(_edited_file, path, edits), str(edits))
        return EditPlan([Revision(seen, edited)])

    replacement = object_of({"old_text": STRING, "new_text": STRING}, replace_all=FLAG)
    parameters = object_of({"path": STRING}, **replacement["properties"], edits=list_of(replacement))
    return editing_tool("edit", parameters, files, plan)


def _edits(arguments: Json) -> list[Json]:
    # `replace_all` next to a list is the default for its items.
    default = {"replace_all": arguments.get("replace_all", False)}
    edits: list[Json] = [default | each for each in arguments.get("edits", [])]
    if edits and not arguments.get("old_text") and not arguments.get("new_text"):  # some models fill in every field
        return edits
    if "old_text" not in arguments or "new_text" not in arguments:
        raise ToolError("Give both `old_text` and `new_text`, or a list of such pairs in `edits`.")
    first = {"old_text": arguments["old_text"], "new_text": arguments["new_text"]}
    return edits if any(first.items() <= edit.items() for edit in edits) else [arguments, *edits]


def _edited_file(path: Path, edits: Sequence[Json], original: Document) -> Document:
    notebook = parse_notebook(path, original.text)
    before = Document(notebook.sources()) if notebook else original
    after = before
    for number, edit in enumerate(edits, start=1):
        try:
            after = _replaced(after, edit)
        except Mismatch as mismatch:
            place = f"in edit {number} of {len(edits)}, " if edits[1:] else ""
            hint = "\nIn a notebook, only the cells' sources and marker lines can be edited, not outputs or JSON."
            raise Mismatch(f"{place}{mismatch}{hint if notebook else ''}") from None
    if after.text == before.text:
        raise Mismatch("the new text is the same as what is there.")
    if problem := find_stray_text(path.name, before.text, after.text):
        raise Mismatch(problem)
    return original.rewritten(notebook.rewritten(after.text)) if notebook else after


def _replaced(document: Document, edit: Json) -> Document:
    old, new = _as_lf(edit["old_text"]), _as_lf(edit["new_text"])
    if not old:
        if document.text:
            raise Mismatch("old_text is empty. To insert, replace a neighbouring line with itself and the new text.")
        return document.rewritten(new)
    splices = find_replacements(document.text, old, new, replace_all=edit.get("replace_all", False))
    if len(splices) * len(new) > MAX_FILE_BYTES:
        raise Mismatch(f"it would be larger than {MAX_FILE_BYTES:,} bytes.")
    return document.spliced(splices)


def write_tool(files: Files, history: Callable[[], Sequence[Message]]) -> Tool:
    """`history` gives the messages in the context of the model that calls the tool."""

    async def plan(arguments: Json) -> EditPlan:
        path, messages = resolve_path(files.roots, arguments["path"]), list(history())
        if arguments["path"].endswith("/"):
            raise ToolError("The path names a folder. Write a file in it; folders are made as needed.")
        seen = await files.load(path)
        try:
            after = await in_thread(_written_file, files, seen, arguments["content"], messages)
        except Mismatch as mismatch:
            message = f"{seen.name} was not written: {mismatch}"
            raise EditMismatch(message, seen) if seen.disk else ToolError(message) from mismatch
        return EditPlan([Revision(seen, after)], verb="write")

    return editing_tool("write", object_of({"path": STRING, "content": STRING}), files, plan)


def _written_file(files: Files, seen: Snapshot, content: str, messages: Sequence[Message]) -> Document | None:
    name, old = seen.name, seen.require_document() if seen.disk else None
    text = _as_lf(content.removeprefix(BOM))
    if old and parse_notebook(seen.path, old.text):
        raise ToolError(f"{name} is a notebook, and replacing it would lose its outputs. Change its cells with `edit`.")
    if old and old.text:
        _require_seen(seen, text, messages, files.masker.mask_all)
    text = files.masker.unmasked(text, seen.text or "")
    if problem := find_stray_text(name, seen.text or "", text, messages):
        raise Mismatch(problem)
    if seen.path.suffix.lower() == ".ipynb" and not parse_notebook(seen.path, text):
        try:
            content = text = Notebook(EMPTY_NOTEBOOK).rewritten(text)
        except Mismatch as mismatch:
            raise Mismatch(f"give a notebook's valid JSON, or its cells: {mismatch}") from None
    return old.rewritten(text) if old else Document.decode(content.encode())


def _require_seen(seen: Snapshot, text: str, messages: Sequence[Message], mask: Callable[[str], str]) -> None:
    name, known, current = seen.name, SeenText(seen.real, messages, mask), mask(seen.text or "")
    if not known.lines:
        raise ToolError(f"{name} exists. Read it before you replace it, or use `edit`.")
    if mask(text) == current:
        raise Mismatch("it has this text already. Line endings and encoding are always kept.")
    if known.is_outdated(current):
        raise ToolError(f"{name} has changed since you read it. Read it again before you replace it, or use `edit`.")
    if gap := known.first_gap(current):
        raise ToolError(prompt("tools/write_unseen", name=name, first=gap.start + 1, last=gap.stop))


def apply_patch_tool(files: Files) -> Tool:
    async def plan(arguments: Json) -> EditPlan:
        patches = await offload(len(arguments["patch"]), parse_patch, _as_lf(arguments["patch"]))
        if len(patches) > MAX_PATCHED_FILES:
            raise ToolError(f"A patch may name {MAX_PATCHED_FILES} files at most. Split it.")
        pending, moves = dict[Path, Revision](), list[tuple[Path, Path]]()
        for patch in patches:
            await _add_patch(files, patch, pending, moves)
        touched = list(pending.values())
        revisions = [each for each in touched if each.after != each.before.document or each.mode is not None]
        if not revisions:
            raise EditMismatch("The patch changes nothing.", touched[0].before)
        return EditPlan(revisions, moves)

    return editing_tool("apply_patch", object_of({"patch": STRING}), files, plan)


async def _add_patch(
    files: Files, patch: FilePatch, pending: dict[Path, Revision], moves: list[tuple[Path, Path]]
) -> None:
    """`pending` has each file's text so far, by its real path, since a patch may name a file twice."""

    async def opened(written: str) -> Revision:
        path = resolve_path(files.roots, written)
        if (real := real_path(path)) not in pending:
            pending[real] = _unchanged(await files.load(path))
        return pending[real]

    source, target = [await opened(name) if name else None for name in (patch.source, patch.target)]
    if source and source.after is None:
        if target and target.after:  # as in `diff file.orig file`
            source = target
        elif target and patch.chunks and not any(chunk.old for chunk in patch.chunks):
            source = None  # a new file, not marked as one
        else:
            missing = await in_thread(does_not_exist, files.roots, source.before.path, files.hidden)
            raise ToolError(f"No file was changed: {missing}")
    if target and target is not source and target.after:
        raise ToolError(f"{target.before.name} exists already. Update it instead. No file was changed.")
    subject = source or target
    assert subject is not None
    if source is None and any(chunk.old for chunk in patch.chunks):
        raise ToolError(f"{subject.before.name} is new, so each of its lines must start with `+`.")
    if source is target and not patch.chunks and patch.executable is None:
        raise ToolError(f"The patch has no hunk for {subject.before.name}. No file was changed.")
    edit = partial(_patched_file, patch, subject, target.before.path if target else None)
    document = await _changed(files, subject, edit, str(patch))
    if source and source is not target:
        if source.before.path.is_symlink():
            raise ToolError(f"{source.before.name} is a link. Move or delete it with a command.")
        pending[source.before.real] = Revision(source.before, None)
        if target:
            moves.append((source.before.path, target.before.path))
    if target:
        if source is None and target.before.document:  # deleted and added again: it keeps its format
            document = target.before.document.rewritten(document.text)
        pending[target.before.real] = Revision(target.before, document, _mode(patch, source, target))


def _patched_file(patch: FilePatch, source: Revision, target: Path | None, original: Document) -> Document:
    if not patch.chunks:
        return original
    if target and parse_notebook(source.before.path, original.text):
        raise Mismatch("it is a notebook. Change its cells with `edit`.")
    document = apply_chunks(original, patch.chunks)
    if target is None:
        if document.text:
            raise Mismatch("it has more lines than the patch deletes.")
        return document
    # A patch may delete a file and add it again.
    replaced = original if source.after else source.before.document or original
    if problem := find_stray_text(target.name, replaced.text, document.text):
        raise Mismatch(problem)
    if patch.source is None and target.suffix.lower() == ".ipynb" and not parse_notebook(target, document.text):
        raise Mismatch("it would not be a valid notebook. Create it with `write`.")
    return document


def _mode(patch: FilePatch, source: Revision | None, target: Revision) -> int | None:
    """The mode to set: a moved file keeps its own. None keeps the existing mode, or follows the umask."""
    mode = (source.mode or source.before.mode) if source else None
    if patch.executable:
        mode = (mode or 0o644) | ((mode or 0o644) & 0o444) >> 2
    elif patch.executable is False and mode:
        mode &= ~0o111
    return None if mode == target.before.mode else mode


def _unchanged(seen: Snapshot) -> Revision:
    seen.refuse_conflict()
    return Revision(seen, seen.require_document() if seen.disk else None)


async def _changed(files: Files, file: Revision, edit: Callable[[Document], Document], request: str) -> Document:
    original = file.after or Document("")
    try:
        return await offload(len(original.raw) + len(request), files.masker.edited, original, edit, request)
    except Mismatch as mismatch:
        raise EditMismatch(f"No file was changed. {file.before.name}: {mismatch}", file.before) from mismatch


def _as_lf(text: str) -> str:
    return require_text(text).replace("\r\n", "\n")
