"""The `edit`, `write` and `apply_patch` tools."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import anyio

from acp_agent.loop.messages import AssistantMessage, Json, Message, Text, ToolMessage, UserMessage
from acp_agent.loop.proposals import ToolKind
from acp_agent.loop.tools import Tool, ToolError
from acp_agent.tools.file_changes import (
    EditMismatch,
    EditPlan,
    as_lf,
    editing_tool,
    missing_file,
    require_text,
    resolve_path,
    title_name,
)
from acp_agent.tools.stray_text import find_stray_text
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.files.pages import CUT_REMARK, FOOTER, NUMBERED_LINE
from acp_agent.workspace.files.reader import MAX_FILE_BYTES, Snapshot, offload
from acp_agent.workspace.files.revisions import Revision, conflict_error
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.text.charsets import BOM
from acp_agent.workspace.text.diffs import changed_blocks
from acp_agent.workspace.text.document import Document
from acp_agent.workspace.text.matching import Mismatch, find_replacements
from acp_agent.workspace.text.notebooks import EMPTY_NOTEBOOK, Notebook, parse_notebook
from acp_agent.workspace.text.patches import FilePatch, PatchSyntaxError, apply_chunks, parse_patch

_REPLACEMENT = {"old_text": {"type": "string"}, "new_text": {"type": "string"}, "replace_all": {"type": "boolean"}}
_EDIT = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        **_REPLACEMENT,
        "edits": {
            "type": "array",
            "items": {"type": "object", "properties": _REPLACEMENT, "required": ["old_text", "new_text"]},
        },
    },
    "required": ["path"],
}


def edit_tool(files: Files) -> Tool:
    return editing_tool("edit", _EDIT, files, partial(_plan_edit, files))


async def _plan_edit(files: Files, arguments: Json) -> EditPlan:
    path, edits = resolve_path(files.roots, arguments["path"]), _edits(arguments)
    seen, name = await files.load(path), files.roots.display(path)
    if seen.disk is None:
        raise ToolError(f"{await missing_file(files, path)}\nCheck the path, or create the file with `write`.")
    try:
        work = partial(files.masker.edited, files.document_of(seen), partial(_edited_file, path, edits), str(edits))
        after = await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
    except Mismatch as mismatch:
        if seen.freshness == "conflict":  # report the conflict instead, which `check_writable` does
            return EditPlan(f"Edit {title_name(files, path)}", [Revision(seen, seen.document)])
        raise EditMismatch(f"{name} was not changed: {mismatch}", path) from mismatch
    return EditPlan(f"Edit {title_name(files, path)}", [Revision(seen, after)])


def _edits(arguments: Json) -> list[Json]:
    # `replace_all` next to a list is the default for its items.
    edits: list[Json] = [
        {"replace_all": arguments.get("replace_all", False)} | each for each in arguments.get("edits", [])
    ]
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
    old, new = as_lf(edit["old_text"]), as_lf(edit["new_text"])
    if not old:
        if document.text:
            raise Mismatch("old_text is empty. To insert, replace a neighbouring line with itself and the new text.")
        return document.rewritten(new)
    splices = find_replacements(document.text, old, new, replace_all=edit.get("replace_all", False))
    if len(splices) * len(new) > MAX_FILE_BYTES:
        raise Mismatch(f"it would be larger than {MAX_FILE_BYTES:,} bytes.")
    return document.spliced(splices)


_WRITE = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "content": {"type": "string"}},
    "required": ["path", "content"],
}
_MENTION = re.compile(r'<mention path="([^\n]*?)"( lines="[^"]*")?[^\n]*>\n(.*)\n</mention>', re.DOTALL)


def write_tool(files: Files, history: Callable[[], Sequence[Message]]) -> Tool:
    """`history` gives the messages in the context of the model that calls the tool."""
    return editing_tool("write", _WRITE, files, lambda arguments: _plan_write(files, arguments, list(history())))


async def _plan_write(files: Files, arguments: Json, messages: Sequence[Message]) -> EditPlan:
    path, content = resolve_path(files.roots, arguments["path"]), require_text(arguments["content"])
    if arguments["path"].endswith("/"):
        raise ToolError(f"{files.roots.display(path)}/ names a folder. Write a file in it; folders are made as needed.")
    seen = await files.load(path)
    work = partial(_new_document, files, seen, content, messages)
    after = await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
    return EditPlan(f"{'Write' if seen.disk else 'Create'} {title_name(files, path)}", [Revision(seen, after)])


def _new_document(files: Files, seen: Snapshot, content: str, messages: Sequence[Message]) -> Document | None:
    name, old = files.roots.display(seen.path), files.document_of(seen) if seen.disk else None
    text = as_lf(content.removeprefix(BOM))
    if old and parse_notebook(seen.path, old.text):
        raise ToolError(f"{name} is a notebook, and replacing it would lose its outputs. Change its cells with `edit`.")
    if old and old.text:
        _require_seen(name, seen, old.text, text, messages, files.masker.mask_all)
    try:
        text = files.masker.unmasked(text, seen.text or "")
    except Mismatch as mismatch:
        raise ToolError(f"{name} was not written: {mismatch}") from mismatch
    if problem := find_stray_text(name, seen.text or "", text, partial(shown_rows, messages)):
        message = f"{name} was not written: {problem}"
        raise EditMismatch(message, seen.path) if old else ToolError(message)
    if seen.path.suffix.lower() == ".ipynb" and not parse_notebook(seen.path, text):
        content = text = _notebook_of_cells(name, text)
    return old.rewritten(text) if old else Document.decode(content.encode())


def _require_seen(
    name: str, seen: Snapshot, current: str, text: str, messages: Sequence[Message], mask: Callable[[str], str]
) -> None:
    known, current, text = SeenText(seen.real, messages, mask), mask(current), mask(text)
    if not known.lines:
        raise ToolError(f"{name} exists. Read it before you replace it, or use `edit`.")
    if text == current:
        raise EditMismatch(f"{name} has this text already. Line endings and encoding are always kept.", seen.path)
    if known.is_outdated(current):
        raise ToolError(f"{name} has changed since you read it. Read it again before you replace it, or use `edit`.")
    if gap := known.first_gap(current):
        raise ToolError(
            f"{name} was not written: you have not seen its current lines {gap.start + 1}-{gap.stop} in full, and "
            f"they would be lost. Read on from offset={gap.start + 1}, or use `edit`."
        )


def _notebook_of_cells(name: str, text: str) -> str:
    try:
        return Notebook(EMPTY_NOTEBOOK).rewritten(text)
    except Mismatch as mismatch:
        raise ToolError(f"{name} was not written. Give a notebook's valid JSON, or its cells: {mismatch}") from mismatch


class SeenText:
    """The lines that the model believes one file to have, worked out from the messages in its context. Blocks.

    Nothing is stored, so the answer is also right after a reload, a compaction or a rewind, and for a sub-agent.
    """

    def __init__(self, real: Path, messages: Sequence[Message], mask: Callable[[str], str]) -> None:
        self.lines: dict[int, str] = {}  # by index; a long line may be known only in part
        is_this_file = cache(lambda path: real_path(Path(path)) == real)
        # The model wrote its latest calls before it saw any result that follows them.
        latest = max((at for at, each in enumerate(messages) if isinstance(each, AssistantMessage)), default=0)
        for at, message in enumerate(messages):
            for path, text, column in _shown(message) if at < latest else ():
                if is_this_file(path):
                    self._add_page(mask(text), column)
            changes = message.result.changes if isinstance(message, ToolMessage) else ()
            for change in (each for each in changes if is_this_file(each.path)):
                if change.old is None and any(each.new is None for each in changes):
                    self.lines = {}  # it may have been moved here unread
                else:
                    self._add_change(mask(change.old or ""), mask(change.new or ""), is_new=change.old is None)

    def is_outdated(self, text: str) -> bool:
        """Whether the model believes something of the file that is no longer so."""
        lines = _lines(text)
        return any(at >= len(lines) or not lines[at].startswith(known) for at, known in self.lines.items())

    def first_gap(self, text: str) -> range | None:
        """The first lines in a row, by index, that the model has not seen in full."""
        unseen = {at for at, line in enumerate(_lines(text)) if self.lines.get(at) != line}
        if not unseen:
            return None
        start = end = min(unseen)
        while end in unseen:
            end += 1
        return range(start, end)

    def _add_page(self, page: str, column: int) -> None:
        last = None
        for row in page.split("\n"):
            if not (numbered := NUMBERED_LINE.fullmatch(row)):
                last = None if FOOTER.fullmatch(row) else last
                break
            last, (text, is_cut) = int(numbered[1]) - 1, CUT_REMARK.subn("", numbered[2].rstrip("\r"))
            known = self.lines.get(last, "")
            if len(known) >= column - 1 and not (is_cut and known.startswith(text, column - 1)):
                self.lines[last] = known[: column - 1] + text
        if last is not None:  # the page reached the end of the file
            self.lines = {at: line for at, line in self.lines.items() if at <= last}

    def _add_change(self, old: str, new: str, *, is_new: bool) -> None:
        """The model knows the lines that it wrote, unless they replace ones that it had not seen."""
        before, after = _lines(old), _lines(new)
        if is_new or not old:
            self.lines = dict(enumerate(after))
        elif self.is_outdated(old):
            self.lines = {}
        elif self.lines:
            is_known = [self.lines.get(at) == line for at, line in enumerate(before)]
            for block in reversed(changed_blocks(old, new)):
                span = slice(block.old_start, block.old_end)
                is_known[span] = [all(is_known[span])] * len(block.new)
            self.lines = {at: line for at, line in enumerate(after) if is_known[at]}


def shown_rows(messages: Sequence[Message]) -> set[str]:
    """Every line of every file that the model was shown, with its line number in front."""
    return {row for message in messages for _, page, _ in _shown(message) for row in page.split("\n")}


def _shown(message: Message) -> Iterator[tuple[str, str, int]]:
    """The pages in a message: each one's file, its numbered lines, and the column at which they start."""
    match message:
        case ToolMessage(name="read", proposal=proposal) if proposal and not message.result.is_error:
            for location in proposal.locations[:1]:
                column = message.arguments.get("column")
                yield location.path, message.result.text, max(1, column) if isinstance(column, int) else 1
        case UserMessage(content=content):
            mentions = (_MENTION.fullmatch(block.text) for block in content if isinstance(block, Text))
            for path, selection, body in (mention.groups() for mention in mentions if mention):
                if not selection and not NUMBERED_LINE.match(body):  # the editor sent the text itself
                    body = "\n".join(f"{at}\t{line}" for at, line in enumerate(body.split("\n"), start=1))
                yield path, body, 1


