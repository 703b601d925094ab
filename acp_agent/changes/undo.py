"""Undo, redo and `/restore`: which steps they take back, which they spare, and what is left to show."""

import math
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from acp_agent.changes import disk, journal
from acp_agent.changes.history import ChangeHistory
from acp_agent.changes.journal import Event, PromptRecord
from acp_agent.changes.record import FileStep, FolderStep, KeptFile, UndoReport, Version, by_file, same_content
from acp_agent.changes.restorer import FilePlan, Restorer, after_last_risk
from acp_agent.changes.store import blob_id
from acp_agent.changes.text import as_text
from acp_agent.loop.proposals import FileChange
from acp_agent.workspace.text.diffs import Hunk, apply_hunks, hunks
from acp_agent.workspace.text.document import Document

_IN_DOUBT = "it changed while a command ran, and you may have saved it yourself"
_COMMITS_STAY = "Commits stay as they are, so what was taken back shows as uncommitted changes."


class Undoer:
    """It has no state of its own: that is all in the journal."""

    def __init__(self, history: ChangeHistory) -> None:
        self._history = history
        self._run = history.run
        self._store = history.store
        self._restorer = Restorer(history)

    async def as_text(self, steps: Sequence[FileStep]) -> list[FileChange]:
        return await self._run(as_text, self._store, steps)

    async def diff(self, *, whole_session: bool = False) -> list[FileStep]:
        """What is still there of the prompt that `undo` would take back, or of all that are not undone."""
        records = await self._applied(0) if whole_session else [(await self._to_undo())[0]]
        return await self._remaining([step for record in records if record for step in record.steps])

    async def prompt_changes(self) -> list[FileChange]:
        """What the current prompt has changed so far, other than in ignored files."""
        steps = await self._run(self._history.recorder.steps)
        edited = {step.real for step in steps if not step.is_ignored}
        return await self.as_text(await self._remaining([step for step in steps if step.real in edited]))

    async def has_changed(self, path: Path) -> bool:
        """Whether any prompt changed this file, or one in this folder."""
        real = disk.real_location(path)
        return any(step.real.is_relative_to(real) for record in await self._records() for step in record.steps)

    async def covers(self, since: float = 0) -> bool:
        """False if records from after this time may have been pruned."""
        return await self._run(self._history.journal.covers, since)

    async def in_doubt(self, since: float | None = None) -> list[Path]:
        """The files that `undo` takes back only if the user confirms it. With `since`, those of all later prompts."""
        record, later = await self._to_undo()
        records = [record] if since is None else await self._applied(since)
        steps = [step for each in records if each for step in self._with_risks(each, later)]
        return await self._run(lambda: list(self._files_in_doubt(steps)))

    async def undo(
        self, *, force: bool = False, skip: bool = False, since: float = 0, confirmed: Collection[Path] = ()
    ) -> UndoReport | None:
        """Take back the latest prompt that changed something and is not undone. None if there is none after `since`.

        `force` also takes back what is risky or in doubt, starting with what the last undo held back.
        `skip` counts the prompt as undone even if a file is blocked.
        """
        record, later = await self._to_undo(force=force)
        if record is None or record.started < since:
            return None
        steps = _without_risks(record.steps) if force else _sparing(self._with_risks(record, later), set(confirmed))
        report = await self._revert_in(record, "started", steps, record.folders)
        if record.state == "PARTLY_UNDONE":  # an undo that was blocked or stopped has done a part of the work
            named = {*report.changed, *(each.path for each in report.left_alone)}
            for path, step in {step.path: step for step in record.reverted if step.path not in named}.items():
                (report.restored if step.after else report.removed).append(path)
        report.left_alone += record.uncovered.values()
        report.remarks += record.remarks
        for top, head in record.heads.items():
            if (now := await self._run(self._history.recorder.heads.head, top)) and now != head:
                report.remarks.append(f"Since that prompt, HEAD has moved from {head} to {now}. {_COMMITS_STAY}")
        report.is_blocked &= not skip
        if not report.is_blocked:
            await self._run(journal.append, record.file, ["held back" if report.held_back else "undone"])
        return report

    async def undo_paths(self, paths: Collection[Path]) -> tuple[list[UndoReport], list[Path]]:
        """Take back each file or folder from the latest prompt that still shows in it. Also gives those with none."""
        reports, reals = [], {real: path for path in paths for real in disk.real_forms(path)}

        def named_by(real: Path) -> set[Path]:
            return {reals[each] for each in (real, *real.parents) if each in reals}

        for record in await self._records():
            steps = _without_risks(step for step in record.steps if reals and named_by(step.real))
            plans = [] if record.state in ("UNDONE", "FINAL") else await self._preview(steps)
            if done := {path for plan in plans if not plan.is_done for path in named_by(plan.real)}:
                folders = [each for each in record.folders if named_by(each.path)]
                reports.append(await self._undo_part(record, steps, folders))
                reals = {real: path for real, path in reals.items() if path not in done}
        return reports, [path for path in paths if path in reals.values()]

    async def pick(self, choose: Callable[[FileChange, int, int], Awaitable[bool]]) -> UndoReport | None:
        """`choose` is given what taking back one hunk would do, its number and the total. None if there is no hunk."""
        record, _ = await self._to_undo(force=True)
        plans = await self._preview(record.steps if record else [])
        steps = [plan.remaining for plan in plans if plan.current != plan.target]
        parts = await self._run(lambda: list(self._parts(steps)))
        if not (record and parts):
            return None
        chosen: dict[FileStep, list[Hunk]] = {}
        for number, (step, part, change) in enumerate(parts, 1):
            if await choose(change, number, len(parts)):
                chosen.setdefault(step, []).extend(part)
        steps = await self._run(lambda: [self._only(*each) for each in chosen.items()])
        return await self._undo_part(record, steps, []) if steps else UndoReport(record.label)

    async def next_to_redo(self) -> float:
        """When the record that `redo` would bring back started; infinity if there is none."""
        record = await self._run(self._history.journal.to_redo)
        return record.started if record else math.inf

    async def redo(self) -> UndoReport | None:
        """Take back the latest undo. None if there is none, or if a prompt has changed something since."""
        if (record := await self._run(self._history.journal.to_redo)) is None:
            return None
        await self._run(journal.append, record.file, ["started"])
        folders = [FolderStep(step.path, step.after, step.before) for step in reversed(record.folders)]
        report = await self._restorer.take_back(record.reverted, "/redo", folders)
        if not report.is_blocked:
            await self._run(journal.append, record.file, ["redone"])
        report.label = record.label
        return report

    async def kept(self) -> list[KeptFile]:
        """What `/restore` can bring back, the newest first."""
        await self._run(self._history.recorder.catch_up)
        return await self._run(self._store.kept_files)

    async def bring_back(self, kept: Sequence[KeptFile]) -> UndoReport:
        """Of each file's versions, the first that it does not have now replaces it, unsaved text included."""
        absent = [FileStep(each.real, each.real, each.version, None) for each in kept]
        now = {plan.real: plan.current for plan in await self._preview(absent)}
        wanted = {step.real: step for step in reversed(absent) if not same_content(step.before, now[step.real])}
        steps = [step._replace(after=now[real]) for real, step in wanted.items()]
        return await self._restorer.take_back(steps, "/restore")

    async def mark(self) -> int:
        """Identifies the current state of the files, until the next prompt."""
        return len(await self._run(self._history.recorder.steps))

    async def changes_to(self, mark: int) -> list[FileChange]:
        """What `restore` would do: `old` is the text now, and `new` the text at the mark."""
        plans = await self._restorer.preview(await self._steps_after(mark))
        return await self.as_text([plan.step for plan in plans if plan.changes_file])

    async def restore(self, mark: int) -> UndoReport:
        """Take back what the prompt did after the mark. That is itself a change of this prompt."""
        steps, why = await self._steps_after(mark), "a return to a passing check"
        return await self._restorer.take_back(steps, why, log=self._history.recorder.add)

    async def _steps_after(self, mark: int) -> list[FileStep]:
        return _sparing((await self._run(self._history.recorder.steps))[mark:], ())

    async def _records(self) -> list[PromptRecord]:
        await self._run(self._history.recorder.catch_up)
        return await self._run(lambda: list(self._history.journal.newest_first()))

    async def _applied(self, since: float) -> list[PromptRecord]:
        """The oldest first."""
        return [each for each in reversed(await self._records()) if not each.is_undone and each.started >= since]

    async def _to_undo(self, *, force: bool = False) -> tuple[PromptRecord | None, list[PromptRecord]]:
        await self._run(self._history.recorder.catch_up)
        return await self._run(self._history.journal.to_undo, force=force)

    async def _preview(self, steps: Iterable[FileStep]) -> list[FilePlan]:
        return await self._restorer.preview(_without_risks(steps))

    async def _remaining(self, steps: Sequence[FileStep]) -> list[FileStep]:
        """From each file without these steps to the file as it is now, so without what the user has taken out."""
        plans = await self._preview(step for step in steps if step.writer != "background")
        # Where the user has rewritten the agent's lines, the two cannot be told apart.
        whole = (it.remaining if it.is_whole else it.remaining._replace(before=it.chain[0].before) for it in plans)
        changed = (step for step in whole if not same_content(step.before, step.after))
        return sorted(changed, key=lambda step: step.path.parts)

    async def _undo_part(self, record: PromptRecord, steps: list[FileStep], folders: list[FolderStep]) -> UndoReport:
        above = {folder for step in steps for folder in step.real.parents}
        emptied = [each for each in record.folders if each.path in above and each not in folders]
        report = await self._revert_in(record, "picked", steps, [*emptied, *folders])
        report.is_selection = not all(plan.is_done for plan in await self._preview(record.steps))
        if not report.is_selection:
            await self._run(journal.append, record.file, ["started", "undone"])
        return report

    async def _revert_in(
        self, record: PromptRecord, event: Event, steps: Sequence[FileStep], folders: Sequence[FolderStep]
    ) -> UndoReport:
        """Undo, in such a way that it can be redone."""
        self._history.begin_prompt()  # a paused run that goes on must not add to a record that is undone
        # Undo goes straight back past what a command left and a later call replaced, and the user may have saved that.
        last = {step.real: step for step in record.steps}
        passed = [step for step in record.steps if step.writer != "tool" and step is not last[step.real]]
        await self._run(self._store.keep, [(step.real, step.after, "written while a command ran") for step in passed])
        await self._run(journal.append, record.file, [event])
        log = partial(journal.append, record.file, by_undo=True)
        report = await self._restorer.take_back(steps, "/undo", folders, log)
        report.label = record.label
        return report

    def _with_risks(self, record: PromptRecord, later: Sequence[PromptRecord]) -> list[FileStep]:
        """Its steps, with a risk on each that may hold the only copy of something that was destroyed since."""
        lost_later = next((path for each in later for path, _ in each.losses), None)
        if not (record.losses or lost_later):
            return record.steps
        first = {step.real: step for step in reversed(record.steps)}
        restorable = {blob_id(b""), *(step.before.blob for step in first.values() if step.before)}

        def risk(index: int, step: FileStep) -> str:
            if step.after is None or step.after.is_link or step.after.blob in restorable:
                return ""
            by_command, is_created = step.writer != "tool", first[step.real].before is None
            if same_content(step.before, step.after) or not (by_command or is_created):
                return ""
            lost = next((path for path, count in record.losses if index < count), None)
            # With only a later prompt's loss to go on, just the files that a command created count.
            lost = lost or (lost_later if by_command and is_created else None)
            return f"it may hold the only copy of `{self._history.files().roots.display(lost)}`" if lost else ""

        return [step._replace(risk=step.risk or risk(index, step)) for index, step in enumerate(record.steps)]

    def _files_in_doubt(self, steps: Sequence[FileStep]) -> Iterator[Path]:
        """The files for which it matters whether the user saved them. Blocks."""
        is_real_folder = cache(disk.is_real)
        for chain in by_file(steps):
            safe = after_last_risk(chain)
            if any(step.is_in_doubt for step in safe):
                with suppress(OSError):
                    status = disk.status_of(chain[0].real, is_real_folder)
                    if disk.version_after(self._store, chain[-1], status) != safe[0].before:
                        yield chain[0].real

    def _parts(self, steps: Sequence[FileStep]) -> Iterator[tuple[FileStep, list[Hunk], FileChange]]:
        """Each hunk, or whole file that has no lines to choose from, with what taking it back would do. Blocks."""
        for step, change in zip(steps, as_text(self._store, steps), strict=True):
            name, old, new = change.path, change.old, change.new
            if old and new and len(found := hunks(new, old)) > 1:  # a placeholder is one line, and so one hunk
                yield from ((step, [hunk], FileChange(name, new, apply_hunks(new, [hunk]))) for hunk in found)
            else:
                yield step, [], FileChange(name, new, old)

    def _only(self, step: FileStep, chosen: list[Hunk]) -> FileStep:
        """The part of the step that these hunks take back. Blocks."""
        if not (chosen and step.after and (document := Document.decode(self._store.get(step.after.blob)))):
            return step
        data = document.rewritten(apply_hunks(document.text, chosen)).encode()
        return step._replace(before=Version(self._store.put(data), step.after.mode))


def _without_risks(steps: Iterable[FileStep]) -> list[FileStep]:
    return [step._replace(risk="") if step.risk else step for step in steps]


def _sparing(steps: Iterable[FileStep], confirmed: Collection[Path]) -> list[FileStep]:
    """What the user may have saved is spared, unless they have confirmed that the file is to be taken back."""
    unsure = ((step, step.is_in_doubt and not step.risk and step.real not in confirmed) for step in steps)
    return [step._replace(risk=_IN_DOUBT) if is_unsure else step for step, is_unsure in unsure]
