"""`Files` is how a session reads and writes files, whether they are in the editor's buffers or on the disk."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Protocol

import anyio

from acp_agent.loop.proposals import FileChange
from acp_agent.workspace.files.disk import FileError, FileTooLarge, stamp
from acp_agent.workspace.files.editor import EditorFiles, EditorState
from acp_agent.workspace.files.reader import FileReader, Snapshot, in_thread, offload
from acp_agent.workspace.files.tracker import FileTracker
from acp_agent.workspace.files.writer import FileWriter, Revision, WriteAttempt, with_grace_period
from acp_agent.workspace.masking.masker import Masker
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.secrets import leads_to_secret
from acp_agent.workspace.text.diffs import changed_blocks
from acp_agent.workspace.text.document import Document

RECENT_FILES = 8  # between turns, only these are also checked for unsaved text
RECENT_BUFFERS = 30  # a search asks for these again
COMPARE_SECONDS = 3.0


class WriteWatcher(Protocol):
    """Is told of the tools' writes. The bytes include the user's unsaved text, and None means no file."""

    async def before_write(self, path: Path, before: bytes | None, after: bytes | None, mode: int | None) -> None:
        """`wrote` always follows, with `after` equal to `before` if nothing was written."""

    async def wrote(self, path: Path, before: bytes | None, after: bytes | None, mode: int | None) -> None:
        """`mode` is the file's earlier mode. If the write was cancelled midway, `after` is what was sent."""


