"""`Files` is how a session reads and writes files, whether they are in the editor's buffers or on the disk."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import anyio

from acp_agent.workspace.files.disk import FileError, FileTooLarge, as_file_error, stamp
from acp_agent.workspace.files.editor import EditorFiles, EditorState
from acp_agent.workspace.files.reader import FileReader, Snapshot, offload
from acp_agent.workspace.files.revisions import Revision, Transaction, WriteAttempt, conflict_error, with_grace_period
from acp_agent.workspace.files.tracker import FileTracker
from acp_agent.workspace.files.writer import FileWriter
from acp_agent.workspace.masking.masker import Masker
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.text.diffs import changed_blocks
from acp_agent.workspace.text.document import Document
from acp_agent.workspace.text.renames import TextChange

RECENT_FILES = 8  # between turns, only these are also checked for unsaved text
RECENT_BUFFERS = 30  # a search asks for these again
COMPARE_SECONDS = 3.0


class WriteWatcher(Protocol):
    """Is told of the tools' writes. The bytes include the user's unsaved text, and None means no file."""

    async def before_write(self, path: Path, before: bytes | None, after: bytes | None, mode: int | None) -> None:
        """`wrote` always follows, with `after` equal to `before` if nothing was written."""

    async def wrote(self, path: Path, before: bytes | None, after: bytes | None, mode: int | None) -> None:
        """`mode` is the file's earlier mode. If the write was cancelled midway, `after` is what was sent."""


