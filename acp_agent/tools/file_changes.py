"""What `write`, `edit` and `apply_patch` share: turning planned revisions into a proposal, and then a result."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio

from acp_agent.loop.messages import Json, Text, ToolResult
from acp_agent.loop.proposals import FileChange, Location, Proposal, ToolKind
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.tools.line_endings import declared_ending
from acp_agent.workspace.files.disk import FileError
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.files.reader import offload
from acp_agent.workspace.files.revisions import Revision, WriteAttempt, check_writable
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.search.similar import does_not_exist
from acp_agent.workspace.text.diffs import common_prefix_length, line_counts, short_diff
from acp_agent.workspace.text.notebooks import parse_notebook
from acp_agent.workspace.text.syntax import new_syntax_error

MAX_DIFFS = 3  # in one result; further files are only named
MAX_TITLE_NAME = 120


@dataclass(frozen=True, slots=True)
class EditPlan:
    title: str
    revisions: Sequence[Revision]
    kind: ToolKind = "edit"
    moves: Sequence[tuple[Path, Path]] = ()
    detail: str = ""


class EditMismatch(Exception):
    """A change does not match the file. The message reveals some of the file's text."""

    def __init__(self, message: str, path: Path) -> None:
        super().__init__(message)
        self.path = path


def editing_tool(name: str, parameters: Json, files: Files, plan: Callable[[Json], Awaitable[EditPlan]]) -> Tool:
    async def propose(arguments: Json) -> Action:
        try:
            planned = await plan(arguments)
            planned = replace(planned, revisions=[await _as_declared(each, planned) for each in planned.revisions])
            proposal = await offload(_size(planned.revisions), partial(_proposal, files, planned))
        except FileError as error:
            raise ToolError(str(error)) from error
        except EditMismatch as mismatch:
            return _mismatch_action(files, mismatch)
        return Action(proposal, partial(_apply, files, planned))

    return Tool(name, prompt(f"tools/{name}"), parameters, propose, kind="edit", sequential=True)


def resolve_path(roots: Roots, path: str) -> Path:
    try:
        return roots.locate(require_text(path))
    except ValueError as error:
        raise ToolError(str(error)) from error


async def missing_file(files: Files, path: Path) -> str:
    """Says that the file does not exist, and names similar ones."""
    return await anyio.to_thread.run_sync(does_not_exist, files.roots, path, files.hidden, abandon_on_cancel=True)


def title_name(files: Files, path: Path) -> str:
    """A long name is cut in the middle, so that it cannot push the rest of a title out of sight."""
    name, half = files.roots.display(path), MAX_TITLE_NAME // 2
    return name if len(name) <= MAX_TITLE_NAME else f"{name[:half]}…{name[-half:]}"


