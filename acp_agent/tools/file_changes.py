"""What `write`, `edit` and `apply_patch` share: turning planned revisions into a proposal, and then a result."""

import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from acp_agent.git.repository import repository_root
from acp_agent.loop.messages import Json, Text, ToolResult
from acp_agent.loop.proposals import FileChange, Location, Proposal, ToolKind
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.shortening import abridge
from acp_agent.tools.mistakes import new_syntax_error
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.files.reader import Snapshot, in_thread, offload
from acp_agent.workspace.files.writer import Revision, WriteAttempt
from acp_agent.workspace.search.ignores import Glob
from acp_agent.workspace.text.diffs import common_prefix_length, line_counts, short_diff
from acp_agent.workspace.text.document import Document
from acp_agent.workspace.text.notebooks import parse_notebook

MAX_DIFFS = 3  # in one result; further files are only named
MAX_TITLE_NAME = 120
_NAMED_IN_TITLE = 3
_MAX_DELETIONS_TITLE = 300  # characters; past this the title counts the deletions, and the detail names them
_ENDINGS = {"lf": "\n", "crlf": "\r\n", "cr": "\r"}


class EditPlan(NamedTuple):
    revisions: Sequence[Revision]
    moves: Sequence[tuple[Path, Path]] = ()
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
        return await offload(plan.size, _result, plan, accepted, attempts, files.masker.mask)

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


def _result(
    plan: EditPlan, accepted: Sequence[Revision], attempts: Sequence[WriteAttempt], mask: Callable[[str], str]
) -> ToolResult:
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
        diff = short_diff(name, old and mask(old), new and mask(new)) if index < MAX_DIFFS else "(left out)"
        lines.append(prompt(remark, name=name, diff=diff))
    return ToolResult((Text("\n".join(lines)),), "ok" if attempts else "rejected", changes=tuple(changes))
