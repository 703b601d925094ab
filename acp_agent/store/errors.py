"""Store errors. Each message says what happened and what to do."""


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
