"""Store errors. Each message says what happened and what to do."""

import errno
import sqlite3
from pathlib import Path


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
    """A stored value is not what was written. `store_error` turns this into a StoreError that names the file."""


def store_error(error: sqlite3.Error | OSError | DamagedRecord, path: Path) -> StoreError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the low byte is the primary result code
    if code == sqlite3.SQLITE_FULL or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return StoreError(
            f"The disk that holds {path} is full, so the session cannot be saved. "
            "What was saved is intact. Free some space and try again."
        )
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or isinstance(error, DamagedRecord):
        return StoreError(
            f"The session store {path} is damaged ({error}). It was left as it is. To start again, close every "
            "agent and move it away, with its -wal and -shm files; `sqlite3 FILE .recover` may salvage it."
        )
    if code == sqlite3.SQLITE_BUSY:
        return StoreError(f"Another program keeps the session store {path} locked. Close it and try again.")
    return StoreError(
        f"The session store {path} cannot be used ({error}). Check that the disk is not full and that you may "
        "write there, or set ACP_AGENT_HOME to another folder."
    )
