"""Stores and holds the texts of file changes in proportion to what changed.

A change has a file's whole text twice. A large text is cut into chunks at places that depend only on the content
nearby, so an edit gives one or two new chunks and all the others repeat. Each chunk is stored once for a session, and
held in memory once. In a message's JSON, such a text is a list of ranges of chunk keys.
"""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from sqlite3 import Connection
from typing import Any

from acp_agent.loop.proposals import FileChange, Side, chunks_of, hold_as_chunks
from acp_agent.store.errors import DamagedRecord

_MIN_CHUNK = 1024  # characters; a shorter text stays in its message
_MAX_CHUNK = 16 * 1024
_PARTS_PER_CHUNK = 64  # on average


@dataclass(slots=True)
class SessionRows:
    """One session's part of the database, for the length of a transaction."""

    db: Connection
    key: int
    held: dict[str, str]  # the one copy in memory of each chunk; it outlives the transaction
    _keys: dict[str, int] = field(default_factory=dict)
    _chunks: dict[int, str] = field(default_factory=dict)

    def text_json(self, change: FileChange, side: Side) -> object:
        """Also makes the change hold that text as shared chunks."""
        if (chunks := chunks_of(change, side)) is None:
            text: str | None = getattr(change, side)
            if text is None or len(text) < 2 * _MIN_CHUNK:
                return text
            chunks = self._share(change, side, text)
        ranges: list[list[int]] = []
        for key in map(self._key_of, chunks):
            if ranges and ranges[-1][1] == key - 1:
                ranges[-1][1] = key
            else:
                ranges.append([key, key])
        return ranges

    def change(self, path: str, old: Any, new: Any) -> FileChange:
        change = FileChange(path, None if isinstance(old, list) else old, None if isinstance(new, list) else new)
        sides: tuple[tuple[Side, Any], ...] = ("old", old), ("new", new)
        for side, stored in sides:
            if isinstance(stored, list):
                keys = (key for first, last in stored for key in range(first, last + 1))
                hold_as_chunks(change, side, tuple(map(self._chunk_at, keys)))
            elif stored and len(stored) >= 2 * _MIN_CHUNK:  # from format 1
                self._share(change, side, stored)
        return change

    def _share(self, change: FileChange, side: Side, text: str) -> tuple[str, ...]:
        chunks = tuple(self.held.setdefault(chunk, chunk) for chunk in _cut(text))
        hold_as_chunks(change, side, chunks)
        return chunks

    def _key_of(self, chunk: str) -> int:
        if chunk not in self._keys:
            body = chunk.encode("utf-8", "surrogatepass")
            identity = self.key, blake2b(body, digest_size=16).digest()
            row = self.db.execute("SELECT key FROM chunks WHERE session = ? AND digest = ?", identity).fetchone()
            insert = "INSERT INTO chunks (session, digest, body) VALUES (?, ?, ?)"
            self._keys[chunk] = row[0] if row else self.db.execute(insert, (*identity, body)).lastrowid or 0
        return self._keys[chunk]

    def _chunk_at(self, key: int) -> str:
        if key not in self._chunks:
            row = self.db.execute("SELECT body FROM chunks WHERE key = ? AND session = ?", (key, self.key)).fetchone()
            if not row or not isinstance(row[0], bytes):
                raise DamagedRecord("a part of a file's text is missing")
            chunk = row[0].decode("utf-8", "surrogatepass")
            self._chunks[key] = self.held.setdefault(chunk, chunk)
        return self._chunks[key]


def _cut(text: str) -> Iterator[str]:
    start = end = 0
    for part in _parts(text):
        end += len(part)
        if end - start >= _MIN_CHUNK:
            is_boundary = zlib.crc32(part.encode("utf-8", "surrogatepass")) % _PARTS_PER_CHUNK == 0
            if is_boundary or end - start >= _MAX_CHUNK:
                yield text[start:end]
                start = end
    if start < end:
        yield text[start:]


def _parts(text: str) -> Iterator[str]:
    """Lines, and the words of a very long line such as minified code."""
    for line in text.splitlines(keepends=True):
        if len(line) <= _MAX_CHUNK:
            yield line
        else:
            yield from re.split(r"(?<=[ ,;>/])", line)
