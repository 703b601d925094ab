"""A session's one way to its files, be they in the editor's buffers or on the disk."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Protocol

import anyio

from acp_agent.workspace.files.editor import EditorFiles
from acp_agent.workspace.files.errors import FileError, FileTooLarge, explaining
from acp_agent.workspace.files.reader import FileReader, Snapshot, compute
from acp_agent.workspace.files.revisions import Attempt, Revision, Transaction, conflict, with_grace
from acp_agent.workspace.files.tracker import FileTracker
from acp_agent.workspace.files.writer import FileWriter
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.text.diffs import changed_runs
from acp_agent.workspace.text.document import Document

__all__ = ["FileError", "Files", "WriteWatcher"]

RECENT_FILES = 8  # between turns, only these are also checked for unsaved text
COMPARE_SECONDS = 3.0


class WriteWatcher(Protocol):
    """Hears of the tools' writes. Bytes are what the user saw, unsaved text included; None stands for no file."""

    async def before_write(self, path: Path) -> None: ...

    async def wrote(self, path: Path, before: bytes | None, after: bytes | None, mode: int | None) -> None:
        """`mode` is the one before. After a cancel in mid-write, `after` is what was sent."""


class Files:
    def __init__(self, roots: Roots, editor: EditorFiles | None = None, watcher: WriteWatcher | None = None) -> None:
        self.roots = roots
        self.ledger = FileTracker()
        self._watcher = watcher
        self._viewer = FileReader(roots, editor)
        self._saver = FileWriter(self._viewer)

    async def load(self, path: Path) -> Snapshot:
        """Whatever is there: text, binary data or nothing."""
        return await self._viewer.load(path)

    async def read_text(self, path: Path) -> str:
        return self.document_of(await self.load(path)).text

    def document_of(self, seen: Snapshot) -> Document:
        if seen.document is None:
            problem = "does not exist" if seen.disk is None else f"is a binary file of {len(seen.disk.data):,} bytes"
            raise FileError(f"{self.roots.display(seen.path)} {problem}.")
        return seen.document

    async def current_bytes(self, path: Path) -> bytes | None:
        """What the user sees, unsaved text included, in the file's own form."""
        seen, name = await self.load(path), self.roots.display(path)
        if seen.freshness == "conflict":
            raise conflict(seen, name)
        with explaining("read", name):
            return seen.encode()

    def remember(self, path: Path, written: tuple[str | None, str | None] | None = None) -> None:
        """Count a read from before the session was reloaded or, given the old and the new text, a write."""
        if written is None:
            self.ledger.note_read(real_path(path), None)
        else:
            old, new = written
            self.ledger.note_write(path, old, new, changed_runs(old or "", new or ""))

    async def apply(self, revisions: Sequence[Revision]) -> list[Attempt]:
        """Make all of these changes, or none."""
        if self._watcher:
            for revision in revisions:
                await self._watcher.before_write(revision.before.path)
        transaction = Transaction(self._viewer, self._saver)
        try:
            await transaction.commit(revisions)
        finally:
            with anyio.CancelScope(shield=True):
                for attempt in transaction.attempts:
                    await self._record(attempt)
        return transaction.attempts

    async def restore(self, path: Path, data: bytes | None, mode: int | None = None) -> None:
        """Put back exact bytes. Neither the watcher nor the model is told."""
        try:
            now = await self._viewer.load(path, to_write=True)
        except FileTooLarge:
            self.ledger.forget(path)
            await self._saver.put_on_disk(path, data, mode)
            return
        document = None if data is None else await compute(len(data), partial(Document.decode, data))
        try:
            if document and now.disk:  # a deleted file's buffer is never read, and may hold unsaved text
                with suppress(FileError):  # the editor is asked so that its buffer follows; the disk has the last word
                    await with_grace(partial(self._saver.save, now, document, mode))
        finally:
            with anyio.CancelScope(shield=True):
                await self._saver.ensure_on_disk(path, data, mode)
                await self._accept_restored(path)

    @asynccontextmanager
    async def command_running(self) -> AsyncIterator[None]:
        """What changes on the disk in here is the agent's own work, and is ahead of the editor's buffers."""
        await self._compare(self.ledger.touched())
        with self._viewer.history.command_running():
            try:
                yield
            finally:
                with anyio.CancelScope(shield=True):
                    for path in self.ledger.touched():
                        with suppress(FileError):
                            self.ledger.accept(await self._viewer.on_disk(path))

    def job_running(self) -> AbstractContextManager[None]:
        """What changes on the disk in here may be a job's work, so no buffer is taken to be ahead of it."""
        return self._viewer.history.command_running()

    async def look_for_outside_changes(self, *, thorough: bool) -> None:
        """Add to `ledger.unreported` what others have done to the files that the agent wrote."""
        watched = self.ledger.watched()
        await self._compare(watched if thorough else {*self.ledger.touched(), *watched[-RECENT_FILES:]})

    async def _accept_restored(self, path: Path) -> None:
        try:
            self.ledger.drop_reports(path)
            self.ledger.accept(await self._viewer.on_disk(path))
        except FileError:
            self.ledger.forget(path)

    async def _compare(self, paths: Iterable[Path]) -> None:
        async def compare(path: Path) -> None:
            with suppress(FileError):
                with anyio.move_on_after(COMPARE_SECONDS):
                    self.ledger.compare(await self._viewer.look(path))
                    return
                if path in self.ledger.touched():  # the editor is busy, but the disk can still tell
                    self.ledger.compare(await self._viewer.on_disk(path))

        if paths:
            async with anyio.create_task_group() as tasks:
                for path in paths:
                    tasks.start_soon(compare, path)

    async def _record(self, attempt: Attempt) -> None:
        before, after, result = attempt.revision.before, attempt.revision.after, attempt.result
        if result is None:
            self.ledger.forget(before.path)
            data = after.encode() if after else None
        else:
            old, new = before.text, result.text
            runs = await compute(len(new or ""), partial(changed_runs, old or "", new or ""))
            self.ledger.compare(before)
            self.ledger.note_write(before.path, old, new, runs)
            self.ledger.accept(result)
            data = result.encode()
        if self._watcher:
            await self._watcher.wrote(before.path, before.encode(), data, before.disk.mode if before.disk else None)