def _lines(text: str) -> list[str]:
    return [line.rstrip("\r") for line in text.removesuffix("\n").split("\n")] if text else []


MAX_FILES = 200
_NAMED_IN_TITLE = 3
_MAX_DELETIONS_TITLE = 300  # characters; past this the title counts the deletions, and the detail names them
_APPLY_PATCH = {"type": "object", "properties": {"patch": {"type": "string"}}, "required": ["patch"]}


def apply_patch_tool(files: Files) -> Tool:
    return editing_tool("apply_patch", _APPLY_PATCH, files, partial(_plan_apply_patch, files))


async def _plan_apply_patch(files: Files, arguments: Json) -> EditPlan:
    text = as_lf(arguments["patch"])
    try:
        patches = await offload(len(text), partial(parse_patch, text))
    except PatchSyntaxError as error:
        raise ToolError(str(error)) from error
    if len(patches) > MAX_FILES:
        raise ToolError(f"A patch may name {MAX_FILES} files at most. Split it.")
    planner = _PatchPlanner(files)
    for patch in patches:
        await planner.add(patch)
    return planner.plan()


class _PatchPlanner:
    """Keeps each file's pending text, since a patch may name a file twice."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._name = files.roots.display
        self._revisions: dict[Path, Revision] = {}
        self._moves: list[tuple[Path, Path]] = []

    async def add(self, patch: FilePatch) -> None:
        source = await self._open(patch.source) if patch.source else None
        target = await self._open(patch.target) if patch.target else None
        if source and target and source.after is None:
            if target.after:  # as in `diff file.orig file`
                source = target
            elif patch.chunks and not any(chunk.old for chunk in patch.chunks):  # a new file, not marked as one
                source = None
        if source and source.after is None:
            raise ToolError(f"No file was changed: {await missing_file(self._files, source.before.path)}")
        if target and target is not source and target.after:
            raise ToolError(f"{self._name(target.before.path)} exists already. Update it instead. No file was changed.")
        document = await self._patched(patch, source, target)
        if source and target is None and patch.chunks and document.text:
            path = source.before.path
            raise EditMismatch(f"No file was changed: {self._name(path)} has more lines than the patch deletes.", path)
        if source and source is not target:
            if source.before.path.is_symlink():
                raise ToolError(f"{self._name(source.before.path)} is a link. Move or delete it with a command.")
            self._revisions[source.before.real] = Revision(source.before, None)
        if target:
            if source is None and target.before.document:  # deleted and added again: it keeps its format
                document = target.before.document.rewritten(document.text)
            self._revisions[target.before.real] = replace(target, after=document, mode=_mode(patch, source, target))
        if source and target and source is not target:
            self._moves.append((source.before.path, target.before.path))

    def plan(self) -> EditPlan:
        touched = list(self._revisions.values())
        revisions = [each for each in touched if each.after != each.before.document or each.mode is not None]
        if not revisions:
            raise EditMismatch("The patch changes nothing.", touched[0].before.path)
        gone = [each.before.path for each in revisions if each.after is None]
        written = {each.before.path: each for each in revisions if each.after}
        moves = [(source, target) for source, target in self._moves if source in gone and target in written]
        moved = {path for move in moves for path in move}
        deleted = [path for path in gone if path not in moved]
        others = [path for path in written if path not in moved]
        name = partial(title_name, self._files)
        # Deletions come first and in full, since an editor may cut a long title short.
        deletions, detail = ", ".join(map(name, deleted)), ""
        if len(deletions) > _MAX_DELETIONS_TITLE:
            deletions, detail = f"{len(deleted)} files", f"Deletes {', '.join(map(self._name, deleted))}."
        parts = {
            "delete": deletions,
            "move": _listed([f"{name(source)} to {name(target)}" for source, target in moves], "moves"),
            "edit" if any(written[path].before.disk for path in others) else "create": _listed([*map(name, others)]),
        }
        title = "; ".join(f"{verb} {names}" for verb, names in parts.items() if names)
        kind: ToolKind = "delete" if not written else "move" if not others and not deleted else "edit"
        return EditPlan(title[0].upper() + title[1:], revisions, kind, self._moves, detail)

    async def _open(self, written: str) -> Revision:
        path = resolve_path(self._files.roots, written)
        real = real_path(path)
        if real not in self._revisions:
            seen = await self._files.load(path)
            if seen.freshness == "conflict":
                raise conflict_error(seen, self._name(path))
            self._revisions[real] = Revision(seen, self._files.document_of(seen) if seen.disk else None)
        return self._revisions[real]

    async def _patched(self, patch: FilePatch, source: Revision | None, target: Revision | None) -> Document:
        subject = source or target
        assert subject is not None
        path = subject.before.path
        if source is None and any(chunk.old for chunk in patch.chunks):
            raise ToolError(f"{self._name(path)} is new, so each of its lines must start with `+`.")
        if source is target and not patch.chunks and patch.executable is None:
            raise ToolError(f"The patch has no hunk for {self._name(path)}. No file was changed.")
        try:
            edit = partial(_patched_document, subject, target or subject, patch)
            work = partial(self._files.masker.edited, subject.after or Document(""), edit, str(patch))
            return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
        except Mismatch as mismatch:
            raise EditMismatch(f"No file was changed. {self._name(path)}: {mismatch}", path) from mismatch


def _patched_document(source: Revision, target: Revision, patch: FilePatch, original: Document) -> Document:
    path = target.before.path
    if patch.chunks and patch.target and parse_notebook(source.before.path, original.text):
        raise Mismatch("it is a notebook. Change its cells with `edit`.")
    document = apply_chunks(original, patch.chunks)
    if patch.chunks and patch.target:
        # A patch may delete a file and add it again.
        replaced = original if source.after else source.before.document or original
        if problem := find_stray_text(path.name, replaced.text, document.text):
            raise Mismatch(problem)
        if patch.source is None and path.suffix.lower() == ".ipynb" and not parse_notebook(path, document.text):
            raise Mismatch("it would not be a valid notebook. Create it with `write`.")
    return document


def _listed(names: Sequence[str], noun: str = "") -> str:
    more = f" and {len(names) - _NAMED_IN_TITLE} more {noun}".rstrip() if len(names) > _NAMED_IN_TITLE else ""
    return ", ".join(names[:_NAMED_IN_TITLE]) + more


def _mode(patch: FilePatch, source: Revision | None, target: Revision) -> int | None:
    """The mode to set: a moved file keeps its own. None keeps the existing mode, or follows the umask."""
    mode = (source.mode or (source.before.disk.mode if source.before.disk else None)) if source else None
    if patch.executable:
        mode = (mode or 0o644) | ((mode or 0o644) & 0o444) >> 2
    elif patch.executable is False and mode:
        mode &= ~0o111
    return None if target.before.disk and mode == target.before.disk.mode else mode
