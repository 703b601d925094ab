"""Where one session is open, and its moves between processes."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.soak.findings import Findings
from benchmarks.soak.link import Link, Listener
from benchmarks.soak.station import Station
from benchmarks.soak.terminals import Json
from benchmarks.soak.witness import Witness
from fakes.editor import text

PATIENCE_SECONDS = 90


class Seat:
    """Any method may raise EOFError, since another session may kill the process."""

    def __init__(self, station: Station, project: Path, listener: Listener, witness: Witness, findings: Findings):
        self.station = station
        self.link = station.link()
        self._place = {"cwd": str(project), "mcpServers": []}
        self._listener = listener
        self._witness = witness
        self._findings = findings
        self._chosen: dict[str, str] = {}
        self.id = self.link.ask("session/new", **self._place)["sessionId"]
        self.link.listeners[self.id] = listener

    def sit(self, *, reload: bool = False) -> None:
        """A process that still has the session open is left to notice what others have added."""
        if (link := self.station.link()) is not self.link:
            self.link, self._chosen = link, {}
        if reload or self.id not in link.listeners:
            self._witness.begin()
            try:
                self.open_in(link, "session/load")
            except EOFError:
                self._witness.forget_replay()
                raise
            self._witness.end_replay()
            self._findings.count("reloads")
            self._chosen = {}

    def open_in(self, link: Link, method: str) -> None:
        link.listeners[self.id] = self._listener
        self.begin(method, link, **self._place).result(PATIENCE_SECONDS)

    def choose(self, **options: str) -> None:
        for option, value in options.items():
            if self._chosen.get(option) != value:
                self.begin("session/set_config_option", configId=option, value=value).result(PATIENCE_SECONDS)
                self._chosen[option] = value

    def begin(self, method: str, link: Link | None = None, **params: Any) -> Future[Json]:
        return (link or self.link).begin(method, sessionId=self.id, **params)

    def prompt(self, words: str, link: Link | None = None) -> Future[Json]:
        return self.begin("session/prompt", link, prompt=[text(words)])

    def cancel(self, link: Link | None = None) -> None:
        (link or self.link).send(method="session/cancel", params={"sessionId": self.id})

    def close(self, stations: Sequence[Station]) -> None:
        for link in (station.current for station in stations):
            if link and self.id in link.listeners:
                with suppress(EOFError):
                    self.begin("session/close", link).result(PATIENCE_SECONDS)
                del link.listeners[self.id]
