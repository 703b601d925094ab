"""An editor window: it keeps one agent process alive, and starts another when that dies."""

import threading
from collections.abc import Callable

from benchmarks.soak.connection import Connection
from benchmarks.soak.terminals import Json
from fakes.editor import FILES

_FORMS: Json = {"elicitation": {"form": {}}}
_EDITORS: list[tuple[str, Json]] = [
    ("zed", {**FILES, "terminal": True, "session": {"notices": {}, "compaction": {}}, **_FORMS}),
    ("soak", {}),
    ("vscode-acp-client", {**FILES, "terminal": True}),
    ("CodeCompanion.nvim", FILES),
]
_OWN_METHODS = [("review", "chat"), (), ("review", "chat", "editor"), ("editor",)]  # of each editor


class Window:
    def __init__(self, number: int, start: Callable[[], Connection]) -> None:
        self.is_long_lived = number % 2 == 0  # never killed, so that a leak has time to show
        self.current: Connection | None = None
        self.name, self._capabilities = _EDITORS[number % len(_EDITORS)]
        self.has_forms = "elicitation" in self._capabilities
        self.own_methods = _OWN_METHODS[number % len(_EDITORS)]
        self._start = start
        self._starting = threading.Lock()

    def connection(self) -> Connection:
        with self._starting:
            if self.current is None or self.current.ended.is_set():
                self.close()
                self.current = self._start()
                meta = {"acp-agent": dict.fromkeys(self.own_methods, True)}
                self.current.introduce(self.name, self._capabilities, _meta=meta)
            return self.current

    def close(self) -> None:
        if self.current:
            self.current.close()
