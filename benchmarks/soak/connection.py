"""The editor's end of one agent process. It checks each message as it comes, and keeps none."""

import json
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Protocol

from benchmarks.soak.findings import Check, Findings
from benchmarks.soak.schema import Schema
from benchmarks.soak.terminals import Json, Terminals
from fakes.editor import Editor, Refused

# These are done before the next message is read, so that none happens after a cancel's answer or the agent's death.
_IN_ORDER = ("terminal/create", "fs/write_text_file")


class Listener(Protocol):
    def on_update(self, update: Json) -> None: ...

    def decide(self, connection: "Connection", request: Json) -> object: ...


class Connection(Editor):
    def __init__(self, command: Sequence[str], environ: Mapping[str, str], schema: Schema, findings: Findings) -> None:
        self.listeners: dict[str, Listener] = {}  # by the id of each session that is open here
        self.terminals = Terminals(environ)
        self.ended = threading.Event()
        self.is_ending = False
        self._schema = schema
        self._findings = findings
        self._open: dict[int, tuple[str, Future[Json]]] = {}
        self._asking = threading.Lock()
        self._deaf_until = 0.0
        super().__init__(Path(), environ, command)
        self.answers |= self.terminals.answers()
        for method in ("unsaved", "diagnostics"):
            self.answers[f"_acp-agent/editor/{method}"] = lambda _: {"files": []}
        self.answers["elicitation/create"] = lambda _: {"action": "accept", "content": {"text": "Make it shorter."}}

    def begin(self, method: str, **params: Any) -> Future[Json]:
        """The future fails with EOFError if the process dies first."""
        future: Future[Json] = Future()
        with self._asking:
            future.id = next(self._numbers)
            self._open[future.id] = method, future
        self.send(id=future.id, method=method, params=params)
        if self.ended.is_set():
            self._abandon_requests()
        return future

    def stop_reading(self, seconds: float) -> None:
        self._deaf_until = time.monotonic() + seconds

    def kill(self) -> None:
        self.is_ending = True
        self.process.kill()

    def close(self) -> None:
        self.is_ending = True
        super().close()

    def _decide(self, params: Json) -> object:
        return self.listeners[params["sessionId"]].decide(self, params)

    def _listen(self) -> None:
        for line in self.process.stdout:
            if (wait := self._deaf_until - time.monotonic()) > 0:
                time.sleep(wait)
            try:
                self._take(line, json.loads(line))
            except Exception as error:
                if line.endswith(b"\n") or not self.is_ending:  # a kill may cut the last line
                    self._findings.fail(Check.SCHEMA, f"unreadable ({error!r}): {line!r}")
        status = self.process.wait()  # only now are its locks free
        if not self.is_ending:
            self._findings.fail(Check.CRASHES, f"process {self.process.pid} ended with status {status}")
        self.terminals.close()
        self.ended.set()
        self._abandon_requests()

    def _take(self, line: bytes, message: Json) -> None:
        self._findings.count("messages")
        method, future = ("", None) if "method" in message else self._open.pop(message["id"], ("", None))
        if problem := self._schema.problem(line, message, method):
            self._findings.fail(Check.SCHEMA, problem)
        if future and "error" in message:
            future.set_exception(Refused(message["error"]))
        elif future:
            future.set_result(message["result"])
        elif "method" not in message:
            self._findings.fail(Check.ANSWERS, f"a second or unasked answer: {message}")
        elif message["method"] in _IN_ORDER:
            self._answer(message)
        elif "id" in message:
            threading.Thread(target=self._answer, args=(message,), daemon=True).start()
        elif message["method"] == "session/update" and (listener := self.listeners.get(message["params"]["sessionId"])):
            listener.on_update(message["params"]["update"])

    def _abandon_requests(self) -> None:
        with self._asking:
            abandoned, self._open = self._open, {}
        for _, future in abandoned.values():
            future.set_exception(EOFError("the agent ended"))
