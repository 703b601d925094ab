"""The checkpoint folder, and the one form in which it holds contents. Everything here blocks.

    contents/ab/cdef…        a file's bytes through gzip, named by their SHA-256
    sessions/ID/N.jsonl      the journal of one prompt
    sessions/ID/ID.snapshot  the session's folders, as they were last seen
    sessions/ID/borrowed/    hard links to the objects of the user's repositories
    sessions/ID/claimed      touched before those two are used; `lock` beside it keeps pruning out meanwhile
    kept/ID.jsonl            what one undo set aside; it belongs to no session, so nothing ends it before its time
    projects/ID/             what belongs to a project, and outlasts its sessions

A content stays for as long as one of these files names its id.
"""

import hashlib
import json
import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any

from acp_agent.changes.record import CheckpointError, KeptFile, Version
from acp_agent.shortening import short_hash
from acp_agent.workspace.files.disk import write_atomically

BLOCK_BYTES = 4096  # what the smallest file costs
# A larger file is copied in pieces, and not compressed, since that would keep a command waiting.
_PIECE_BYTES = 4 * 2**20
_LOCK_SECONDS = 30.0
_GZIP = 31  # as zlib names that format
_to_json = json.JSONEncoder(default=os.fspath, check_circular=False, separators=(",", ":")).encode


class ContentStore:
    def __init__(self, data_dir: Path, roots: Sequence[Path] = ()) -> None:
        """`roots` are the session's real folders, with its cwd first."""
        self.data_dir = data_dir.absolute()
        self.folder = self.data_dir / "checkpoints"
        self.contents = self.folder / "contents"
        self.sessions = self.folder / "sessions"
        self.kept = self.folder / "kept"
        self.projects = self.folder / "projects"
        self.bytes_added = 0  # by this object, since the last pruning
        self._roots = roots

    def session_folder(self, session_id: str) -> Path:
        return self.sessions / short_hash(session_id)

    def make_folder(self, folder: Path) -> None:
        """Only the user may read what is in it."""
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)

    def put(self, data: bytes) -> str:
        if self.has(blob := blob_id(data)):
            return blob
        if len(data) <= 4 * BLOCK_BYTES:  # one short write leaves a file whole or empty, so it needs no draft
            level = 0 if len(data) < BLOCK_BYTES - 64 else 1  # it takes a whole block anyway
            packer = zlib.compressobj(level, wbits=_GZIP, memLevel=5 if level else 1)
            if len(packed := packer.compress(data) + packer.flush()) <= BLOCK_BYTES:
                with suppress(OSError), FileIO(self.path_of(blob), "x") as file:
                    self.bytes_added += file.write(packed)
                    return blob
        return self._add([data], level=1)

    def put_file(self, file: FileIO, size: int) -> str:
        if size < _PIECE_BYTES:
            return self.put(file.read())
        if self.has(blob := hashlib.file_digest(file, "sha256").hexdigest()):
            return blob
        file.seek(0)
        return self._add(iter(partial(file.read, _PIECE_BYTES), b""), level=0)

    def get(self, blob: str) -> bytes:
        with suppress(OSError, zlib.error), FileIO(self.path_of(blob)) as file:
            if blob_id(data := zlib.decompress(file.read(), _GZIP)) == blob:
                return data
        raise CheckpointError("its saved copy is missing or damaged")

    def size(self, blob: str) -> int:
        """Of the content, without reading it: gzip ends with that number. 0 if it is missing."""
        with suppress(OSError), FileIO(self.path_of(blob)) as file:
            stored = file.seek(-4, os.SEEK_END)
            return stored if stored >= 2**32 else int.from_bytes(file.read(), "little")
        return 0

    def path_of(self, blob: str) -> str:
        """A string, since an undo may read thousands of contents and pathlib would take most of its time."""
        return f"{self.contents}/{blob[:2]}/{blob[2:]}"

    def keep(self, files: Iterable[tuple[Path, Version | None, str]]) -> None:
        """Set these versions aside for `/restore`, each with the reason. Of one file's, give the oldest first."""
        if lines := [(real, version, why) for real, version, why in files if version and version.blob]:
            self.make_folder(self.kept)
            about = {"cwd": self._roots[:1], "time": time.time()}
            append_lines(self.kept / f"{time.time_ns()}-{os.urandom(4).hex()}.jsonl", [about, *lines])

    def kept_files(self) -> list[KeptFile]:
        """The newest first: all in the session's folders, and the others that a session in the same cwd set aside."""
        found: dict[tuple[str, str], KeptFile] = {}
        for file in sorted(self.kept.glob("*.jsonl"), reverse=True):
            with suppress(FileNotFoundError, ValueError):
                about, *lines = read_lines(file)
                for name, version, why in reversed(lines):
                    if about["cwd"] == [str(self._roots[0])] or any(map(Path(name).is_relative_to, self._roots)):
                        kept = KeptFile(Path(name), Version(*version), why, about["time"])
                        found.setdefault((name, kept.version.blob), kept)
        return list(found.values())

    def has(self, blob: str) -> bool:
        with suppress(OSError):
            os.utime(path := self.path_of(blob))  # pruning skips recent files
            return os.stat(path).st_size > 0  # a kill or a power cut can leave an empty one
        return False

    def _add(self, pieces: Iterable[bytes], level: int) -> str:
        """The id comes from what is written, since a file may change while it is read."""
        digest, packer = hashlib.sha256(), zlib.compressobj(level, wbits=_GZIP)
        draft = self._place_for(f"00-{os.urandom(8).hex()}")
        try:
            with open(draft, "xb") as file:
                for piece in pieces:
                    digest.update(piece)
                    self.bytes_added += file.write(packer.compress(piece))
                self.bytes_added += file.write(packer.flush())
            os.replace(draft, self._place_for(digest.hexdigest()))
        except BaseException:
            Path(draft).unlink(missing_ok=True)
            raise
        return digest.hexdigest()

    def _place_for(self, blob: str) -> str:
        if not os.access(folder := f"{self.contents}/{blob[:2]}", os.F_OK):
            self.make_folder(Path(folder))
        return self.path_of(blob)


@contextmanager
def locked(file: Path) -> Iterator[None]:
    """Against other threads and processes. SQLite's lock works on every system."""
    try:
        with closing(sqlite3.connect(file, _LOCK_SECONDS)) as lock:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN IMMEDIATE")
            yield
    except sqlite3.Error as error:
        raise CheckpointError(f"{file} cannot be locked: {error}") from error


def blob_id(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def append_lines(file: Path, values: Iterable[object]) -> None:
    with file.open("ab") as stream:
        stream.write(_lines(values))


def replace_lines(file: Path, values: Iterable[object]) -> None:
    """Readers in other processes see all of the old or all of the new."""
    write_atomically(file, _lines(values), sync=False)


def _lines(values: Iterable[object]) -> bytes:
    # The line break comes first, so a line that a crash cut short cannot spoil the next.
    return "".join(f"\n{_to_json(value)}" for value in values).encode()


def read_lines(file: Path) -> Iterator[Any]:
    with file.open(encoding="utf-8", errors="replace") as stream:
        for line in stream:
            with suppress(ValueError):
                yield json.loads(line)