class Files(FileReader):
    """`hidden` says which files the user's rules keep from the model. It is called on worker threads."""

    def __init__(
        self,
        roots: Roots,
        editor: EditorFiles | None = None,
        watcher: WriteWatcher | None = None,
        hidden: Callable[[Path], bool] = lambda path: False,
        masker: Masker | None = None,
    ) -> None:
        super().__init__(roots, editor)
        self.hidden = hidden
        self.masker = masker or Masker()
        self.tracker = FileTracker(self.masker.mask_all)
        self.job_running = self.history.command_running  # no buffer is assumed to be newer than a job's changes
        self._watcher = watcher

    def is_private(self, path: Path) -> bool:
        """Whether no model may be shown the file's text unasked."""
        return leads_to_secret(path) or self.hidden(path)

    def last_unsaved(self) -> dict[Path, bytes]:
        """The unsaved text that was last seen in files that have not been saved since. The editor is not asked."""
        found = {}
        for real, seen in list(self._unsaved.items()):
            if seen.disk and seen.disk.stamp == stamp(real):
                with suppress(FileError):
                    found[real] = seen.encode() or b""
            else:
                del self._unsaved[real]
        return found

    async def unsaved_texts(self, editor: EditorState | None, is_wanted: Callable[[Path], bool]) -> dict[Path, str]:
        """By real path. If the editor does not list them, they are looked for in the buffers that were seen."""
        if (paths := await editor.unsaved_paths() if editor else None) is None:
            paths = [*(seen.path for seen in self._unsaved.values()), *list(self._shown)[-RECENT_BUFFERS:]]
        wanted = await in_thread(lambda: {path for path in paths if is_wanted(real_path(path))})
        return {seen.real: seen.text or "" for seen in await self._compare(wanted) if seen.freshness == "unsaved"}

    def note_stored_write(self, path: Path, old: str | None, new: str | None) -> None:
        """Watch a file that the agent wrote before the session was reloaded."""
        self.tracker.record_write(path, old, new, changed_blocks(old or "", new or ""), by_tool=True)

    async def note_command_changes(self, paths: Sequence[Path], texts: Sequence[FileChange]) -> list[Path]:
        """Watch the files whose texts are given. Returns those of `paths` whose unsaved text now lacks the change."""
        known = {seen.path for seen in self._unsaved.values()}.intersection(paths)
        for change in texts:
            await self._watch(Path(change.path), change.old, change.new, by_tool=False)
        earlier = {Path(each.path): each.old for each in texts if each.old is not None}
        for path, text in earlier.items():  # so that a buffer which has yet to reload is not mistaken for typing
            self.history.supersede(real_path(path), text)
        compared = await self._compare(known.union(earlier))
        for seen in compared:  # the editor may have answered from the disk, so later typing must show the change itself
            if seen.freshness == "clean" and seen.path in earlier:
                self.history.set_base(seen.real, earlier[seen.path])
        return sorted(it.path for it in compared if it.freshness == "conflict" or (it.path in known and not it.disk))

    async def apply(self, revisions: Sequence[Revision]) -> list[WriteAttempt]:
        """Make all of these changes, or none."""
        writer, announced = FileWriter(self), list[Path]()
        try:
            for revision in revisions:
                if self._watcher:
                    before, contents = revision.before, (revision.before.encode(), revision.encode())
                    announced.append(before.path)
                    await self._watcher.before_write(before.path, *contents, before.mode)
            await writer.commit(revisions)
        finally:
            with anyio.CancelScope(shield=True):
                for attempt in writer.attempts:
                    await self._record(attempt.revision, attempt.result)
                written = {attempt.revision.before.path for attempt in writer.attempts}
                for path in announced:
                    if self._watcher and path not in written:
                        await self._watcher.wrote(path, None, None, None)
        return writer.attempts

    async def restore(self, path: Path, data: bytes | None, mode: int | None = None) -> None:
        """Put back exact bytes. Neither the watcher nor the model is told."""
        writer = FileWriter(self)
        try:
            now = await self.load(path, to_write=True)
        except FileTooLarge:
            self.tracker.forget(path)
            return await writer.put_on_disk(path, data, mode)
        document = None if data is None else await offload(len(data), Document.decode, data)
        avoids_editor = self.editor and self.editor.quirks.marks_writes and now.freshness != "unsaved"
        try:
            # A deleted file's buffer is never read, and may hold unsaved text.
            if document and now.disk and not avoids_editor:
                with suppress(FileError):  # this only updates the buffer; the disk is corrected below
                    await with_grace_period(writer.save(Revision(now, document, mode)))
        finally:
            with anyio.CancelScope(shield=True):
                await writer.ensure_on_disk(path, data, mode)
                self.tracker.drop_reports(path)
                await self._accept(path)

    @asynccontextmanager
    async def command_running(self) -> AsyncIterator[None]:
        """Changes on the disk during this block are the agent's own, and newer than the editor's buffers."""
        await self._compare(self.tracker.touched())
        with self.history.command_running():
            try:
                yield
            finally:
                with anyio.CancelScope(shield=True):
                    for path in self.tracker.touched():
                        await self._accept(path)

    async def detect_outside_changes(self, *, thorough: bool) -> None:
        """Add to `tracker.unreported` what others have done to the files that the agent wrote."""
        edited = self.tracker.edited()
        await self._compare({*self.tracker.touched(), *(edited if thorough else edited[-RECENT_FILES:])})

    async def _accept(self, path: Path) -> None:
        try:
            self.tracker.update(await self.look_on_disk(path), report=False)
        except FileError:
            self.tracker.forget(path)

    async def _compare(self, paths: Iterable[Path]) -> list[Snapshot]:
        compared = []

        async def compare(path: Path) -> None:
            with suppress(FileError):
                with anyio.move_on_after(COMPARE_SECONDS):
                    compared.append(seen := await self.look(path))
                    self.tracker.update(seen, report=True)
                    return
                if path in self.tracker.touched():  # the editor is busy, so compare the disk alone
                    self.tracker.update(await self.look_on_disk(path), report=True)

        if paths:
            async with anyio.create_task_group() as tasks:
                for path in paths:
                    tasks.start_soon(compare, path)
        return compared

    async def _watch(self, path: Path, old: str | None, new: str | None, *, by_tool: bool) -> None:
        blocks = await offload(len(old or "") + len(new or ""), changed_blocks, old or "", new or "")
        self.tracker.record_write(path, old, new, blocks, by_tool=by_tool)

    async def _record(self, revision: Revision, result: Snapshot | None) -> None:
        before = revision.before
        if result is None:
            self.tracker.forget(before.path)
        else:
            self.tracker.update(before, report=True)
            await self._watch(before.path, before.text, result.text, by_tool=True)
            self.tracker.update(result, report=False)
        if self._watcher:
            await self._watcher.wrote(before.path, before.encode(), (result or revision).encode(), before.mode)
