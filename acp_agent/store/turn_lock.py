"""One turn at a time in a session, across processes.

The lock is an exclusive transaction on an empty SQLite file. That works alike on every platform and between two
connections of one process, no child inherits it, and the system releases it when the process dies.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from acp_agent.store.database import create_privately, explained
from acp_agent.store.errors import SessionBusy

# Two takers at the same instant can each stand in the other's way; a short wait lets one through.
_TIE_SECONDS = 0.02


@contextmanager
def turn_lock(path: Path) -> Iterator[None]:
    with explained(path):
        create_privately(path)
        connection = sqlite3.connect(path, _TIE_SECONDS, isolation_level=None, check_same_thread=False)
    with closing(connection):
        with explained(path):
            _take(connection)
        yield


def _take(connection: sqlite3.Connection) -> None:
    try:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
            raise SessionBusy from None
        raise
