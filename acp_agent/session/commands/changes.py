"""The commands that show and take back what the agent has changed."""

import re
import shlex
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import anyio

from acp_agent.changes.record import KEPT_DAYS, MAYBE_OVERWRITTEN, CheckpointError, KeptFile, LeftAlone, UndoReport
from acp_agent.loop.messages import Note
from acp_agent.loop.proposals import FileChange, Location, Proposal
from acp_agent.markdown import fenced, fenced_diff
from acp_agent.prompts import prompt
from acp_agent.session.inbox import Prompt
from acp_agent.session.runner import Runner
from acp_agent.store.database import StoreError
from acp_agent.workspace.roots import real_path

T = TypeVar("T")

_MAX_NAMED = 50
_MAX_DIFFED_FILES = 1000  # about as many as fit into one answer
_VERSION_DIGITS = 6
_ABOUT_HEAD = ("A command moved HEAD", "Since that prompt, HEAD")  # these remarks leave no change behind
_EXPIRED = "The checkpoints of earlier prompts have expired."
_UNDO_USAGE = "`/undo` takes paths, `pick`, `force` or `skip`; `/rewind N` goes back several prompts."


class _ChangeCommand:
    """One use of a command. Its public methods are the commands: each takes the user's words and returns the answer."""

    def __init__(self, runner: Runner, name: str) -> None:
        self._name = name
        self._conversation = runner.conversation
        self._models = runner.models
        self._undoer = runner.workspace.undoer
        self._roots = runner.workspace.roots

    async def undo(self, text: str) -> str:
        if text == "pick":
            return await self._undo_picked()
        if text not in ("", "force", "skip"):
            return await self._undo_paths(text)
        confirmed = [] if text == "force" else await self._ask_about_doubts(None)
        work = self._undoer.undo(force=text == "force", skip=text == "skip", confirmed=confirmed)
        if report := await self._changing_files(work):
            return self._tell([report])
        return "There is nothing to undo." + ("" if await self._undoer.covers() else f" {_EXPIRED}")

    async def rewind(self, text: str) -> str:
        count = int(text) if re.fullmatch("[0-9]{1,9}", text) else 0 if text else 1
        if count < 1:
            return "Nothing was changed. Give the number of prompts to take back, such as `/rewind 2`."
        if not (prompts := await self._conversation.latest_prompts(count)):
            return "There is no prompt to rewind."
        if len(prompts) < count:
            return f"Nothing was changed. `/rewind {len(prompts)}` goes back as far as is possible."
        undone_before = min(await self._undoer.next_to_redo(), time.time())
        reports, since = [], prompts[0].time
        confirmed = await self._ask_about_doubts(since)
        while report := await self._changing_files(self._undoer.undo(since=since, confirmed=confirmed)):
            reports.append(report)
            if report.is_blocked:
                return _paragraphs("The conversation was not rewound.", self._tell(reports))
        gap = "" if await self._undoer.covers(since) else f"Some files may not have been taken back. {_EXPIRED}"
        await self._conversation.rewind(prompts, undone_before)
        self._models.show_stored_usage()
        # The model has forgotten these prompts, so it needs to hear only of what remains of them.
        if remains := _paragraphs(*(self._details(replace(each, restored=[], removed=[])) for each in reports), gap):
            self._conversation.leave_note(Note("undo", prompt("session/rewound", report=remains)))
        headline = f"Rewound {_prompts(count)}, which the model no longer sees. `/redo` reverses this."
        asked = (fenced(each.text) for each in prompts)
        return _paragraphs(headline, self._describe(reports), gap, "You had asked:", *asked)

    async def redo(self, text: str) -> str:
        if text:
            return "Nothing was changed. `/redo` takes no words; repeat it to bring back more."
        rewound, started = await self._conversation.last_rewind(), await self._undoer.next_to_redo()
        # An older record than these can only have been undone after the rewind, and so comes first.
        if not rewound or started < min(rewound.prompts[0].time, rewound.undone_before):
            report = await self._changing_files(self._undoer.redo())
            return self._tell([report]) if report else "There is nothing to redo."
        reports = []
        while await self._undoer.next_to_redo() < rewound.undone_before:
            if report := await self._changing_files(self._undoer.redo()):
                reports.append(report)
                if report.is_blocked:
                    return _paragraphs("The conversation is still rewound.", self._tell(reports))
        await self._conversation.redo(rewound)
        self._models.show_stored_usage()
        files = self._tell(reports) if any(each.left_alone for each in reports) else self._describe(reports)
        return _paragraphs(f"The model sees {_prompts(len(rewound.prompts))} again.", files)

    async def restore(self, text: str) -> str:
        kept = await self._undoer.kept()
        if not (text or kept):
            return f"Nothing is set aside. What undo replaces or removes is kept here for {KEPT_DAYS} days."
        if not text:
            advice = "`/restore PATH` brings back a file or a folder, and `/restore PATH VERSION` a certain version."
            return _paragraphs(f"Set aside for {KEPT_DAYS} days:", self._listing(kept), advice)
        name, _, version = text.rpartition(" ")
        of_version = [each for each in kept if each.version.blob[:_VERSION_DIGITS] == version]
        if not (found := self._kept_at(kept, text) or self._kept_at(of_version, name)):
            return f"Nothing is set aside for {self._quoted(text.strip('`'))}. `/restore` lists what there is."
        if not (details := self._leave_note([await self._changing_files(self._undoer.bring_back(found))])):
            return "Nothing was changed: that is what is there now."
        files = {each.real for each in found}
        kept = [each for each in await self._undoer.kept() if each.real in files]
        return _paragraphs(details, "Set aside now:", self._listing(kept)) if len(kept) > len(files) else details

    async def diff(self, text: str) -> str:
        if text not in ("", "all"):
            return "Use `/diff` for the last prompt's changes, or `/diff all` for the whole session's."
        steps = await self._undoer.diff(whole_session=bool(text))
        # New and removed files all count, since any two of them may be a rename.
        omitted = set([step.real for step in steps if step.before and step.after][_MAX_DIFFED_FILES:])
        changes = await self._undoer.as_text([step for step in steps if step.real not in omitted])
        shown = await anyio.to_thread.run_sync(fenced_diff, changes, self._roots, abandon_on_cancel=True)
        more = f"{len(omitted):,} more changed files are not shown." if omitted else ""
        expired = _EXPIRED if text and not await self._undoer.covers() else ""
        return _paragraphs(shown if steps else "There are no changes to show.", more, expired)

    async def _undo_paths(self, text: str) -> str:
        try:
            # The whole text may be one name with spaces or quotes in it, of a file that may be gone.
            paths = [self._roots.locate(text)]
            if not (paths[0].exists() or await self._undoer.has_changed(paths[0])):
                words = shlex.split(text.replace("\\", "\\\\").replace("`", '"'))  # Windows paths have backslashes
                paths = list(map(self._roots.locate, words))
        except ValueError as error:
            return f"Nothing was changed. {str(error).rstrip('.')}. Put a name with spaces in quotes."
        reports, paths = await self._changing_files(self._undoer.undo_paths(paths))
        unknown = f"The agent has no changes to take back in {', '.join(map(self._quoted, paths))}." if paths else ""
        return _paragraphs(self._tell(reports), unknown) if reports else f"Nothing was changed. {unknown} {_UNDO_USAGE}"

    async def _undo_picked(self) -> str:
        answers: list[bool | None] = []  # None if there is nobody to ask

        async def choose(change: FileChange, number: int, total: int) -> bool:
            title = f"Take back hunk {number} of {total}, in {self._roots.display(change.path)}?"
            question = Proposal(title, "edit", locations=(Location(change.path),), changes=(change,))
            answers.append(None if None in answers else await self._conversation.confirm("undo", question))
            return bool(answers[-1])

        if (report := await self._changing_files(self._undoer.pick(choose))) is None:
            return "There is no hunk to take back."
        if None in answers and not report.changed:
            return "Nothing was changed, since there is nobody to ask. `/undo PATH…` takes back whole files."
        return self._tell([report])

    async def _ask_about_doubts(self, since: float | None) -> list[Path]:
        """The files that the user may have saved, if they say that those are to be taken back."""
        if not (files := await self._undoer.in_doubt(since)):
            return []
        names = _first(files, self._roots.display)
        title = f"Also take back {names if len(files) == 1 else f'these {len(files):,} files'}?"
        advice = "If you saved one of them yourself at that time, reject this, and name the others with `/undo PATH…`."
        detail = f"These changed while a command ran. {advice}\n\n{fenced(names)}"
        return files if await self._conversation.confirm(self._name, Proposal(title, detail=detail)) else []

    async def _changing_files(self, work: Awaitable[T]) -> T:
        try:
            return await work
        except anyio.get_cancelled_exc_class():
            self._conversation.leave_note(Note("undo", prompt("session/undo_stopped", command=self._name)))
            self._conversation.say(f"`/{self._name}` was stopped, perhaps part of the way. Run it again to finish.")
            raise

    def _kept_at(self, kept: Sequence[KeptFile], name: str) -> list[KeptFile]:
        if not name or "\0" in name:
            return []
        paths = [self._roots.resolve(each) for each in (name, name.strip("`'\""))]
        reals = {real for path in paths for real in (real_path(path), real_path(path.parent) / path.name)}
        return [each for each in kept if not reals.isdisjoint((each.real, *each.real.parents))]

    def _listing(self, kept: Sequence[KeptFile]) -> str:
        def line(each: KeptFile) -> str:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(each.time))
            return f"- {self._quoted(each.real)} {each.version.blob[:_VERSION_DIGITS]}: {each.why}, {when}"

        return _first(sorted(kept, key=lambda each: each.why == MAYBE_OVERWRITTEN), line)  # a build may have left many

    def _tell(self, reports: Sequence[UndoReport]) -> str:
        """Leave a note for the model, and return the answer for the user."""
        self._leave_note(reports)
        return self._describe(reports)

    def _leave_note(self, reports: Sequence[UndoReport]) -> str:
        if details := _paragraphs(*map(self._details, reports)):
            self._conversation.leave_note(Note("undo", prompt("session/undone", command=self._name, report=details)))
        return details

    def _describe(self, reports: Sequence[UndoReport]) -> str:
        parts, verb = [], "brought back" if self._name == "redo" else "took back"
        for report in reports:
            subject = f"“{report.label}”" if report.label else "the resumed prompt"
            if report.changed:
                remarks = [each for each in report.remarks if not each.startswith(_ABOUT_HEAD)]
                is_partial = report.left_alone or remarks or report.is_selection
                parts.append(f"{f'Partly {verb}' if is_partial else verb.capitalize()} the changes of {subject}.")
            elif not any(each.changed for each in reports):
                parts.append(f"No file was changed for {subject}.")
            parts.append(self._details(report))
        if any(report.is_blocked for report in reports):
            can_skip = self._name != "redo" and not reports[0].is_selection
            way_out = " `/undo skip` goes on without those files." if can_skip else ""
            parts.append(f"Fix what is in the way, and run `/{self._name}` again to finish.{way_out}")
        elif reports and reports[-1].held_back:
            parts.append("`/undo force` also takes back the files that were kept as a precaution.")
        elif any(report.held_back for report in reports):
            parts.append("`/undo PATH…` takes back a file that was kept.")
        return _paragraphs(*parts)

    def _details(self, report: UndoReport) -> str:
        partly = set(report.restored).intersection(each.path for each in report.left_alone)
        whole = [path for path in report.restored if path not in partly]

        def left(each: LeftAlone) -> str:
            verb = "Partly restored" if each.path in partly else "Left alone"
            return f"- {verb} {self._quoted(each.path)}: {each.reason}"

        restored = _first(whole, lambda path: f"- Restored {self._quoted(path)}")
        removed = _first(report.removed, lambda path: f"- Removed {self._quoted(path)}")
        lists = filter(None, (restored, removed, _first(report.left_alone, left)))
        return _paragraphs("\n".join(lists), *report.remarks)

    def _quoted(self, path: Path | str) -> str:
        return f"`{self._roots.display(path)}`"


def _command(name: str) -> Callable[[Runner, Prompt, str], Awaitable[str]]:
    async def answer(runner: Runner, _: Prompt, text: str) -> str:
        work: Awaitable[str] = getattr(_ChangeCommand(runner, name), name)(text)
        try:
            return await work
        except (CheckpointError, StoreError) as error:
            return f"Cannot {'show the changes' if name == 'diff' else name}: {str(error).rstrip('.')}."

    return answer


undo, rewind, redo, restore, diff = map(_command, ("undo", "rewind", "redo", "restore", "diff"))


def _prompts(count: int) -> str:
    return "the last prompt" if count == 1 else f"the last {count} prompts"


def _first(items: Sequence[T], line: Callable[[T], str]) -> str:
    rest = [f"- and {len(items) - _MAX_NAMED:,} more"] if len(items) > _MAX_NAMED else []
    return "\n".join([*map(line, items[:_MAX_NAMED]), *rest])


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