def require_text(text: str) -> str:
    """Refuse characters that are valid in JSON but not in a text file."""
    if "\0" in text:
        raise ToolError("The text contains a NUL character. Write binary data with a command.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ToolError(f"The text contains half of a surrogate pair, {text[error.start]!r}.") from error
    return text


def as_lf(text: str) -> str:
    return require_text(text).replace("\r\n", "\n")


async def _as_declared(revision: Revision, plan: EditPlan) -> Revision:
    """A new file gets the project's line ending. One that is only moved keeps its own."""
    path, new = revision.before.path, revision.after
    if revision.before.disk or new is None or any(path == target for _, target in plan.moves):
        return revision
    ending = await anyio.to_thread.run_sync(declared_ending, path, abandon_on_cancel=True)
    return replace(revision, after=replace(new, raw=new.text.replace("\n", ending))) if ending else revision


def _size(revisions: Sequence[Revision]) -> int:
    return sum(len(revision.before.text or "") + len(revision.text or "") for revision in revisions)


def _proposal(files: Files, plan: EditPlan) -> Proposal:
    for revision in plan.revisions:
        check_writable(revision, files.roots.display(revision.before.path))
    changes = tuple(FileChange(str(each.before.path), each.before.text, each.text) for each in plan.revisions)
    locations = tuple(Location(change.path, _first_changed_line(change)) for change in changes)
    modes = (
        f"{files.roots.display(each.before.path)} gets mode {each.mode:o}."
        for each in plan.revisions
        if each.mode and (each.before.disk or each.mode & 0o111)
    )
    detail = "\n".join(filter(None, (plan.detail, *modes)))
    return Proposal(plan.title, plan.kind, locations=locations, changes=changes, detail=detail)


def _first_changed_line(change: FileChange) -> int | None:
    if change.new is None:
        return None
    return change.new.count("\n", 0, common_prefix_length(change.old or "", change.new)) + 1


def _mismatch_action(files: Files, mismatch: EditMismatch) -> Action:
    """The error quotes the file, so it is judged as a read of that file."""

    async def fail(_: Invocation) -> ToolResult:
        raise ToolError(str(mismatch))

    title = f"Match an edit against {files.roots.display(mismatch.path)}"
    return Action(Proposal(title, "read", locations=(Location(str(mismatch.path)),)), fail)


async def _apply(files: Files, plan: EditPlan, invocation: Invocation) -> ToolResult:
    size = _size(plan.revisions)
    accepted = await offload(size, partial(_accepted_part, plan, invocation.allowed.changes))
    try:
        attempts = await files.apply(accepted)
    except FileError as error:
        raise ToolError(str(error)) from error
    return await offload(size, partial(_result, files, plan, accepted, attempts))


def _accepted_part(plan: EditPlan, allowed: Sequence[FileChange] | None) -> list[Revision]:
    if allowed is None:
        return list(plan.revisions)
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
            accepted.append(replace(revision, after=form.rewritten(text)))
    return accepted


def _result(files: Files, plan: EditPlan, accepted: Sequence[Revision], attempts: Sequence[WriteAttempt]) -> ToolResult:
    approved = {revision.before.path: revision for revision in accepted}
    written = {attempt.revision.before.path: attempt for attempt in attempts}
    moves = [move for move in plan.moves if written.keys() >= set(move)]
    lines, changes, diffs = [], [], []
    for planned in plan.revisions:
        path = planned.before.path
        name = files.roots.display(path)
        if (attempt := written.get(path)) and attempt.result:
            before, after = attempt.revision.before, attempt.result
            changes.append(FileChange(str(path), before.text, after.text))
            if source := next((source for source, target in moves if target == path), None):
                old = written[source].revision.before.text
                lines.append(_summary(f"Moved {files.roots.display(source)} to", name, old, after.text))
            elif all(source != path for source, _ in moves):
                old = before.text
                verb = "Created" if old is None else "Deleted" if after.text is None else "Edited"
                lines.append(_summary(verb, name, old, after.text))
            if error := new_syntax_error(path, written[source or path].revision.before.text, after.text):
                lines.append(f"Warning: {name} parsed before this change, and is now not valid {error}.")
            if before.text != planned.before.text:
                lines.append(f"{name} changed while the edit waited for approval; that change was kept.")
            if after.freshness == "unsaved":
                lines.append(f"The editor has not saved {name}, so commands do not see this text yet.")
            if after.text != attempt.revision.text:
                diffs.append(("tools/formatted", name, attempt.revision.text, after.text))
        taken = approved[path].text if path in approved else planned.before.text
        if taken != planned.text:
            diffs.insert(0, ("tools/hunks_rejected", name, taken, planned.text))
    for index, (remark, name, old, new) in enumerate(diffs):
        old, new = (text and files.masker.mask(text) for text in (old, new))
        lines.append(prompt(remark, name=name, diff=short_diff(name, old, new) if index < MAX_DIFFS else "(left out)"))
    return ToolResult((Text("\n".join(lines)),), "ok" if attempts else "rejected", changes=tuple(changes))


def _summary(verb: str, name: str, old: str | None, new: str | None) -> str:
    added, removed = line_counts(old, new)
    return f"{verb} {name} (+{added} -{removed})."
