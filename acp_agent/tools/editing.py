"""The `edit`, `write` and `apply_patch` tools. Each makes a plan, which becomes a proposal and then a result."""

import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from acp_agent.git.repository import repository_root
from acp_agent.loop.messages import Json, Message, Text, ToolResult
from acp_agent.loop.proposals import FileChange, Location, Proposal, ToolKind
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.shortening import abridge
from acp_agent.tools.arguments import FLAG, STRING, list_of, object_of, require_text, resolve_path
from acp_agent.tools.mistakes import SeenText, find_stray_text, new_syntax_error
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.files.reader import MAX_FILE_BYTES, Snapshot, in_thread, offload
from acp_agent.workspace.files.writer import Revision, WriteAttempt
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.search.ignores import Glob
from acp_agent.workspace.search.search import does_not_exist
from acp_agent.workspace.text.charsets import BOM
from acp_agent.workspace.text.diffs import common_prefix_length, line_counts, short_diff
from acp_agent.workspace.text.document import Document
from acp_agent.workspace.text.matching import Mismatch, find_replacements
from acp_agent.workspace.text.notebooks import EMPTY_NOTEBOOK, Notebook, parse_notebook
from acp_agent.workspace.text.patches import FilePatch, apply_chunks, parse_patch

MAX_PATCHED_FILES = 200
MAX_DIFFS = 3  # in one result; further files are only named
MAX_TITLE_NAME = 120
_NAMED_IN_TITLE = 3
_MAX_DELETIONS_TITLE = 300  # characters; past this the title counts the deletions, and the detail names them
_ENDINGS = {"lf": "\n", "crlf": "\r\n", "cr": "\r"}

Move = tuple[Path, Path]  # from and to


class EditPlan(NamedTuple):
    revisions: Sequence[Revision]
    moves: Sequence[Move] = ()
    verb: str = "edit"  # for a file that exists

    @property
    def size(self) -> int:
        return sum(len(revision.before.text or "") + len(revision.text or "") for revision in self.revisions)


class EditMismatch(Exception):
    """A change does not match the file. The message reveals some of its text, so this is judged as a read."""

    def __init__(self, message: str, seen: Snapshot) -> None:
        super().__init__(message)
        self.proposal = Proposal(f"Match an edit against {seen.name}", "read", locations=(Location(str(seen.path)),))

    async def fail(self, _: Invocation) -> ToolResult:
        raise ToolError(str(self))


def editing_tool(name: str, parameters: Json, files: Files, make_plan: Callable[[Json], Awaitable[EditPlan]]) -> Tool:
    async def propose(arguments: Json) -> Action:
        try:
            plan = await make_plan(arguments)
            plan = plan._replace(revisions=[await _as_declared(each, plan) for each in plan.revisions])
            return Action(await offload(plan.size, _proposal, plan), partial(apply, plan))
        except EditMismatch as mismatch:
            return Action(mismatch.proposal, mismatch.fail)

    async def apply(plan: EditPlan, invocation: Invocation) -> ToolResult:
        accepted, allowed = plan.revisions, invocation.allowed.changes
        if allowed is not None:
            accepted = await offload(plan.size, _accepted_part, plan, allowed)
        attempts = await files.apply(accepted)
        return await offload(plan.size, _result, plan, accepted, attempts, files)

    return Tool(name, prompt(f"tools/{name}"), parameters, propose, kind="edit", sequential=True)


async def _as_declared(revision: Revision, plan: EditPlan) -> Revision:
    """A new file gets the project's line ending. One that is only moved keeps its own."""
    path, new = revision.before.path, revision.after
    if revision.before.disk or new is None or any(path == target for _, target in plan.moves):
        return revision
    ending = _ENDINGS.get(await in_thread(_declared_ending, path))
    return revision._replace(after=Document(new.text.replace("\n", ending), new.charset)) if ending else revision


def _declared_ending(path: Path) -> str:
    """Git goes first, since a checkout would enforce its choice. A file that cannot be read declares nothing."""
    top, eol = repository_root(path.parent, git_only=True), ""
    for folder in reversed(path.parents):  # the nearest file counts, and in it the last line that matches
        with suppress(OSError, ValueError):
            if top and folder.is_relative_to(top) and (file := folder / ".gitattributes").is_file():
                lines = file.read_text("utf-8-sig", "replace").splitlines()
                for pattern, *attributes in filter(None, map(str.split, lines)):
                    values = [each[4:] for each in attributes if each.startswith("eol=") or each in ("-eol", "!eol")]
                    if values and Glob(pattern).matches(path.relative_to(folder).as_posix()):
                        eol = values[-1]
    if not eol and any(os.path.isfile(folder / ".editorconfig") for folder in path.parents):
        import editorconfig  # slow to import

        with suppress(OSError, ValueError, editorconfig.EditorConfigError):
            eol = editorconfig.get_properties(str(path)).get("end_of_line", "")
    return eol


def _proposal(plan: EditPlan) -> Proposal:
    title, kind, details = _describe(plan)
    changes, locations = [], []
    for revision in plan.revisions:
        revision.check()
        before, new = revision.before, revision.text
        line = None if new is None else new.count("\n", 0, common_prefix_length(before.text or "", new)) + 1
        changes.append(FileChange(str(before.path), before.text, new))
        locations.append(Location(str(before.path), line))
        if revision.mode and (before.disk or revision.mode & 0o111):
            details.append(f"{before.name} gets mode {revision.mode:o}.")
    return Proposal(title, kind, locations=tuple(locations), changes=tuple(changes), detail="\n".join(details))


