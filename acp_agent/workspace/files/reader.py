"""Reads a file as the user sees it: existence and format come from the disk, and unsaved text from the editor."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar, TypeVarTuple

import anyio

from acp_agent.workspace.files.disk import DiskFile, FileError, as_file_error, read_file, stamp
from acp_agent.workspace.files.editor import EditorError, EditorFiles
from acp_agent.workspace.files.freshness import BufferHistory, BufferText, Freshness, interpret_buffer
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.text.document import Document

log = logging.getLogger(__name__)
T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

MAX_FILE_BYTES = 16 * 1024 * 1024
MAX_EDITOR_BYTES = 4 * 1024 * 1024
EDITOR_READ_SECONDS = 20.0
RELOAD_SECONDS = 2.5  # how long an editor may take to notice a change on the disk
POLL_SECONDS = 0.1
_MAX_INLINE_CHARACTERS = 50_000


class Snapshot(NamedTuple):
    path: Path
    real: Path
    name: str  # for messages
    disk: DiskFile | None  # None: there is no such file
    document: Document | None = None  # None also for a binary file
    buffer: BufferText | None = None  # None: the editor was not asked, or gave no usable answer
    buffer_path: Path | None = None  # as the editor knows the file
    freshness: Freshness = "clean"

    @property
    def text(self) -> str | None:
        return self.document.text if self.document else None

    @property
    def mode(self) -> int | None:
        return self.disk.mode if self.disk else None

    def encode(self) -> bytes | None:
        """The bytes that saving it would give."""
        if self.document and self.freshness == "unsaved":
            with as_file_error("save", self.name):
                return self.document.encode()
        return self.disk.data if self.disk else None

    def require_document(self) -> Document:
        if self.document is None:
            problem = "does not exist" if self.disk is None else f"is a binary file of {len(self.disk.data):,} bytes"
            raise FileError(f"{self.name} {problem}.")
        return self.document

    def refuse_conflict(self) -> None:
        if self.buffer and self.freshness == "conflict":
            cause = "changed on disk, and the editor's buffer has different text, so both may have changed"
            if self.buffer.typed_in_garbled_lines:
                cause = "has unsaved text in lines whose encoding the editor misreads"
            advice = "Ask the user to save or reload it in the editor."
            raise FileError(f"{self.name} {cause}. Nothing was written. {advice}")


async def in_thread(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """A cancel does not wait for the work, so it must not matter whether that ends."""
    return await anyio.to_thread.run_sync(work, *arguments, abandon_on_cancel=True)


async def offload(size: int, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Work on a text of this size in a thread, unless that would cost more than the work."""
    return work(*arguments) if size < _MAX_INLINE_CHARACTERS else await in_thread(work, *arguments)


