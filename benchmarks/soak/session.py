"""Where one session is open, and its moves between processes."""

import json
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.soak.connection import Connection, Listener
from benchmarks.soak.findings import Findings
from benchmarks.soak.scripts import ASKED
from benchmarks.soak.terminals import Json
from benchmarks.soak.transcript import Transcript
from benchmarks.soak.window import Window
from fakes.editor import text

PATIENCE_SECONDS = 90


class EditorSession:
    """Any method may raise EOFError, since another session may kill the process."""

    def __init__(self, window: Window, project: Path, listener: Listener, transcript: Transcript, findings: Findings):
        self.window = window
        self.connection = window.connection()
        self._place = {"cwd": str(project), "mcpServers": []}
        self._listener = listener
        self._transcript = transcript
        self._findings = findings
        self._chosen: dict[str, str] = {}
        self.id = self.connection.ask("session/new", **self._place)["sessionId"]
        self.connection.listeners[self.id] = listener

    def open(self, *, reload: bool = False) -> None:
        """A process that still has the session open is left to notice what others have added."""
        if (connection := self.window.connection()) is not self.connection:
            self.outlasts_its_writes()  # or the process that it leaves might still hold its lock
            self.connection, self._chosen = connection, {}
        if reload or self.id not in connection.listeners:
            self._transcript.begin()
            try:
                self.open_in(connection, "session/load")
                unsent = json.dumps([each["prompt"] for each in self.ask("_acp-agent/chat/outline")["unsent"]])
            except EOFError:
                self._transcript.take_view()
                raise
            marks = [mark[0] for mark in ASKED.finditer(unsent)]
            self._transcript.end_replay(marks, shows_unsent="chat" not in self.window.own_methods)
            self._findings.count("reloads")
            self._chosen = {}

    def rewindable(self) -> list[str]:
        """The ids of the prompts that the store holds for /rewind, the oldest first."""
        return self.ask("_acp-agent/chat/outline")["prompts"]

    def outlasts_its_writes(self) -> bool:
        """Wait for the store, which an answer does only briefly. False if the process is killed first."""
        with suppress(EOFError):
            if self.id in self.connection.listeners:  # closing it has waited too
                self.rewindable()
            return not self.connection.is_ending
        return False

    def open_in(self, connection: Connection, method: str) -> None:
        connection.listeners[self.id] = self._listener
        self.begin(method, connection, **self._place).result(PATIENCE_SECONDS)

    def choose(self, **options: str) -> None:
        for option, value in options.items():
            if self._chosen.get(option) != value:
                self.ask("session/set_config_option", configId=option, value=value)
                self._chosen[option] = value

    def begin(self, method: str, connection: Connection | None = None, **params: Any) -> Future[Json]:
        return (connection or self.connection).begin(method, sessionId=self.id, **params)

    def ask(self, method: str, **params: Any) -> Json:
        return self.begin(method, **params).result(PATIENCE_SECONDS)

    def prompt(self, words: str, connection: Connection | None = None, *, message_id: str = "") -> Future[Json]:
        named = {"_meta": {"acp-agent": {"messageId": message_id}}} if message_id else {}
        return self.begin("session/prompt", connection, prompt=[text(words)], **named)

    def cancel(self, connection: Connection | None = None) -> None:
        (connection or self.connection).send(method="session/cancel", params={"sessionId": self.id})

    def close(self, windows: Sequence[Window]) -> None:
        for connection in (window.current for window in windows):
            if connection and self.id in connection.listeners:
                with suppress(EOFError):
                    self.begin("session/close", connection).result(PATIENCE_SECONDS)
                del connection.listeners[self.id]
