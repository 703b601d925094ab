"""A session's undo history. It is told of every write by a tool, and wraps every foreground command.

All recording happens in order on one thread. So a cancel only has to queue the closing checkpoint: later requests
wait behind it.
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
from acp_agent.workspace.checkpoints.changes import Change, ChangeRenderer
from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.journal import Journal, PromptRecord, Reverted
from acp_agent.workspace.checkpoints.object_store import ObjectStore
from acp_agent.workspace.checkpoints.on_disk import remove_if_empty
from acp_agent.workspace.checkpoints.pruning import prune_if_due
from acp_agent.workspace.checkpoints.recorder import Recorder
from acp_agent.workspace.checkpoints.rewinder import FileRestorer, RestorableFiles, UndoReport
from acp_agent.workspace.checkpoints.steps import FileStep, by_file, same_content
from acp_agent.workspace.roots import Roots, real_path

P = ParamSpec("P")
T = TypeVar("T")

CLOSING_SECONDS = 3.0
DELAY_NOTICE_SECONDS = 2.0  # a command that waits longer for its checkpoint gets a notice
_CANCEL_ANSWER_SECONDS = 0.005  # starting git any sooner would slow the answer to a cancel
_MAX_LABEL_CHARACTERS = 80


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
        """`files` is a function because Files is constructed after this object. `say` is called on the event loop."""
        self._store = ObjectStore(data_dir)
        self._journal = Journal(self._store.journal_of(session_id))
        self._files = files
        self._environ = environ
        self._say = say
        self._warnings: dict[str, str] = {}
        self._warnings_shown = 0
        self._recorder = Recorder(self._store, self._journal, roots, environ, self._warnings.setdefault)
        self._worker = ThreadPoolExecutor(1, "checkpoints")
        self._next_label: str | None = None
        self._is_in_use = False
        self._has_explained = False
        self.changing_commands = 0  # how many commands have changed a file

    def begin_prompt(self, label: str = "") -> None:
        """What changes from here on is undone together. Reports quote the label."""
        self._next_label = " ".join(label[: 4 * _MAX_LABEL_CHARACTERS].split())[:_MAX_LABEL_CHARACTERS]

    async def before_write(self, path: Path) -> None:
        await self._run(self._recorder.before_write, path)

    async def wrote(self, path: Path, before: bytes | None, after: bytes | None, mode: int | None) -> None:
        await self._run(self._recorder.wrote, path, before, after, mode)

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
        if await self._run(self._recorder.command_ends, None, ran=True):
            self.changing_commands += 1

    async def undo(self) -> UndoReport | None:
        """Take back the latest prompt that changed something and is not yet undone. None if there is none."""
        prompt = await self._run(self._journal.last_done)
        if prompt is None:
            return None
        report = await self._restorer.revert(
            prompt.steps, lambda step: self._run(journal.append, prompt.file, [Reverted(step)])
        )
        await self._run(_finish_undo, prompt, report)
        return report

    async def redo(self) -> UndoReport | None:
        """Take back the latest undo. None if there is none, or if a prompt has changed something since."""
        prompt = await self._run(self._journal.last_undone)
        if prompt is None:
            return None
        report = await self._restorer.revert(prompt.reverted, lambda _: anyio.lowlevel.checkpoint())
        await self._run(_finish_redo, prompt, report)
        return report

    async def diff(self) -> list[Change]:
        """What the prompt that `undo` would take back has changed."""
        prompt = await self._run(self._journal.last_done)
        return await self._run(self._net_changes, prompt.steps) if prompt else []

    async def prompt_changes(self) -> list[Change]:
        """What the current prompt has changed so far, by tools and by commands."""
        return await self._run(lambda: self._net_changes(self._recorder.steps()))

    async def mark(self) -> int:
        """Identifies the current state of the files, until the next `begin_prompt`."""
        return len(await self._run(self._recorder.steps))

    async def changes_to(self, mark: int) -> list[Change]:
        """What `restore` would do: `old` is the text now, and `new` the text at the mark."""
        planned = await self._restorer.preview((await self._run(self._recorder.steps))[mark:])
        return await self._run(self._net_changes, planned)

    async def restore(self, mark: int) -> UndoReport:
        """Take back what the prompt did after the mark. That is itself a change of this prompt."""
        steps = await self._run(self._recorder.steps)
        return await self._restorer.revert(steps[mark:], lambda step: self._run(self._recorder.add, [step]))

    async def aclose(self) -> None:
        """Give a cancelled command's closing checkpoint a moment to finish."""
        if self._is_in_use:
            with anyio.move_on_after(CLOSING_SECONDS, shield=True):
                await self._run(lambda: None)
        self._worker.shutdown(wait=False)

    @property
    def _restorer(self) -> FileRestorer:
        return FileRestorer(self._store, self._files())

    def _net_changes(self, steps: Iterable[FileStep]) -> list[Change]:
        renderer = ChangeRenderer()
        chains = sorted(by_file(steps), key=lambda chain: chain[-1].path)
        ends = ((chain[-1].path, chain[0].before, chain[-1].after) for chain in chains)
        return [renderer.between(self._store, path, old, new) for path, old, new in ends if not same_content(old, new)]

    def _queue(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if not self._is_in_use:
            self._is_in_use = True
            threading.Thread(target=partial(prune_if_due, self._store, self._environ), daemon=True).start()
        if self._next_label is not None:  # deferred until now, so that a prompt which changes nothing costs nothing
            self._worker.submit(self._recorder.begin_prompt, self._next_label)
            self._next_label = None
        return self._worker.submit(work, *args, **kwargs)

    async def _run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """The work is done even if the wait for it is cancelled."""
        return await self._result(self._queue(work, *args, **kwargs))

    async def _explaining_delay(self, future: Future[None]) -> None:
        if not self._has_explained:
            with anyio.move_on_after(DELAY_NOTICE_SECONDS):
                return await self._result(future)
            self._has_explained = True
            self._say("The command waits while this project's files are copied for /undo. Later ones will not.")
        return await self._result(future)

    async def _result(self, future: Future[T]) -> T:
        try:
            result = await anyio.to_thread.run_sync(future.result, abandon_on_cancel=True)
        except OSError as error:
            raise CheckpointError(f"the checkpoints in {self._store.folder} cannot be used: {error}") from error
        for warning in list(self._warnings.values())[self._warnings_shown :]:
            self._warnings_shown += 1
            self._say(warning)
        return result


def _finish_undo(prompt: PromptRecord, report: UndoReport) -> None:
    report.label = prompt.label
    report.left_alone += prompt.uncovered.values()
    report.removed += [folder for folder in reversed(prompt.folders) if remove_if_empty(folder)]
    journal.append(prompt.file, ["undone"])


def _finish_redo(prompt: PromptRecord, report: UndoReport) -> None:
    report.label = prompt.label
    for folder in prompt.folders:
        if folder.parent.is_dir() and real_path(folder) == folder and not folder.exists():
            folder.mkdir()
            report.restored.append(folder)
    journal.append(prompt.file, ["redone"])