class FileReader:
    def __init__(self, roots: Roots, editor: EditorFiles | None) -> None:
        self.roots = roots
        self.editor = editor
        self.history = BufferHistory()
        self._unsaved: dict[Path, Snapshot] = {}  # by real path, the files that had unsaved text when last read
        self._shown: dict[Path, None] = {}  # the files that the editor has given text for, the latest last
        self._waited_for: dict[Path, int] = {}  # the hash of each buffer that did not reload in time

    async def look_on_disk(self, path: Path) -> Snapshot:
        name, found = self.roots.display(path), stamp(path)

        def read() -> Snapshot:
            disk = read_file(path, MAX_FILE_BYTES)
            return Snapshot(path, real_path(path), name, disk, Document.decode(disk.data) if disk else None)

        with as_file_error("read", name):  # a file of the system may claim to be empty, and then block
            return await offload((found[1] or MAX_FILE_BYTES) if found else 0, read)

    async def look(self, path: Path) -> Snapshot:
        """The file right now. The text is the disk's, unless the buffer is known to have unsaved text."""
        seen = saved = await self.look_on_disk(path)
        for name in self.editor_paths(saved):
            seen = await self._with_buffer(saved, name)
            if seen.freshness != "clean":
                break
        self._shown.pop(path, None)
        if seen.buffer:
            self._shown[path] = None
        self._unsaved.pop(seen.real, None)
        if seen.freshness == "unsaved":
            self._unsaved[seen.real] = seen
        return seen

    async def load(self, path: Path, *, to_write: bool = False) -> Snapshot:
        """Like `look`, but first give the editor time to reload a file that has just changed on the disk."""
        deadline = anyio.current_time() + RELOAD_SECONDS
        while True:
            seen = await self.look(path)
            if not (seen.disk and seen.buffer and self._may_reload(seen, seen.disk, to_write)):
                return seen
            is_recent = time.time() - seen.disk.changed_at < RELOAD_SECONDS and anyio.current_time() < deadline
            if not is_recent or self._waited_for.get(seen.real) == hash(seen.buffer):
                self._waited_for[seen.real] = hash(seen.buffer)
                return seen
            await anyio.sleep(POLL_SECONDS)

    async def read_text(self, path: Path) -> str:
        return (await self.load(path)).require_document().text

    async def current_bytes(self, path: Path) -> bytes | None:
        """What the user sees, unsaved text included, in the file's own encoding and line endings."""
        seen = await self.load(path)
        seen.refuse_conflict()
        return seen.encode()

    async def as_reported(self, path: Path, unsaved: str | None) -> Snapshot:
        """For an editor that has said by itself what it shows: this text, or else the disk's."""
        saved = await self.look_on_disk(path)
        if saved.document and unsaved is not None:
            return saved._replace(document=await offload(len(unsaved), saved.document.rewritten, unsaved))
        if saved.document:
            self.history.set_base(saved.real, saved.document.text)
        return saved

    def note_replaced(self, before: Snapshot) -> None:
        """We have replaced this file on the disk, so a buffer that still shows it is stale."""
        if self.editor and before.text is not None:
            if before.freshness == "unsaved":  # the disk now has that text too
                self.history.set_base(before.real, before.text)
            self.history.supersede(before.real, before.text)

    def editor_paths(self, saved: Snapshot) -> list[Path]:
        """The paths under which the editor may have the file open. For a link, the target comes last."""
        is_too_large = saved.disk and len(saved.disk.data) > MAX_EDITOR_BYTES
        if not self.editor or is_too_large or not self.roots.contains(saved.real):
            return []
        if self.editor.quirks.plain_only and saved.document and not saved.document.is_utf8:
            return []  # its answer would not even be valid UTF-8
        if saved.path == saved.real or not saved.path.is_symlink():
            return [saved.path]
        return [saved.path, self.roots.resolve(self.roots.relative(saved.real))]

    def _may_reload(self, seen: Snapshot, disk: DiskFile, to_write: bool) -> bool:
        if seen.freshness == "unsaved":  # it may also be text that one command wrote and the next reverted
            return self.history.during_command(disk.changed_at)
        return seen.freshness == "conflict" or (seen.freshness == "stale" and to_write)

    async def _with_buffer(self, saved: Snapshot, path: Path) -> Snapshot:
        disk, document = saved.disk, saved.document
        if not (disk and document and self.editor and self.editor.can_read):
            return saved
        try:
            with anyio.fail_after(EDITOR_READ_SECONDS):
                answer = await self.editor.read_text(path)
        except (EditorError, TimeoutError) as error:
            log.info("The editor did not read %s, so the disk is used: %r", path, error)
            return saved
        size = 0 if answer == document.raw else max(len(answer), len(document.raw))
        if (buffer := await offload(size, interpret_buffer, answer, document)) is None:
            return saved
        freshness = await offload(size, self.history.judge, saved.real, buffer.text, document.text, disk.changed_at)
        self.history.record(saved.real, document.text, freshness)
        if freshness == "unsaved" and buffer.typed_in_garbled_lines:
            freshness = "conflict"
        if freshness == "unsaved":
            document = await offload(size, document.rewritten, buffer.text)
        return saved._replace(document=document, buffer=buffer, buffer_path=path, freshness=freshness)
