"""One connection to the SQLite file. Its transactions fail only as StoreError, which says what to do."""

import errno
import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from acp_agent import disk_reserve
from acp_agent.store import schema


class StoreError(Exception):
    pass


class UnknownSession(StoreError):
    def __init__(self, session_id: str) -> None:
        super().__init__(f"There is no session {session_id!r}. It may have been deleted; start a new one.")


class SessionBusy(StoreError):
    def __init__(self) -> None:
        super().__init__("This session is answering a prompt in another window. Wait for it, or cancel it there.")


class BadCursor(StoreError):
    def __init__(self) -> None:
        super().__init__("The cursor is not one that a session list returned. List again without it.")


class DamagedRecord(Exception):
    """A stored value is not what was written. A transaction turns this into a StoreError that names the file."""


BUSY_SECONDS = 15.0
_RETRY_SECONDS = 0.005
_LOCK_WAIT_SECONDS = 0.02  # two processes that lock at the same instant can block each other; a wait lets one win
_RELEASE_WAIT_MILLISECONDS = 200
_MAX_WAL_BYTES = 8 * 2**20
_CACHE_KILOBYTES = 512  # the system caches the file too


def pack(value: object) -> bytes:
    """JSON as bytes, since SQLite's text can hold neither lone surrogates nor, reliably, NULs.

    A plugin's value that is not JSON is stored as its text, so that the message is not lost.
    """
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), skipkeys=True, default=str)
    return text.encode("utf-8", "surrogatepass")


def unpack(body: bytes) -> Any:
    with suppress(ValueError, TypeError):
        return from_json(body)  # twice as fast, but it refuses half a surrogate pair
    try:
        return json.loads(body)
    except (ValueError, TypeError) as error:
        raise DamagedRecord("a record is not JSON") from error


def now() -> int:
    return time.time_ns() // 1000


@contextmanager
def as_store_error(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, DamagedRecord) as error:
        raise StoreError(_explain(error, path)) from error


def _explain(error: Exception, path: Path) -> str:
    code = _result_code(error)
    if code == sqlite3.SQLITE_FULL or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        advice = "What was saved is intact. Free some space and try again."
        return f"The disk that holds {path} is full, so the session cannot be saved. {advice}"
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or isinstance(error, DamagedRecord):
        problem = f"The session store {path} is damaged ({error}). It was left as it is."
        advice = "To start again, close every agent and move it away, with its -wal and -shm files"
        return f"{problem} {advice}; `sqlite3 FILE .recover` may salvage it."
    if code == sqlite3.SQLITE_BUSY:
        return f"Another program keeps the session store {path} locked. Close it and try again."
    advice = "Check that the disk is not full and that you may write there, or set ACP_AGENT_HOME to another folder."
    return f"The session store {path} cannot be used ({error}). {advice}"


def _result_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF  # the low byte is the primary result code


class Database:
    """May be used from any thread, one at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._in_use = threading.Lock()
        with as_store_error(path):
            disk_reserve.release_if_full(path.parent)
            self._connection = _connect(path, BUSY_SECONDS)
            try:
                self._prepare()
            except BaseException:
                self._connection.close()
                raise

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        disk_reserve.release_if_full(self.path.parent)
        # A transaction that began as a reader could not wait for the write lock.
        return self._transaction("BEGIN IMMEDIATE")

    def release_space(self) -> None:
        """Give free pages back to the system. That can wait for another time, so it neither waits long nor fails."""
        with self._in_use, suppress(sqlite3.Error):
            run = self._connection.executescript
            try:
                run(f"PRAGMA busy_timeout = {_RELEASE_WAIT_MILLISECONDS}")
                is_incremental = self._connection.execute("PRAGMA auto_vacuum").fetchone()[0]  # not if from version 1
                run("PRAGMA incremental_vacuum" if is_incremental else "PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
                run("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                run(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000:.0f}")

    def close(self) -> None:
        with self._in_use:
            self._connection.close()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with self._in_use, as_store_error(self.path), self._connection as connection:
            connection.execute(begin)
            self._checked_version()  # a newer agent may have migrated it meanwhile
            yield connection

    def _checked_version(self) -> int:
        """The file's version, unless it is one that this program must not touch."""
        version: int = self._connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(schema.MIGRATIONS):
            problem = f"The session store {self.path} has format {version}, from a newer acp-agent"
            advice = "It was left untouched. Upgrade acp-agent, or set ACP_AGENT_HOME to another folder."
            raise StoreError(f"{problem}; this one knows formats up to {len(schema.MIGRATIONS)}. {advice}")
        return version

    def _prepare(self) -> None:
        version = self._checked_version()
        run = self._connection.execute
        query = "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
        owner, objects = run(query).fetchone()
        if owner != schema.APPLICATION_ID and objects:
            advice = "It was left untouched. Move it away and try again."
            raise StoreError(f"{self.path} is another program's database. {advice}")
        # In WAL mode, NORMAL loses no commit to a killed process, and a commit waits for no fsync.
        run("PRAGMA synchronous = NORMAL")
        if version == 0:  # a file that has tables takes this only in a VACUUM
            run("PRAGMA auto_vacuum = INCREMENTAL")
        self._switch_to_wal()
        run(f"PRAGMA journal_size_limit = {_MAX_WAL_BYTES}")
        run(f"PRAGMA cache_size = -{_CACHE_KILOBYTES}")
        if version < len(schema.MIGRATIONS):
            with self.writing():  # so that it happens once, and wholly or not at all
                for statement in chain(*schema.MIGRATIONS[self._checked_version() :]):
                    run(statement)
                run(f"PRAGMA user_version = {len(schema.MIGRATIONS)}")
        run("PRAGMA foreign_keys = ON")  # after migrating: dropping a table would cascade

    def _switch_to_wal(self) -> None:
        """SQLite does not wait for the lock for this statement, so processes that start together must retry."""
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL").fetchone()
                return
            except sqlite3.OperationalError as error:
                if _result_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_SECONDS)


def _connect(path: Path, timeout: float) -> sqlite3.Connection:
    """Creates the file privately. SQLite gives its side files the same mode."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Never open a file that exists: closing it would drop every POSIX lock that this process holds on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    return sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)


def session_lock(path: Path) -> AbstractContextManager[object]:
    """An exclusive transaction on an empty SQLite file. Raises SessionBusy if it is held.

    That works on every platform and within one process, no child inherits it, and it ends when the process dies.
    """
    with as_store_error(path):
        connection = _connect(path, _LOCK_WAIT_SECONDS)
        try:
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            connection.close()
            raise (SessionBusy() if _result_code(error) == sqlite3.SQLITE_BUSY else error) from None
    return closing(connection)