def _describe(plan: EditPlan) -> tuple[str, ToolKind, list[str]]:
    """The title, the kind, and what the title has no room for."""
    gone = {each.before.path: each.before for each in plan.revisions if each.after is None}
    written = {each.before.path: each.before for each in plan.revisions if each.after}
    moves = []
    for source, target in plan.moves:
        if source in gone and target in written:
            moves.append(f"{_title_name(gone.pop(source))} to {_title_name(written.pop(target))}")
    # Deletions come first and in full, since an editor may cut a long title short.
    deletions, details = ", ".join(map(_title_name, gone.values())), []
    if len(deletions) > _MAX_DELETIONS_TITLE:
        deletions, details = f"{len(gone)} files", [f"Deletes {', '.join(each.name for each in gone.values())}."]
    verb = plan.verb if any(each.disk for each in written.values()) else "create"
    others = _listed([*map(_title_name, written.values())])
    parts = {"delete": deletions, "move": _listed(moves, " moves"), verb: others}
    title = "; ".join(f"{verb} {names}" for verb, names in parts.items() if names)
    kind: ToolKind = "edit" if written or (gone and moves) else "move" if moves else "delete"
    return title[0].upper() + title[1:], kind, details


def _title_name(seen: Snapshot) -> str:
    """A long name is cut in the middle, so that it cannot push the rest of a title out of sight."""
    return abridge(seen.name, MAX_TITLE_NAME)


def _listed(names: Sequence[str], noun: str = "") -> str:
    more = f" and {len(names) - _NAMED_IN_TITLE} more{noun}" if len(names) > _NAMED_IN_TITLE else ""
    return ", ".join(names[:_NAMED_IN_TITLE]) + more


def _accepted_part(plan: EditPlan, allowed: Sequence[FileChange]) -> list[Revision]:
    texts = {Path(change.path): change.new for change in allowed}
    for source, target in plan.moves:  # half a move would lose the file
        if texts.get(target) is None:
            texts.pop(source, None)
    accepted = []
    for revision in plan.revisions:
        text = texts.get(revision.before.path, revision.before.text)
        form = revision.before.document or revision.after
        if text == revision.text and revision.before.path in texts:
            accepted.append(revision)
        elif text is not None and text != revision.before.text and form:
            if parse_notebook(revision.before.path, revision.text) and not parse_notebook(revision.before.path, text):
                raise ToolError("The user accepted only some hunks, which make no valid notebook. Nothing was written.")
            accepted.append(revision._replace(after=form.rewritten(text)))
    return accepted


def _result(plan: EditPlan, accepted: Sequence[Revision], attempts: Sequence[WriteAttempt], files: Files) -> ToolResult:
    approved = {revision.before.path: revision.text for revision in accepted}
    written = {attempt.revision.before.path: attempt for attempt in attempts}
    sources = {target: source for source, target in plan.moves if source in written and target in written}
    lines, changes, diffs = [], [], []
    for planned in plan.revisions:
        path, name = planned.before.path, planned.before.name
        if (attempt := written.get(path)) and (after := attempt.result):
            before, origin = attempt.revision.before, written[sources.get(path, path)].revision.before
            changes.append(FileChange(str(path), before.text, after.text))
            if path in sources or path not in sources.values():
                verb = "Created" if before.text is None else "Deleted" if after.text is None else "Edited"
                verb = f"Moved {origin.name} to" if path in sources else verb
                added, removed = line_counts(origin.text, after.text)
                lines.append(f"{verb} {name} (+{added} -{removed}).")
            if error := new_syntax_error(path, origin.text, after.text):
                lines.append(f"Warning: {name} parsed before this change, and is now not valid {error}.")
            if before.text != planned.before.text:
                lines.append(f"{name} changed while the edit waited for approval; that change was kept.")
            if after.freshness == "unsaved":
                lines.append(f"The editor has not saved {name}, so commands do not see this text yet.")
            if after.text != attempt.revision.text:
                diffs.append(("tools/formatted", name, attempt.revision.text, after.text))
        if (taken := approved.get(path, planned.before.text)) != planned.text:
            diffs.insert(0, ("tools/hunks_rejected", name, taken, planned.text))
    for index, (remark, name, old, new) in enumerate(diffs):
        masked = (text and files.masker.mask(text) for text in (old, new))
        diff = short_diff(name, *masked) if index < MAX_DIFFS else "(left out)"
        lines.append(prompt(remark, name=name, diff=diff))
    return ToolResult((Text("\n".join(lines)),), "ok" if attempts else "rejected", changes=tuple(changes))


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
    before = after = Document(notebook.sources()) if notebook else original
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
        pending, moves = dict[Path, Revision](), list[Move]()
        for patch in patches:
            await _add_patch(files, patch, pending, moves)
        touched = list(pending.values())
        revisions = [each for each in touched if each.after != each.before.document or each.mode is not None]
        if not revisions:
            raise EditMismatch("The patch changes nothing.", touched[0].before)
        return EditPlan(revisions, moves)

    return editing_tool("apply_patch", object_of({"patch": STRING}), files, plan)


async def _add_patch(files: Files, patch: FilePatch, pending: dict[Path, Revision], moves: list[Move]) -> None:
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
