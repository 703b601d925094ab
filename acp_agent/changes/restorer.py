"""The one way in which files are put back: for undo, redo, a Reject and `/restore`.

Steps are taken out of each file as the user sees it, by a merge that keeps everyone else's changes. Before a file is
touched, what it holds is set aside for `/restore`.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import groupby, takewhile
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from acp_agent.changes import disk, record
from acp_agent.changes.history import ChangeHistory
from acp_agent.changes.journal import Entry, Withdrawn
from acp_agent.changes.record import CheckpointError, FileStep, FolderStep, LeftAlone, UndoReport, Version, same_content
from acp_agent.changes.store import ContentStore
from acp_agent.workspace.files.disk import FileError
from acp_agent.workspace.files.reader import MAX_FILE_BYTES
from acp_agent.workspace.text.merge import revert

# Up to this many files are written through the editor, so that their buffers follow at once. More are written to the
# disk, as a command would, unless they have unsaved text.
MAX_THROUGH_EDITOR = 25
# Above this many, the editor is asked only about files that we edited or have seen unsaved: it would have to open each
# one. Other unsaved text is still safe in its buffer.
MAX_ASKED_OF_EDITOR = 200
_BATCH_SIZE = 250

_CHANGED_SINCE = "it has been changed since, and that work is kept"
_OVERLAP = "some of the same lines have been changed since, and those are kept"
_JUST_CHANGED = "it was changed again just now"

Chain = Sequence[FileStep]  # the steps of one file, in order
_Log = Callable[[Sequence[Entry]], object]


class FilePlan:
    def __init__(self, chain: Chain) -> None:
        path, real = chain[-1].path, chain[-1].real
        self.chain = chain
        self.real = real
        self.path = path if path == real or real in disk.real_forms(path) else real  # a link may lead elsewhere by now
        self.is_edited = any(step.writer == "tool" for step in chain)
        self.status: os.stat_result | None = None
        self.saved: Version | None = None  # on the disk
        self.current: Version | None = None  # with unsaved text
        self.target: Version | None = None
        self.is_whole = True  # every step that is not held back could be taken out
        self.held_back = ""
        self.error: Exception | None = None  # unless it is a CheckpointError, another try may succeed

    @property
    def step(self) -> FileStep:
        """From the file as it is to the file as it should be."""
        step = FileStep(self.path, self.real, self.current, self.target, "", "tool" if self.is_edited else "command")
        return step._replace(is_ignored=True) if all(each.is_ignored for each in self.chain) else step

    @property
    def remaining(self) -> FileStep:
        """What is left of the steps in the file: the opposite of `step`."""
        return self.step._replace(before=self.target, after=self.current)

    @property
    def changes_file(self) -> bool:
        return self.current != self.target and not self.error

    @property
    def is_done(self) -> bool:
        """Whether nothing of the steps is left in the file."""
        return self.current == self.target and self.is_whole and not self.error

    @property
    def is_text_sized(self) -> bool:
        """Whether an editor could have it open."""
        return bool(self.status and self.saved and not self.saved.is_link and self.status.st_size <= MAX_FILE_BYTES)

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (FileError, CheckpointError, OSError) as error:
            self.error = self.error or error


class Restorer:
    def __init__(self, history: ChangeHistory) -> None:
        self._history = history
        self._store = history.store
        self._files = history.files()

    async def preview(self, steps: Sequence[FileStep]) -> list[FilePlan]:
        """What `take_back` would do now. Where the editor cannot say what it shows, the disk counts."""
        chains = await run_sync(record.by_file, steps)
        return await self._plans(chains, asks_all=len(chains) <= MAX_ASKED_OF_EDITOR, is_preview=True)

    async def take_back(
        self, steps: Sequence[FileStep], why: str, folders: Sequence[FolderStep] = (), log: _Log = lambda entries: None
    ) -> UndoReport:
        """Take these steps out of the files as they are now. `why` is a name such as "/undo" or "Reject".

        `log` is told on the recording thread of changes before they are made, and of each that then fails.
        """
        report, chains = UndoReport(), await run_sync(record.by_file, steps)
        async with self._history.undoing({*(step.real for step in steps), *(step.path for step in folders)}):
            await run_sync(disk.revert_folder_modes, folders, report)
            for batch in _batches(chains):
                plans = await self._plans(batch, asks_all=len(chains) <= MAX_ASKED_OF_EDITOR)
                await self._carry_out(plans, why, log, through_editor=len(chains) <= MAX_THROUGH_EDITOR)
                for plan in plans:
                    _note(plan, report)
            await run_sync(disk.revert_folders, folders, report)
        return report

    async def _plans(self, chains: Sequence[Chain], *, asks_all: bool, is_preview: bool = False) -> list[FilePlan]:
        unsaved, is_real_folder = self._files.last_unsaved(), cache(disk.is_real)

        def from_disk(chain: Chain) -> FilePlan:
            plan = FilePlan(chain)
            with plan.noting_failure():
                plan.status = disk.status_of(plan.real, is_real_folder)
                # Before a file is replaced it is read, whatever its stamp says.
                last = chain[-1] if is_preview else chain[-1]._replace(stamp=0)
                plan.saved = plan.current = disk.version_after(self._store, last, plan.status)
            return plan

        plans = await run_sync(lambda: list(map(from_disk, chains)))
        async with anyio.create_task_group() as tasks:
            for plan in plans:
                is_worth_asking = asks_all or plan.is_edited or plan.real in unsaved
                if plan.is_text_sized and is_worth_asking and not plan.chain[-1].risk:
                    tasks.start_soon(self._add_unsaved_text, plan)
        await run_sync(lambda: list(map(self._find_target, plans)))
        return plans

    async def _add_unsaved_text(self, plan: FilePlan) -> None:
        with plan.noting_failure():
            plan.current = await self._as_shown(plan)

    async def _as_shown(self, plan: FilePlan) -> Version | None:
        data = await self._files.current_bytes(plan.path)
        return None if data is None else Version(await run_sync(self._store.put, data), plan.saved and plan.saved.mode)

    def _find_target(self, plan: FilePlan) -> None:
        safe, plan.target = after_last_risk(plan.chain), plan.current
        with plan.noting_failure():
            plan.target, plan.is_whole = _without_steps(self._store, safe, plan.current)
        if len(safe) < len(plan.chain) and plan.target != plan.chain[0].before:
            plan.held_back = plan.chain[-len(safe) - 1].risk

    async def _carry_out(self, plans: list[FilePlan], why: str, log: _Log, *, through_editor: bool) -> None:
        changing = [plan for plan in plans if plan.changes_file]
        try:
            await run_sync(self._store.keep, [each for plan in plans for each in _to_keep(plan, why)])
            await self._history.run(log, [plan.step for plan in changing])
        except (CheckpointError, OSError) as error:  # nothing is touched without a way back
            for plan in changing:
                plan.error = FileError(str(error))
            return
        on_disk = []
        for plan in changing:
            is_plain = (plan.is_text_sized or not plan.saved) and not (plan.target and plan.target.is_link)
            if is_plain and (through_editor or plan.current != plan.saved):
                with plan.noting_failure():
                    await self._write_as_an_edit(plan)
            else:
                on_disk.append(plan)
        if on_disk:
            async with self._files.command_running():
                await run_sync(lambda: list(map(self._write_to_disk, on_disk)))
        if failed := [Withdrawn(plan.real) for plan in changing if plan.error]:
            await self._history.run(log, failed)

    async def _write_as_an_edit(self, plan: FilePlan) -> None:
        data = await run_sync(self._store.get, plan.target.blob) if plan.target else None
        now = await self._as_shown(plan) if plan.saved else await run_sync(disk.status_of, plan.real)
        if now != plan.current:
            raise FileError(_JUST_CHANGED)
        if plan.target:
            await run_sync(disk.clear_path, plan.real)
            await self._files.restore(plan.path, data, plan.target.mode)
        else:
            await self._files.restore(plan.real if os.path.islink(plan.path) else plan.path, None)

    def _write_to_disk(self, plan: FilePlan) -> None:
        with plan.noting_failure():
            # If the file is still there, its stamp tells whether the folder has been replaced.
            now = disk.status_of(plan.real, lambda folder: bool(plan.status) or disk.is_real(folder))
            if (now and disk.file_stamp(now)) != (plan.status and disk.file_stamp(plan.status)):
                raise FileError(_JUST_CHANGED)
            disk.put_on_disk(self._store, plan.real, plan.target, is_clear=bool(plan.saved and not plan.saved.is_link))


def _batches(chains: Sequence[Chain]) -> Iterator[Sequence[Chain]]:
    """The new files must be gone before the others are looked at: one may differ from another only in case."""
    for group in [list(group) for _, group in groupby(chains, lambda chain: chain[0].before is None)]:
        yield from (group[start : start + _BATCH_SIZE] for start in range(0, len(group), _BATCH_SIZE))


def after_last_risk(chain: Chain) -> Chain:
    """The steps that can be taken back without force."""
    return list(takewhile(lambda step: not step.risk, reversed(chain)))[::-1]


def _without_steps(store: ContentStore, chain: Chain, current: Version | None) -> tuple[Version | None, bool]:
    """The file less these steps but with all other changes, and whether every step could be taken out. Blocks."""

    def can_merge(version: Version) -> bool:
        return not version.is_link and store.size(version.blob) <= MAX_FILE_BYTES

    reached, is_whole = current, True
    for steps in reversed(record.split_at_outside_edits(chain)):
        before, after = steps[0].before, steps[-1].after
        if same_content(reached, before) or any(same_content(reached, step.after) for step in steps):
            reached = before
        elif same_content(before, after):
            continue
        elif reached and before and after and all(map(can_merge, (reached, before, after))):
            data, is_clean = revert(store.get(before.blob), store.get(after.blob), store.get(reached.blob))
            reached = Version(store.put(data), before.mode)
            is_whole &= is_clean
        else:
            is_whole = False
    last = chain[-1].after if chain else None
    if reached and current and last and not current.is_link and not reached.is_link and current.mode != last.mode:
        reached = Version(reached.blob, current.mode)  # someone else chose this mode
    return reached, is_whole


def _to_keep(plan: FilePlan, why: str) -> Iterator[tuple[Path, Version, str]]:
    """Every version that may hold the user's work and will not be on the disk, the oldest first."""
    versions: list[tuple[Version | None, str]] = []
    if plan.error or plan.held_back or not plan.is_whole:
        groups = record.split_at_outside_edits(plan.chain)
        versions += [(steps[0].before, f"{why} did not bring it back") for steps in groups]
    stays = plan.current if plan.error else plan.target
    if stays != plan.current:
        versions += [(each, f"{'replaced' if stays else 'removed'} by {why}") for each in (plan.saved, plan.current)]
    return ((plan.real, each, reason) for each, reason in versions if each and not same_content(each, stays))


def _note(plan: FilePlan, report: UndoReport) -> None:
    if plan.error:
        report.is_blocked |= not isinstance(plan.error, CheckpointError)
        # The file tools word their advice for the model, but the user reads this.
        reason = str(plan.error).replace("Ask the user to save", "Save").rstrip(".")
        report.left_alone.append(LeftAlone(plan.path, reason))
        return
    if is_changed := plan.current != plan.target:
        (report.restored if plan.target else report.removed).append(plan.path)
    if plan.held_back or not plan.is_whole:
        report.left_alone.append(LeftAlone(plan.path, plan.held_back or (_OVERLAP if is_changed else _CHANGED_SINCE)))
    report.held_back |= bool(plan.held_back)
