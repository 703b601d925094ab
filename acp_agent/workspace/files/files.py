"""`Files` is how a session reads and writes files, in buffers or on the disk, and notices what others do to them."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import anyio

from acp_agent.loop.proposals import FileChange
from acp_agent.shortening import short_hash
from acp_agent.workspace.files.disk import FileError, FileTooLarge, Stamp, stamp
from acp_agent.workspace.files.editor import EditorFiles, EditorState
from acp_agent.workspace.files.reader import FileReader, Snapshot, in_thread, offload
from acp_agent.workspace.files.writer import FileWriter, Revision, WriteAttempt, with_grace_period
from acp_agent.workspace.masking.masker import Masker
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.secrets import leads_to_secret
from acp_agent.workspace.text.diffs import Hunk, changed_blocks
from acp_agent.workspace.text.document import Document

RECENT_FILES = 8  # between turns, only these are also checked for unsaved text
RECENT_BUFFERS = 30  # a search asks for these again
COMPARE_SECONDS = 3.0
MAX_WATCHED_FILES = 200
MAX_WATCHED_CHARACTERS = 32_000_000
BINARY = "(binary data)\n"


class OutsideChange(NamedTuple):
    """Someone else changed a file that the agent wrote. None means no file."""

    path: Path
    old: str | None
    new: str | None
    undoes: bool  # it reverts some of the agent's own change


class _TrackedFile:
    def __init__(self, path: Path, *, is_new: bool) -> None:
        self.path = path
        self.is_new = is_new
        self.is_edited = False  # by a file tool. Otherwise the model has not seen its text, and hears only of a revert
        self.added: set[int] = set()  # the hashes of the lines that the agent has added
        self.removed: set[int] = set()
        self.text: str | None = None
        self.stamp: Stamp | None = None
        self.accepted: str | None = None  # the digest of a text that followed our write and needs no report

    def is_undone_by(self, block: Hunk) -> bool:
        """Lines that the agent removed are back, or lines that it added are simply gone."""
        removed, added = _significant_lines(block.old), _significant_lines(block.new)
        return bool(added & self.removed) if added else removed <= self.added


class FileTracker:
    """The files that the agent wrote, and what others have changed in them since."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask = mask
        self._watched: dict[Path, _TrackedFile] = {}  # the last written comes last
        self.unreported: list[OutsideChange] = []

    def record_write(self, path: Path, old: str | None, new: str | None, blocks: list[Hunk], *, by_tool: bool) -> None:
        real = real_path(path)
        entry = self._watched[real] = self._watched.pop(real, _TrackedFile(path, is_new=old is None))
        entry.path, entry.text, entry.stamp, entry.accepted = path, new, None, None
        entry.is_edited |= by_tool
        for block in blocks:
            entry.removed.update(map(hash, set(block.old).difference(block.new)))
            entry.added.update(map(hash, set(block.new).difference(block.old)))
        characters = sum(len(each.text or "") for each in self._watched.values())
        while len(self._watched) > MAX_WATCHED_FILES or characters > MAX_WATCHED_CHARACTERS:
            oldest = min(self._watched, key=lambda each: self._watched[each].is_edited)
            characters -= len(self._watched.pop(oldest).text or "")

    def edited(self) -> list[Path]:
        return [entry.path for entry in self._watched.values() if entry.is_edited]

    def touched(self) -> list[Path]:
        """The watched files that may have changed on the disk since they were last compared."""
        return [entry.path for entry in self._watched.values() if entry.stamp != stamp(entry.path)]

    def update(self, seen: Snapshot, *, report: bool) -> None:
        """Take note of a watched file's current text. With `report`, a change is someone else's."""
        if (entry := self._watched.get(seen.real)) is None:
            return
        text = BINARY if seen.disk and not seen.document else seen.text
        if text != entry.text:
            digest = "no file" if text is None else short_hash(text, 16)
            if report and digest != entry.accepted:
                self._report(entry, text)
            entry.accepted = digest
        entry.text, entry.stamp = text, seen.disk.stamp if seen.disk else None

    def accepted_digests(self) -> dict[str, str]:
        """The state to store for a reload, since the stored conversation has only what the file tools wrote."""
        unreported = {change.path for change in self.unreported}
        entries = self._watched.values()
        return {str(entry.path): entry.accepted for entry in entries if entry.accepted and entry.path not in unreported}

    def restore_accepted(self, digests: Mapping[str, str]) -> None:
        for entry in self._watched.values():
            entry.accepted = digests.get(str(entry.path))

    def forget(self, path: Path) -> None:
        self._watched.pop(real_path(path), None)
        self.drop_reports(path)

    def drop_reports(self, path: Path) -> None:
        self.unreported = [change for change in self.unreported if change.path != path]

    def _report(self, entry: _TrackedFile, text: str | None) -> None:
        # After a reload, our write is known only as it was stored, with its secrets masked.
        old, new = (each and self._mask(each) for each in (entry.text, text))
        undoes = entry.is_new if new is None else any(map(entry.is_undone_by, changed_blocks(old or "", new)))
        if old != new and (entry.is_edited or undoes):
            self.unreported.append(OutsideChange(entry.path, old, new, undoes))


def _significant_lines(lines: tuple[str, ...]) -> set[int]:
    """Blank lines and lone brackets occur everywhere, so they count only where there is nothing else."""
    return set(map(hash, [line for line in lines if any(map(str.isalnum, line))] or lines))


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

    def recent(self) -> list[Path]:
        """Files that the user may well have open."""
        return [*self._unsaved, *list(self._shown)[-RECENT_BUFFERS:], *self.tracker.edited()[-RECENT_BUFFERS:]]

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
        marks_writes = self.editor and self.editor.quirks.marks_writes
        try:
            if document and marks_writes and now.freshness == "unsaved":
                with suppress(FileError):  # saving the buffer as it is makes no hunk, and then it follows the disk
                    await with_grace_period(writer.save(Revision(now, now.document)))
                    now = await self.look(path)
            # A deleted file's buffer is never read, and may hold unsaved text.
            if document and now.disk and (not marks_writes or now.freshness == "unsaved"):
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