class Files:
    """`hidden` says which files the user's rules keep from the model. It is called on worker threads."""

    def __init__(
        self,
        roots: Roots,
        editor: EditorFiles | None = None,
        watcher: WriteWatcher | None = None,
        hidden: Callable[[Path], bool] = lambda path: False,
        masker: Masker | None = None,
    ) -> None:
        self.roots = roots
        self.hidden = hidden
        self.masker = masker or Masker()
        self.tracker = FileTracker(self.masker.mask_all)
        self._watcher = watcher
        self._reader = FileReader(roots, editor)
        self._writer = FileWriter(self._reader)

    async def load(self, path: Path) -> Snapshot:
        """The file as the user sees it. It may be text, binary or missing."""
        return await self._reader.load(path)

    async def look(self, path: Path) -> Snapshot:
        """Like `load`, but it never waits for the editor to reload."""
        return await self._reader.snapshot(path)

    async def as_reported(self, path: Path, unsaved: str | None) -> Snapshot:
        """For an editor that has said by itself what it shows: this text, or else the disk's."""
        saved = await self._reader.disk_snapshot(path)
        if saved.document and unsaved is not None:
            return replace(saved, document=await offload(len(unsaved), partial(saved.document.rewritten, unsaved)))
        if saved.document:
            self._reader.history.record(saved.real, saved.document.text, "clean")
        return saved

    async def read_text(self, path: Path) -> str:
        return self.document_of(await self.load(path)).text

    def document_of(self, seen: Snapshot) -> Document:
        if seen.document is None:
            problem = "does not exist" if seen.disk is None else f"is a binary file of {len(seen.disk.data):,} bytes"
            raise FileError(f"{self.roots.display(seen.path)} {problem}.")
        return seen.document

    async def current_bytes(self, path: Path) -> bytes | None:
        """What the user sees, unsaved text included, in the file's own encoding and line endings."""
        seen, name = await self.load(path), self.roots.display(path)
        if seen.freshness == "conflict":
            raise conflict_error(seen, name)
        with as_file_error("read", name):
            return seen.encode()

    def last_unsaved(self) -> dict[Path, bytes]:
        """The unsaved text that was last seen in files that have not been saved since. The editor is not asked."""
        found = {}
        for real, seen in list(self._reader.unsaved.items()):
            if seen.disk and seen.disk.stamp == stamp(real):
                with suppress(UnicodeError):
                    found[real] = seen.encode() or b""
            else:
                del self._reader.unsaved[real]
        return found

    async def unsaved_texts(self, editor: EditorState | None, is_wanted: Callable[[Path], bool]) -> dict[Path, str]:
        """By real path. If the editor does not list them, they are looked for in the buffers that were seen."""
        if (paths := await editor.unsaved_paths() if editor else None) is None:
            paths = [
                *(seen.path for seen in self._reader.unsaved.values()),
                *list(self._reader.shown)[-RECENT_BUFFERS:],
            ]
        wanted = await anyio.to_thread.run_sync(lambda: {path for path in paths if is_wanted(real_path(path))})
        return {seen.real: seen.text or "" for seen in await self._compare(wanted) if seen.freshness == "unsaved"}

    def note_stored_write(self, path: Path, old: str | None, new: str | None) -> None:
        """Watch a file that the agent wrote before the session was reloaded."""
        self.tracker.record_write(path, old, new, changed_blocks(old or "", new or ""))

    async def note_command_changes(self, paths: Sequence[Path], texts: Sequence[TextChange]) -> list[Path]:
        """Watch the files whose texts are given. Returns those of `paths` whose unsaved text now lacks the change."""
        known = {seen.path for seen in self._reader.unsaved.values()}.intersection(paths)
        for change in texts:
            path, old, new = Path(change.path), change.old, change.new
            blocks = await offload(len(new or ""), partial(changed_blocks, old or "", new or ""))
            self.tracker.record_write(path, old, new, blocks, by_command=True)
        earlier = {Path(each.path): each.old for each in texts if each.old is not None}
        for path, text in earlier.items():  # so that a buffer which has yet to reload is not mistaken for typing
            self._reader.history.supersede(real_path(path), text)
        compared = await self._compare(known.union(earlier))
        for seen in compared:  # the editor may have answered from the disk, so later typing must show the change itself
            if seen.freshness == "clean" and seen.path in earlier:
                self._reader.history.set_base(seen.real, earlier[seen.path])
        return sorted(
            seen.path for seen in compared if seen.freshness == "conflict" or (seen.path in known and not seen.disk)
        )

    async def apply(self, revisions: Sequence[Revision]) -> list[WriteAttempt]:
        """Make all of these changes, or none."""
        transaction = Transaction(self._reader, self._writer)
        announced: list[Path] = []
        try:
            for before, after in ((revision.before, revision.after) for revision in revisions):
                if self._watcher:
                    with as_file_error("write", self.roots.display(before.path)):
                        contents = before.encode(), after.encode() if after else None
                    announced.append(before.path)
                    await self._watcher.before_write(before.path, *contents, before.disk.mode if before.disk else None)
            await transaction.commit(revisions)
        finally:
            with anyio.CancelScope(shield=True):
                for attempt in transaction.attempts:
                    await self._record(attempt)
                written = {attempt.revision.before.path for attempt in transaction.attempts}
                for path in announced:
                    if self._watcher and path not in written:
                        await self._watcher.wrote(path, None, None, None)
        return transaction.attempts

    async def restore(self, path: Path, data: bytes | None, mode: int | None = None) -> None:
        """Put back exact bytes. Neither the watcher nor the model is told."""
        try:
            now = await self._reader.load(path, to_write=True)
        except FileTooLarge:
            self.tracker.forget(path)
            await self._writer.put_on_disk(path, data, mode)
            return
        document = None if data is None else await offload(len(data), partial(Document.decode, data))
        editor = self._reader.editor
        avoids_editor = editor and editor.quirks.marks_writes and now.freshness != "unsaved"
        try:
            # A deleted file's buffer is never read, and may hold unsaved text.
            if document and now.disk and not avoids_editor:
                with suppress(FileError):  # this only updates the buffer; the disk is corrected below
                    await with_grace_period(partial(self._writer.save, now, document, mode))
        finally:
            with anyio.CancelScope(shield=True):
                await self._writer.ensure_on_disk(path, data, mode)
                await self._accept_restored(path)

    @asynccontextmanager
    async def command_running(self) -> AsyncIterator[None]:
        """Changes on the disk during this block are the agent's own, and newer than the editor's buffers."""
        await self._compare(self.tracker.touched())
        with self._reader.history.command_running():
            try:
                yield
            finally:
                with anyio.CancelScope(shield=True):
                    for path in self.tracker.touched():
                        with suppress(FileError):
                            self.tracker.accept(await self._reader.disk_snapshot(path))

    def job_running(self) -> AbstractContextManager[None]:
        """Changes on the disk during this block may be a job's, so no buffer is assumed to be newer."""
        return self._reader.history.command_running()

    async def detect_outside_changes(self, *, thorough: bool) -> None:
        """Add to `tracker.unreported` what others have done to the files that the agent wrote."""
        edited = self.tracker.edited()
        await self._compare({*self.tracker.touched(), *(edited if thorough else edited[-RECENT_FILES:])})

    async def _accept_restored(self, path: Path) -> None:
        try:
            self.tracker.drop_reports(path)
            self.tracker.accept(await self._reader.disk_snapshot(path))
        except FileError:
            self.tracker.forget(path)

    async def _compare(self, paths: Iterable[Path]) -> list[Snapshot]:
        compared = []

        async def compare(path: Path) -> None:
            with suppress(FileError):
                with anyio.move_on_after(COMPARE_SECONDS):
                    compared.append(seen := await self._reader.snapshot(path))
                    self.tracker.compare(seen)
                    return
                if path in self.tracker.touched():  # the editor is busy, so compare the disk alone
                    self.tracker.compare(await self._reader.disk_snapshot(path))

        if paths:
            async with anyio.create_task_group() as tasks:
                for path in paths:
                    tasks.start_soon(compare, path)
        return compared

    async def _record(self, attempt: WriteAttempt) -> None:
        before, after, result = attempt.revision.before, attempt.revision.after, attempt.result
        if result is None:
            self.tracker.forget(before.path)
            data = after.encode() if after else None
        else:
            old, new = before.text, result.text
            blocks = await offload(len(new or ""), partial(changed_blocks, old or "", new or ""))
            self.tracker.compare(before)
            self.tracker.record_write(before.path, old, new, blocks)
            self.tracker.accept(result)
            data = result.encode()
        if self._watcher:
            await self._watcher.wrote(before.path, before.encode(), data, before.disk.mode if before.disk else None)
