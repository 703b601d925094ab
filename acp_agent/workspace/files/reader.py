"""Reads a file as the user sees it: existence and format come from the disk, and unsaved text from the editor."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio

from acp_agent.workspace.files.disk import DiskFile, as_file_error, read_file
from acp_agent.workspace.files.editor import EditorError, EditorFiles
from acp_agent.workspace.files.editor_text import BufferText, interpret_buffer
from acp_agent.workspace.files.freshness import BufferHistory, Freshness
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.text.document import Document

log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_FILE_BYTES = 16 * 1024 * 1024
MAX_EDITOR_BYTES = 4 * 1024 * 1024
EDITOR_READ_SECONDS = 20.0
RELOAD_SECONDS = 2.5  # how long an editor may take to notice a change on the disk
POLL_SECONDS = 0.1
_MAX_INLINE_CHARACTERS = 20_000


@dataclass(frozen=True, slots=True)
class Buffer:
    name: Path  # as the editor knows the file
    content: BufferText
    freshness: Freshness


@dataclass(frozen=True, slots=True)
class Snapshot:
    path: Path
    real: Path
    disk: DiskFile | None  # None: there is no such file
    document: Document | None = None  # None also for a binary file
    buffer: Buffer | None = None  # None: the editor was not asked, or gave no usable answer

    @property
    def text(self) -> str | None:
        return self.document.text if self.document else None

    @property
    def freshness(self) -> Freshness:
        return self.buffer.freshness if self.buffer else "clean"

    def encode(self) -> bytes | None:
        """The bytes that saving it would give."""
        if self.document and self.freshness == "unsaved":
            return self.document.encode()
        return self.disk.data if self.disk else None


async def offload(size: int, work: Callable[[], T]) -> T:
    """Run pure work on a text of this size, off the event loop unless a thread would cost more than the work."""
    return work() if size < _MAX_INLINE_CHARACTERS else await anyio.to_thread.run_sync(work, abandon_on_cancel=True)


class FileReader:
    def __init__(self, roots: Roots, editor: EditorFiles | None) -> None:
        self.roots = roots
        self.editor = editor
        self.history = BufferHistory()
        self.unsaved: dict[Path, Snapshot] = {}  # by real path, the files that had unsaved text when last read
        self.shown: dict[Path, None] = {}  # the files that the editor has given text for, the latest last
        self._waited_for: dict[Path, int] = {}  # the hash of each buffer that did not reload in time

    async def disk_snapshot(self, path: Path) -> Snapshot:
        with as_file_error("read", self.roots.display(path)):
            return await anyio.to_thread.run_sync(_read, path, abandon_on_cancel=True)

    async def snapshot(self, path: Path) -> Snapshot:
        """The file right now. The text is the disk's, unless the buffer is known to have unsaved text."""
        saved = await self.disk_snapshot(path)
        seen = saved
        for name in self.editor_names(saved) if self.editor and self.editor.can_read else ():
            seen = await self._with_buffer(saved, name)
            if seen.freshness != "clean":
                break
        self.shown.pop(path, None)
        if seen.buffer:
            self.shown[path] = None
        if seen.freshness == "unsaved":
            self.unsaved[seen.real] = seen
        else:
            self.unsaved.pop(seen.real, None)
        return seen

    async def load(self, path: Path, *, to_write: bool = False) -> Snapshot:
        """Like `snapshot`, but first give the editor time to reload a file that has just changed on the disk."""
        seen = await self.snapshot(path)
        deadline = anyio.current_time() + RELOAD_SECONDS
        while self._should_wait(seen, to_write) and anyio.current_time() < deadline:
            await anyio.sleep(POLL_SECONDS)
            seen = await self.snapshot(path)
        if seen.buffer and self._may_await_reload(seen, to_write):
            self._waited_for[seen.real] = hash(seen.buffer.content.text)
        return seen

    def editor_names(self, saved: Snapshot) -> list[Path]:
        """The names under which the editor may have the file open. For a link, the target comes last."""
        if not self.roots.contains(saved.real) or (saved.disk and len(saved.disk.data) > MAX_EDITOR_BYTES):
            return []
        if self.editor and self.editor.quirks.plain_only and saved.document and not saved.document.is_utf8:
            return []  # its answer would not even be valid UTF-8
        if not saved.path.is_symlink():
            return [saved.path]
        return [saved.path, self.roots.resolve(self.roots.relative(saved.real))]

    def _may_await_reload(self, seen: Snapshot, to_write: bool) -> bool:
        if seen.freshness == "unsaved":  # it may also be text that one command wrote and the next reverted
            return seen.disk is not None and self.history.during_command(seen.disk.changed_at)
        return seen.freshness == "conflict" or (seen.freshness == "stale" and to_write)

    def _should_wait(self, seen: Snapshot, to_write: bool) -> bool:
        if not (seen.disk and seen.buffer and self._may_await_reload(seen, to_write)):
            return False
        is_recent = time.time() - seen.disk.changed_at < RELOAD_SECONDS
        return is_recent and self._waited_for.get(seen.real) != hash(seen.buffer.content.text)

    async def _with_buffer(self, saved: Snapshot, name: Path) -> Snapshot:
        disk, document = saved.disk, saved.document
        if disk is None or document is None or (answer := await self._ask_editor(name)) is None:
            return saved
        size = 0 if answer == document.raw else max(len(answer), len(document.raw))
        content = await offload(size, partial(interpret_buffer, answer, document))
        if content is None:
            return saved
        freshness = await offload(
            size, partial(self.history.judge, saved.real, content.text, document.text, disk.changed_at)
        )
        self.history.record(saved.real, document.text, freshness)
        if freshness == "unsaved" and content.typed_in_garbled_lines:
            freshness = "conflict"
        if freshness == "unsaved":
            document = await offload(size, partial(document.rewritten, content.text))
        return replace(saved, document=document, buffer=Buffer(name, content, freshness))

    async def _ask_editor(self, name: Path) -> str | None:
        assert self.editor is not None
        try:
            with anyio.fail_after(EDITOR_READ_SECONDS):
                return await self.editor.read_text(name)
        except (EditorError, TimeoutError) as error:
            log.info("The editor did not read %s, so the disk is used: %r", name, error)
            return None


def _read(path: Path) -> Snapshot:
    disk = read_file(path, MAX_FILE_BYTES)
    return Snapshot(path, real_path(path), disk, Document.decode(disk.data) if disk else None)
