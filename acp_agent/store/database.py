"""One connection to the SQLite file, and transactions on it that fail only as StoreError."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from acp_agent.store import schema
from acp_agent.store.errors import Unreadable, explain

BUSY_SECONDS = 15.0
_RETRY_SECONDS = 0.005
_WAL_BYTES_KEPT = 8 * 2**20
_CACHE_KILOBYTES = 512  # the system caches the file too


def pack(value: object) -> bytes:
    """JSON as bytes, since SQLite's text can hold neither lone surrogates nor, reliably, NULs.

    What a plugin put in that is not JSON is kept as its text: the message around it matters more.
    """
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), skipkeys=True, default=str)
    return text.encode("utf-8", "surrogatepass")


def unpack(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, TypeError) as error:
        raise Unreadable("a record is not JSON") from error


def now() -> int:
    return time.time_ns() // 1000


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, Unreadable) as error:
        raise explain(error, path) from error


class Database:
    """May be used from any thread, one at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._in_use = threading.Lock()
        with explained(path):
            create_privately(path)
            self._connection = sqlite3.connect(path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            try:
                self._prepare()
            except BaseException:
                self._connection.close()
                raise

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        # A transaction that began as a reader could not wait for the write lock.
        return self._transaction("BEGIN IMMEDIATE")

    def close(self) -> None:
        with self._in_use:
            self._connection.close()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with self._in_use, explained(self.path), self._connection as connection:
            connection.execute(begin)
            schema.checked_version(connection, self.path)  # a newer agent may have migrated it meanwhile
            yield connection

    def _prepare(self) -> None:
        version = schema.checked_version(self._connection, self.path)
        schema.check_owner(self._connection, self.path)
        # In WAL mode, NORMAL loses no commit to a killed process, and a commit waits for no fsync.
        self._connection.execute("PRAGMA synchronous = NORMAL")
        self._switch_to_wal()
        self._connection.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT}")
        self._connection.execute(f"PRAGMA cache_size = -{_CACHE_KILOBYTES}")
        if version < len(schema.MIGRATIONS):
            with self.writing() as connection:
                schema.migrate(connection, self.path)
        self._connection.execute("PRAGMA foreign_keys = ON")  # after migrating: dropping a table would cascade

    def _switch_to_wal(self) -> None:
        """SQLite does not wait out a rival for this one statement, so processes that start together must retry."""
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL").fetchone()
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_SECONDS)


def create_privately(path: Path) -> None:
    """SQLite gives its side files the mode of this one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Never open a file that exists: closing it would drop every POSIX lock that this process holds on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
