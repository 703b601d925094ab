"""A session's undo. It is the WriteWatcher of the session's Files, and stands around each foreground command.

All recording happens in order on one thread. So a cancel need only queue the closing checkpoint: whatever is asked
next waits behind it.
"""

import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import ParamSpec, TypeVar

import anyio

from acp_agent.workspace.checkpoints import journal
from acp_agent.workspace.checkpoints.changes import Change, Texts
from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.journal import Journal, PromptRecord, Reverted
from acp_agent.workspace.checkpoints.object_store import ObjectStore
from acp_agent.workspace.checkpoints.on_disk import remove_if_hollow
from acp_agent.workspace.checkpoints.pruning import prune_if_due
from acp_agent.workspace.checkpoints.recorder import Recorder
from acp_agent.workspace.checkpoints.rewinder import RestorableFiles, Rewinder, UndoReport
from acp_agent.workspace.checkpoints.steps import FileStep, by_file, same_content
from acp_agent.workspace.roots import Roots, real_path

P = ParamSpec("P")
T = TypeVar("T")

CLOSING_SECONDS = 3.0
SILENT_SECONDS = 2.0  # that a command may wait for its checkpoint before the user is told why
_CANCEL_ANSWER_SECONDS = 0.005  # starting git any sooner would slow the answer to a cancel
_LABEL_CHARACTERS = 80


class Checkpoints:
    def __init__(
        self,
        data_dir: Path,
        session_id: str,
        roots: Roots,
        files: Callable[[], RestorableFiles],
        *,
        environ: Mapping[str, str],
        say: Callable[[str], None],
    ) -> None:
        """`files` is a function because they are made after their watcher. `say` is called on the event loop."""
        self._vault = ObjectStore(data_dir)
        self._journal = Journal(self._vault.journal_of(session_id))
        self._files = files
        self._environ = environ
        self._say = say
        self._warnings: dict[str, str] = {}
        self._said = 0
        self._recorder = Recorder(self._vault, self._journal, roots, environ, self._warnings.setdefault)
        self._worker = ThreadPoolExecutor(1, "checkpoints")
        self._next_label: str | None = None
        self._is_in_use = False
        self._has_explained = False
        self.changing_commands = 0  # how many have been seen to change a file

    def begin_turn(self, label: str = "") -> None:
        """What changes from here on is undone together. Reports name the turn by its label, such as the prompt."""
        self._next_label = " ".join(label[: 4 * _LABEL_CHARACTERS].split())[:_LABEL_CHARACTERS]

    async def before_write(self, path: Path) -> None:
        await self._do(self._recorder.before_write, path)

    async def wrote(self, path: Path, before: bytes | None, after: bytes | None, mode: int | None) -> None:
        await self._do(self._recorder.wrote, path, before, after, mode)

    @asynccontextmanager
    async def command_running(self) -> AsyncIterator[None]:
        ran = False
        try:
            await self._explaining_delay(self._queue(self._recorder.command_starts))
            ran = True
            yield
        except BaseException:
            self._queue(time.sleep, _CANCEL_ANSWER_SECONDS)
            self._queue(self._recorder.command_ends, time.time(), ran=ran)
            raise
        if await self._do(self._recorder.command_ends, None, ran=True):
            self.changing_commands += 1

    async def undo(self) -> UndoReport | None:
        """Take back the latest turn that changed something and is not yet undone. None if there is none."""
        turn = await self._do(self._journal.last_done)
        if turn is None:
            return None
        report = await self._rewinder.take_back(
            turn.steps, lambda step: self._do(journal.append, turn.file, [Reverted(step)])
        )
        await self._do(_finish_undo, turn, report)
        return report

    async def redo(self) -> UndoReport | None:
        """Take back the latest undo. None if there is none, or if a turn has changed something since."""
        turn = await self._do(self._journal.last_undone)
        if turn is None:
            return None
        report = await self._rewinder.take_back(turn.reverted, lambda _: anyio.lowlevel.checkpoint())
        await self._do(_finish_redo, turn, report)
        return report

    async def diff(self) -> list[Change]:
        """What the turn that `undo` would take back has changed."""
        turn = await self._do(self._journal.last_done)
        return await self._do(self._net_changes, turn.steps) if turn else []

    async def turn_changes(self) -> list[Change]:
        """What the current turn has changed so far, by tools and by commands."""
        return await self._do(lambda: self._net_changes(self._recorder.steps()))

    async def mark(self) -> int:
        """The state of the files now. It holds until the next `begin_turn`."""
        return len(await self._do(self._recorder.steps))

    async def changes_to(self, mark: int) -> list[Change]:
        """What `restore` would do: `old` is the text now, and `new` the text at the mark."""
        planned = await self._rewinder.preview((await self._do(self._recorder.steps))[mark:])
        return await self._do(self._net_changes, planned)

    async def restore(self, mark: int) -> UndoReport:
        """Take back what the turn did after the mark. That is itself a change of this turn."""
        steps = await self._do(self._recorder.steps)
        return await self._rewinder.take_back(steps[mark:], lambda step: self._do(self._recorder.add, [step]))

    async def aclose(self) -> None:
        """Give a cancelled command's closing checkpoint a moment to finish."""
        if self._is_in_use:
            with anyio.move_on_after(CLOSING_SECONDS, shield=True):
                await self._do(lambda: None)
        self._worker.shutdown(wait=False)

    @property
    def _rewinder(self) -> Rewinder:
        return Rewinder(self._vault, self._files())

    def _net_changes(self, steps: Iterable[FileStep]) -> list[Change]:
        texts = Texts()
        chains = sorted(by_file(steps), key=lambda chain: chain[-1].path)
        ends = ((chain[-1].path, chain[0].before, chain[-1].after) for chain in chains)
        return [texts.between(self._vault, path, old, new) for path, old, new in ends if not same_content(old, new)]

    def _queue(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if not self._is_in_use:
            self._is_in_use = True
            threading.Thread(target=partial(prune_if_due, self._vault, self._environ), daemon=True).start()
        if self._next_label is not None:  # put off until now, so that a turn which changes nothing costs nothing
            self._worker.submit(self._recorder.begin_turn, self._next_label)
            self._next_label = None
        return self._worker.submit(work, *args, **kwargs)

    async def _do(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """The work is done even if the wait for it is cancelled."""
        return await self._result(self._queue(work, *args, **kwargs))

    async def _explaining_delay(self, future: Future[None]) -> None:
        if not self._has_explained:
            with anyio.move_on_after(SILENT_SECONDS):
                return await self._result(future)
            self._has_explained = True
            self._say("The command waits while this project's files are copied for /undo. Later ones will not.")
        return await self._result(future)

    async def _result(self, future: Future[T]) -> T:
        try:
            result = await anyio.to_thread.run_sync(future.result, abandon_on_cancel=True)
        except OSError as error:
            raise CheckpointError(f"the checkpoints in {self._vault.folder} cannot be used: {error}") from error
        for warning in list(self._warnings.values())[self._said :]:
            self._said += 1
            self._say(warning)
        return result


def _finish_undo(turn: PromptRecord, report: UndoReport) -> None:
    report.label = turn.label
    report.left_alone += turn.uncovered.values()
    report.removed += [folder for folder in reversed(turn.folders) if remove_if_hollow(folder)]
    journal.append(turn.file, ["undone"])


def _finish_redo(turn: PromptRecord, report: UndoReport) -> None:
    report.label = turn.label
    for folder in turn.folders:
        if folder.parent.is_dir() and real_path(folder) == folder and not folder.exists():
            folder.mkdir()
            report.restored.append(folder)
    journal.append(turn.file, ["redone"])
