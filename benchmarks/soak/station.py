"""An editor window: it keeps one agent process alive, and starts another when that dies."""

import threading
from collections.abc import Callable

from benchmarks.soak.link import Link
from benchmarks.soak.terminals import Json
from fakes.editor import FILES

_EDITORS: list[tuple[str, Json]] = [
    ("zed", {**FILES, "terminal": True, "session": {"notices": {}, "compaction": {}}}),
    ("soak", {}),
    ("vscode-acp-client", {**FILES, "terminal": True}),
    ("CodeCompanion.nvim", FILES),
]


class Station:
    def __init__(self, number: int, start: Callable[[], Link]) -> None:
        self.is_lasting = number % 2 == 0  # never killed, so that a leak has time to show
        self.current: Link | None = None
        self._name, self._capabilities = _EDITORS[number % len(_EDITORS)]
        self._start = start
        self._starting = threading.Lock()

    def link(self) -> Link:
        with self._starting:
            if self.current is None or self.current.ended.is_set():
                self.close()
                self.current = self._start()
                self.current.introduce(self._name, self._capabilities)
            return self.current

    def close(self) -> None:
        if self.current:
            self.current.close()
