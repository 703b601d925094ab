"""A session's history of changes. It is told of every write by a tool, and wraps every command.

All recording happens in order on one thread. So a cancel only has to queue the closing snapshot: later requests wait
behind it.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import ParamSpec, TypeVar

import anyio

from acp_agent.changes.journal import CallRecord, Journal
from acp_agent.changes.migration import migrate
from acp_agent.changes.pruning import is_due, prune_if_due
from acp_agent.changes.record import CheckpointError, CommandFacts, Coverage
from acp_agent.changes.recorder import LOOK_SECONDS, Command, Recorder
from acp_agent.changes.store import ContentStore
from acp_agent.changes.text import Observed, observed
from acp_agent.loop.tools import running_call
from acp_agent.notices import GivenNotices
from acp_agent.shortening import shorten
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.roots import Roots, real_path

P = ParamSpec("P")
T = TypeVar("T")

CLOSING_SECONDS = 3.0
DELAY_NOTICE_SECONDS = 2.0  # a command that waits longer for its checkpoint gets a notice
_MAX_LABEL_CHARACTERS = 80


class ChangeHistory:
    def __init__(
        self,
        data_dir: Path,
        session_id: str,
        roots: Roots,
        files: Callable[[], Files],
        *,
        environ: Mapping[str, str],
        say: Callable[[str], None],
    ) -> None:
        """`files` is a function because Files may be given this object as its watcher. `say` runs on the event loop."""
        self.store = ContentStore(data_dir, [real_path(root) for root in roots.all])
        self.journal = Journal(self.store.session_folder(session_id))
        self.recorder = Recorder(self.store, self.journal, roots, environ)  # to be used only through `run`
        self.files = files
        self._say = say
        self._notices = GivenNotices()
        self._worker = ThreadPoolExecutor(1, "changes")
        self._next_label: str | None = None
        self._is_in_use = False
        self._is_needed = False  # it was used for more than `prepare`
        self._jobs: set[Command] = set()
        self._looking: asyncio.Task[None] | None = None

    def begin_prompt(self, label: str = "") -> None:
        """What changes from here on is undone together. Reports quote the label."""
        self._next_label = shorten(label, _MAX_LABEL_CHARACTERS)
        if self._jobs:  # what has changed since the last prompt is not this one's
            self._queue(lambda: None)

    def prepare(self) -> None:
        """Start on the first snapshot, so that the first command need not wait for it. Call it before all else."""
        self._queue(self.recorder.coverage)
        self._is_needed = False

    def listen(self, listener: Callable[[CallRecord], None], disown: Callable[[Path, str], None] | None = None) -> None:
        """It hears of each change once that is in the journal, in order, on the recording thread. Undo is no change.

        `disown` hears of a file and a call, if the editor reports late that the user saved the file during that call.
        """
        self.recorder.listeners.append(listener)
        self.recorder.disown = disown or self.recorder.disown

    async def before_write(self, path: Path, before: bytes | None, after: bytes | None, mode: int | None) -> None:
        await self.run(self.recorder.before_write, running_call.get(), path, before, after, mode)

    async def wrote(self, path: Path, before: bytes | None, after: bytes | None, mode: int | None) -> None:
        await self.run(self.recorder.wrote, running_call.get(), path, before, after, mode)

    def user_saved(self, path: Path, text: str | None = None) -> None:
        """An editor reports a save. If a command is running, undo leaves that file without asking."""
        if self._is_in_use:
            self._queue(self.recorder.user_saved, path, text)

    async def coverage(self, *, starts_now: bool = False) -> Coverage:
        """What undo could not bring back if a command ran now. It `starts_now` if no question comes first."""
        return await self._explaining_delay(self._queue(self.recorder.coverage, starts_now))

    @asynccontextmanager
    async def command_running(self, facts: CommandFacts | None = None) -> AsyncIterator[Command]:
        """What changes meanwhile is the call's work. It is recorded once the block has ended normally.

        Without facts, it is a call to a server or a plugin, which may go on writing afterwards.
        """
        command, ran = Command(running_call.get(), facts), False
        async with self.files().command_running():
            try:
                starting = self._queue(self.recorder.command_starts, command, self.files().last_unsaved())
                await self._explaining_delay(starting)
                ran = True
                self._looking = self._looking or asyncio.create_task(self._look_for_saves())
                yield command
            except BaseException:
                if command not in self._jobs:  # one that is being stopped gets its snapshot when it has exited
                    self._queue(self.recorder.report, command, has_ended=True, ran=ran)
                raise
            await self.run(self.recorder.report, command, has_ended=command not in self._jobs)

    def continue_as_job(self, command: Command) -> None:
        """It outlives its block, until `job_has_exited`."""
        self._jobs.add(command)

    def job_has_exited(self, job: Command) -> None:
        if job in self._jobs:
            self._jobs.remove(job)
            self._queue(self.recorder.report, job, has_ended=True)

    @asynccontextmanager
    async def waiting_for(self, job: Command) -> AsyncIterator[None]:
        """What the job has changed since the last snapshot is this call's work. That takes one more snapshot."""
        async with self.files().command_running() if job in self._jobs else nullcontext():
            self._queue(self.recorder.wait_starts, job, running_call.get())
            try:
                yield
            finally:
                ending = self._queue(self.recorder.report, job, has_ended=False)
            await self._result(ending)

    async def take_observed(self, call: str | None) -> Observed:
        """What that call's command has changed, or with None any command. Each change is given out once."""
        if not self.recorder.unreported:
            return (), ()
        return await self.run(lambda: observed(self.store, self.recorder.take_unreported(call), self.files()))

    @asynccontextmanager
    async def undoing(self, paths: Collection[Path]) -> AsyncIterator[None]:
        """What happens to these files and folders meanwhile is not the work of a running command."""
        try:
            await self.run(self.recorder.will_write, paths)
            yield
        finally:
            self._queue(self.recorder.has_written)

    async def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """On the recording thread. The work is done even if the wait for it is cancelled."""
        return await self._result(self._queue(work, *args, **kwargs))

    async def aclose(self) -> None:
        """Give the closing snapshots of jobs and of a cancelled command a moment to finish."""
        if self._looking:
            self._looking.cancel()
        for job in list(self._jobs):
            self.job_has_exited(job)
        if self._is_in_use:
            with anyio.move_on_after(CLOSING_SECONDS if self._is_needed else 0, shield=True), suppress(CheckpointError):
                await self.run(self.recorder.close)
        self._worker.shutdown(wait=False)

    async def _look_for_saves(self) -> None:
        """For as long as a command or a job runs. A short one has ended before the first look."""
        await asyncio.sleep(LOOK_SECONDS)
        while self.recorder.running:
            looking = self._worker.submit(self.recorder.look_for_saves, self.files().recent())
            await asyncio.sleep(await asyncio.wrap_future(looking))
        self._looking = None

    def _queue(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        self._is_needed = True
        if not self._is_in_use:
            self._is_in_use = True
            self._worker.submit(migrate, self.store, self.recorder.repositories)
        if self._next_label is not None:  # deferred until now, so that a prompt which changes nothing costs nothing
            self._worker.submit(self.recorder.begin_prompt, self._next_label)
            pruner = threading.Thread(target=prune_if_due, args=[self.store], daemon=True)
            self._worker.submit(lambda: pruner.start() if is_due(self.store) else None)
            self._next_label = None
        return self._worker.submit(work, *args, **kwargs)

    async def _explaining_delay(self, future: Future[T]) -> T:
        with anyio.move_on_after(DELAY_NOTICE_SECONDS):
            return await self._result(future)
        if self._notices.is_new("delay"):
            self._say("The command waits while this project's files are copied for /undo. Later ones will not.")
        return await self._result(future)

    async def _result(self, future: Future[T]) -> T:
        try:
            result = await asyncio.shield(asyncio.wrap_future(future))
        except OSError as error:
            raise CheckpointError(f"the checkpoints in {self.store.folder} cannot be used: {error}") from error
        for warning in filter(self._notices.is_new, list(self.recorder.warnings.values())):
            self._say(warning)
        return result
