"""A file as the user sees it. The disk says whether it exists and in what form; the editor adds unsaved text."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio

from acp_agent.workspace.files.disk import DiskFile, read_file
from acp_agent.workspace.files.editor import EditorError, EditorFiles
from acp_agent.workspace.files.editor_text import Reading, interpret
from acp_agent.workspace.files.errors import explaining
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
_QUICK_CHARACTERS = 20_000


@dataclass(frozen=True, slots=True)
class Buffer:
    name: Path  # as the editor knows the file
    reading: Reading
    freshness: Freshness


@dataclass(frozen=True, slots=True)
class Snapshot:
    path: Path
    real: Path
    disk: DiskFile | None  # None: there is no such file
    document: Document | None = None  # None also for a binary file
    buffer: Buffer | None = None  # None: the editor was not asked, or could not say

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


async def compute(size: int, work: Callable[[], T]) -> T:
    """Run pure work on a text of this size, off the event loop unless a thread would cost more than the work."""
    return work() if size < _QUICK_CHARACTERS else await anyio.to_thread.run_sync(work, abandon_on_cancel=True)


class FileReader:
    def __init__(self, roots: Roots, editor: EditorFiles | None) -> None:
        self.roots = roots
        self.editor = editor
        self.history = BufferHistory()
        self._waited_for: dict[Path, int] = {}  # the buffer text, hashed, that did not catch up

    async def on_disk(self, path: Path) -> Snapshot:
        with explaining("read", self.roots.display(path)):
            return await anyio.to_thread.run_sync(_read, path, abandon_on_cancel=True)

    async def look(self, path: Path) -> Snapshot:
        """As things stand. Unless the buffer is known to be ahead, the text is the disk's."""
        saved = await self.on_disk(path)
        seen = saved
        for name in self.editor_names(saved) if self.editor and self.editor.can_read else ():
            seen = await self._with_buffer(saved, name)
            if seen.freshness != "clean":
                break
        return seen

    async def load(self, path: Path, *, to_write: bool = False) -> Snapshot:
        """Like `look`, but where it matters, first gives the editor time to notice a recent change on the disk."""
        seen = await self.look(path)
        deadline = anyio.current_time() + RELOAD_SECONDS
        while self._is_worth_waiting(seen, to_write) and anyio.current_time() < deadline:
            await anyio.sleep(POLL_SECONDS)
            seen = await self.look(path)
        if seen.buffer and self._is_doubtful(seen, to_write):
            self._waited_for[seen.real] = hash(seen.buffer.reading.text)
        return seen

    def editor_names(self, saved: Snapshot) -> list[Path]:
        """The names under which the editor may hold the file; for a link, its target's comes last."""
        if not self.roots.contains(saved.real) or (saved.disk and len(saved.disk.data) > MAX_EDITOR_BYTES):
            return []
        if self.editor and self.editor.habits.plain_only and saved.document and not saved.document.is_utf8:
            return []  # its answer would not even be valid UTF-8
        if not saved.path.is_symlink():
            return [saved.path]
        return [saved.path, self.roots.resolve(self.roots.display(saved.real))]

    def _is_doubtful(self, seen: Snapshot, to_write: bool) -> bool:
        if seen.freshness == "unsaved":  # or a text that one command wrote and the next took back
            return seen.disk is not None and self.history.during_command(seen.disk.changed_at)
        return seen.freshness == "conflict" or (seen.freshness == "stale" and to_write)

    def _is_worth_waiting(self, seen: Snapshot, to_write: bool) -> bool:
        if not (seen.disk and seen.buffer and self._is_doubtful(seen, to_write)):
            return False
        is_recent = time.time() - seen.disk.changed_at < RELOAD_SECONDS
        return is_recent and self._waited_for.get(seen.real) != hash(seen.buffer.reading.text)

    async def _with_buffer(self, saved: Snapshot, name: Path) -> Snapshot:
        disk, document = saved.disk, saved.document
        if disk is None or document is None or (answer := await self._ask_editor(name)) is None:
            return saved
        size = 0 if answer == document.raw else max(len(answer), len(document.raw))
        reading = await compute(size, partial(interpret, answer, document))
        if reading is None:
            return saved
        freshness = await compute(
            size, partial(self.history.judge, saved.real, reading.text, document.text, disk.changed_at)
        )
        self.history.record(saved.real, document.text, freshness)
        if freshness == "unsaved" and reading.damaged:
            freshness = "conflict"
        if freshness == "unsaved":
            document = await compute(size, partial(document.rewritten, reading.text))
        return replace(saved, document=document, buffer=Buffer(name, reading, freshness))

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
