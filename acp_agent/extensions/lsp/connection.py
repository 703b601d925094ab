"""The protocol with one running server: its requests, the documents that it has open, and its diagnostics.

Messages stay plain dicts: pygls' typed client drops those that lsprotocol cannot parse, and real servers send them.
"""

import itertools
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any

import anyio
from lsprotocol.types import LSPErrorCodes, ResponseError, ResponseErrorMessage
from pygls import protocol
from pygls.client import JsonRPCClient
from pygls.exceptions import JsonRpcException
from pygls.io_ import run_async

from acp_agent.extensions.lsp.activity import ServerActivity
from acp_agent.extensions.lsp.catalogue import ServerSpec
from acp_agent.extensions.lsp.diagnostics import Diagnostic, ServerError, parse_diagnostics
from acp_agent.extensions.lsp.disk_changes import Stamps, file_events, path_of, scan
from acp_agent.extensions.server_process import Changes, ServerProcess
from acp_agent.loop.messages import Json
from acp_agent.shortening import shorten
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.roots import Roots, real_path

PUBLISH_SECONDS = 10
STILL_CLEAN_SECONDS = 1  # a server that gives no versions may publish nothing when a clean file stays clean
# A server may publish syntax errors first and type errors a moment later, especially for a file just opened.
SETTLE_SECONDS = 0.1
FIRST_SETTLE_SECONDS = 0.4
RETRY_SECONDS = 0.1
SHUTDOWN_SECONDS = 1
MAX_BAD_MESSAGES = 20
MAX_REFRESHES = 10  # after one change
MAX_COMPLAINT_CHARACTERS = 300
STOPPED = "was stopped"

_RETRY_CODES = (LSPErrorCodes.ContentModified, LSPErrorCodes.ServerCancelled)
_CONVERTER = protocol.default_converter()  # type: ignore[no-untyped-call]  # slow, and this is imported in a thread
_SILENT = logging.Logger(__name__, logging.CRITICAL)  # pygls would log a traceback for each bad message
_CHANGE_CAPABILITIES: Json = {"didChangeWatchedFiles": {}, "diagnostics": {"refreshSupport": True}}
_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-16"]},
    "workspace": {"workspaceFolders": True, "configuration": True, "symbol": {}, **_CHANGE_CAPABILITIES},
    "window": {"workDoneProgress": True},
    "experimental": {"serverStatusNotification": True},
    "textDocument": {
        "synchronization": {"didSave": True},
        "publishDiagnostics": {"versionSupport": True},
        "diagnostic": {},
        "definition": {"linkSupport": True},
        "references": {},
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
    },
}
_ACKNOWLEDGED = ("client/unregisterCapability", "window/showMessageRequest", "window/workDoneProgress/create")


class _PlainProtocol(protocol.JsonRPCProtocol):
    def structure_message(self, data: dict[str, Any]) -> Any:
        if "jsonrpc" not in data:
            return data  # an object inside a message
        version, method, params = data["jsonrpc"], data.get("method"), data.get("params")
        if method is not None and "id" in data:
            return protocol.JsonRPCRequestMessage(data["id"], method, version, params)
        if method is not None:
            return protocol.JsonRPCNotification(method, version, params)
        if error := data.get("error"):
            return ResponseErrorMessage(data["id"], ResponseError(error["code"], str(error.get("message"))))
        return protocol.JsonRPCResponseMessage(data["id"], version, data.get("result"))

    def handle_message(self, message: Any) -> None:
        # Logs and progress come by the thousand, and pygls would warn of each.
        if not isinstance(message, protocol.JsonRPCNotification) or message.method in self.fm.features:
            super().handle_message(message)


@dataclass(slots=True)
class OpenDocument:
    """One version of a file."""

    text: str
    version: int
    diagnostics: list[Diagnostic] | None = None  # the latest received, which may be for an earlier version
    is_answered: bool = False  # they are for this one
    is_awaited: bool = False  # nobody waits for them a second time
    settles_at: float = 0
    by_delivery: dict[str, list[Diagnostic]] = field(default_factory=dict)  # a server may both push and be asked

    def receive(self, delivery: str, diagnostics: list[Diagnostic]) -> None:
        self.by_delivery[delivery] = diagnostics
        self.diagnostics, self.is_answered = sorted(set().union(*self.by_delivery.values())), True


class LspConnection(ServerProcess):
    def __init__(self, spec: ServerSpec, roots: Roots, request_seconds: float) -> None:
        super().__init__()
        self.spec = spec
        self.changes = Changes()  # announced for each message, and when the server is gone
        self.lifetime = anyio.CancelScope()  # cancelled when the server is gone, or should go
        self.deadline = inf  # until when the current caller waits for loading and building
        self.activity = ServerActivity(builds=spec.builds and spec.may_write)
        self.documents: dict[Path, OpenDocument] = {}  # the least recently used first
        self.is_ready = False
        # A new server answers from the files that it has found so far, but gives diagnostics only after that.
        self.has_diagnosed = False
        self._roots = roots
        self._seconds = request_seconds
        self._protocol = JsonRPCClient(_PlainProtocol, lambda: _CONVERTER).protocol
        self._protocol.set_writer(self)
        self._notify = self._protocol.notify
        self._bad_messages = 0
        self._refreshes = self._refreshed = 0  # how many the server has asked for, and has had
        self._refreshes_left = MAX_REFRESHES
        self._folders = [{"uri": root.as_uri(), "name": root.name} for root in roots.all]
        self._capabilities: Json = {}
        self._versions = itertools.count(1)  # shared, so that a reopened file never repeats a version
        self._gives_versions = False
        self._stamps: Stamps = {}
        self._needs_build = True  # the files have changed since one was last requested

    async def serve(self, children: Children, lock: anyio.Lock) -> None:
        """Run the server until its `lifetime` ends. Raises OSError."""
        async with self.running(children, self.spec.argv, self._roots.cwd, self.spec.env) as tasks:
            tasks.start_soon(self._listen)
            try:
                with self.lifetime:
                    await self._initialize()
                    await self._keep_refreshing(lock)
            except ServerError as error:
                self.fail(str(error))
            if self.is_ready and not self.failure:  # jdtls saves its state now, and may not start again without it
                with anyio.move_on_after(SHUTDOWN_SECONDS), self.pace.hurried(), suppress(ServerError):
                    await self._request("shutdown", None)
                    self._notify("exit")
                    await self.changes.until(lambda: self.failure)
                self.failure = STOPPED  # its exit was asked for
            self.close()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Raises ServerError if the server is gone first."""
        await self.changes.until(lambda: condition() or self.failure)
        if not condition():
            raise ServerError(self.failure)

    async def wait_for(self, done_at: Callable[[], float], limit: float) -> None:
        """`done_at` gives the time when the wait is over, which any message may change."""
        while not self.failure and (deadline := min(done_at(), limit)) > anyio.current_time():
            with anyio.CancelScope(deadline=deadline), self.pace.hurried():
                await self.changes.next.wait()

    async def readline(self) -> bytes:
        self.changes.announce()  # pygls has handled the previous message
        line = await super().readline()
        return line[max(0, line.rfind(b"Content-Length:")) :]  # stray output may run into a header

    def fail(self, reason: str) -> None:
        super().fail(reason)
        self.lifetime.cancel()
        self.changes.announce()

    def close(self) -> None:
        self.fail(STOPPED)

    def supports(self, capability: str) -> bool:
        return self._capabilities.get(capability) not in (None, False)

    async def send_disk_changes(self) -> None:
        before, self._stamps = self._stamps, await in_thread(scan, self._roots.all, self.spec.extensions)
        if events := file_events(before, self._stamps):
            self._notify("workspace/didChangeWatchedFiles", {"changes": events})
            self._needs_build = True

    async def has_source_changed(self) -> bool:
        """Whether source files have changed on disk since the server was last told."""
        events = file_events(self._stamps, await in_thread(scan, self._roots.all, self.spec.extensions))
        return any(event["uri"].endswith(self.spec.extensions) for event in events)

    def set_text(self, path: Path, text: str | None, *, saved: bool = True) -> None:
        """Give the server this text in place of what is on disk. None closes the document."""
        document, self._refreshes_left = self.documents.pop(path, None), MAX_REFRESHES
        item: Json = {"uri": path.as_uri()}
        version = next(self._versions)
        if text is None:
            if document:
                self._notify("textDocument/didClose", {"textDocument": item})
        elif document is None:
            self.documents[path] = OpenDocument(text, version)
            item |= {"languageId": self.spec.language_of(path), "version": version, "text": text}
            self._notify("textDocument/didOpen", {"textDocument": item})
        elif document.text == text:
            self.documents[path] = document
        else:
            self.documents[path] = OpenDocument(text, version, document.diagnostics)
            item |= {"version": version}
            self._notify("textDocument/didChange", {"textDocument": item, "contentChanges": [{"text": text}]})
            if saved and not self.spec.builds:  # for a server that builds, see `request_build`
                self._send_save(path)

    def request_build(self, path: Path, *, after_edit: bool = False) -> None:
        """Have the server build the files on disk, if it does that and they have changed. `path` must be open."""
        if self.activity.builds and (after_edit or self._needs_build):
            self._needs_build = False
            self.activity.expect_build(after_edit=after_edit)
            self._send_save(path)

    async def ask(self, method: str, params: Json) -> Any:
        """A request whose answer depends on the project. It is repeated if the server was still loading."""
        while True:
            await self.wait_for(self.activity.loaded_at, self.deadline)
            answer = await self._request(method, params)
            if not self.activity.is_loading or anyio.current_time() >= self.deadline:
                return answer

    async def diagnose(self, path: Path) -> list[Diagnostic] | None:
        """The diagnostics of an open document, apart from a build's. None if the server has never sent any."""
        document = self.documents[path]
        if self.supports("diagnosticProvider"):
            refreshes = self._refreshes
            await self._pull(path)
            if refreshes != self._refreshes:  # the answer may be from before whatever caused the refresh
                await self._pull(path)
        else:
            may_stay_silent = document.diagnostics == [] and not self._gives_versions
            await self.wait_for(self.activity.loaded_at, self.deadline)
            with anyio.move_on_after(STILL_CLEAN_SECONDS if may_stay_silent else PUBLISH_SECONDS):
                await self.until(lambda: document.is_answered or document.is_awaited)
                await anyio.sleep_until(document.settles_at)
            await self.wait_for(self.activity.loaded_at, self.deadline)
            document.is_awaited = True
            document.is_answered |= may_stay_silent
            if self.failure:
                raise ServerError(self.failure)
        self.has_diagnosed = True
        return document.diagnostics

    def doubts(self, path: Path) -> list[str]:
        """Why this file's diagnostics may be incomplete or wrong. Each completes a sentence about the server."""
        activity, doubts = self.activity, []
        if activity.is_loading:
            doubts.append("is still loading the project")
        elif not self.documents[path].is_answered:
            doubts.append("has not reported on the file's current text yet")
        elif activity.is_building:
            doubts.append("is still building the project")
        elif self.spec.builds and (activity.awaits_build or not activity.builds):
            doubts.append("has not built the project, and finds many errors only by building")
        # Offline, rust-analyzer often warns about the standard library's sources, which a build does not need.
        if complaint := activity.build_failure or (activity.complaint if doubts or not activity.has_built else ""):
            doubts.append(f"reports: {shorten(complaint, MAX_COMPLAINT_CHARACTERS).rstrip('.')}")
        return [*doubts, *filter(None, [self.spec.caveat(path)])]

    async def _listen(self) -> None:
        handlers: dict[str, Callable[[Any], object]] = {
            "textDocument/publishDiagnostics": self._published,
            "client/registerCapability": self._registered,
            "workspace/configuration": lambda params: [self._configuration(item) for item in params["items"]],
            "workspace/diagnostic/refresh": self._on_refresh,
            "$/progress": self.activity.on_progress,
            "experimental/serverStatus": self.activity.on_status,
            "window/showMessage": self.activity.on_message,
            "workspace/workspaceFolders": lambda _: self._folders,
            "workspace/applyEdit": lambda _: {"applied": False},
            **dict.fromkeys(_ACKNOWLEDGED, lambda _: None),
        }
        for method, handler in handlers.items():
            self._protocol.fm.feature(method)(lambda params, handler=handler: handler(params))
        try:
            await run_async(threading.Event(), self, self._protocol, _SILENT, self._count_bad)
        except ValueError:
            self.fail("does not speak the Language Server Protocol on stdout")

    def _count_bad(self, error: Exception, source: object) -> None:
        self._bad_messages += 1
        if self._bad_messages > MAX_BAD_MESSAGES:
            self.fail("keeps sending malformed messages")

    async def _request(self, method: str, params: Json | None) -> Any:
        with anyio.move_on_after(self._seconds) as timer, self.pace.hurried():
            while not self.failure:
                # Left pending after a cancel, so that pygls still recognizes a late answer.
                answer = self._protocol.send_request(method, params)
                await self.until(answer.done)
                try:
                    return answer.result()
                except JsonRpcException as error:
                    if error.code not in _RETRY_CODES:
                        raise ServerError(f"refused {method}: {error.message[:300]}") from error
                    if timer.deadline - anyio.current_time() < 2 * RETRY_SECONDS:
                        raise ServerError("is still busy with the project") from error
                await anyio.sleep(RETRY_SECONDS)
        self.fail(f"did not answer {method} within {self._seconds:g} s")
        raise ServerError(self.failure)

    async def _initialize(self) -> None:
        self._stamps = await in_thread(scan, self._roots.all, self.spec.extensions)
        client = {"processId": os.getpid(), "clientInfo": {"name": "acp-agent"}, "capabilities": _CAPABILITIES}
        project = {"rootUri": self._folders[0]["uri"], "workspaceFolders": self._folders}
        match await self._request("initialize", {**client, **project, "initializationOptions": self.spec.options}):
            case {"capabilities": dict(capabilities)}:
                self._capabilities |= capabilities
            case _:
                raise ServerError("answered initialize without its capabilities")
        self._notify("initialized", {})
        self.is_ready = True
        self.changes.announce()

    async def _keep_refreshing(self, lock: anyio.Lock) -> None:
        """Ask for the diagnostics again whenever the server says that they are out of date."""
        while True:
            # A server that asks after every pull would keep both sides busy for ever.
            await self.changes.until(lambda: self._refreshes > self._refreshed and self._refreshes_left)
            await anyio.sleep(SETTLE_SECONDS)
            async with lock:
                self._refreshed, self.deadline = self._refreshes, -inf
                if self.supports("diagnosticProvider") and not self.activity.is_loading:  # else it asks again
                    self._refreshes_left -= 1
                    with suppress(ServerError):
                        for path in self.documents:
                            await self._pull(path)

    async def _pull(self, path: Path) -> None:
        document = self.documents[path]
        report = await self.ask("textDocument/diagnostic", {"textDocument": {"uri": path.as_uri()}})
        items = report.get("items") if isinstance(report, dict) else None
        document.receive("pulled", parse_diagnostics(items, document.text, self.spec.name))
        if self.activity.awaits_build:  # it may not get round to the build while it works on a request
            self.activity.touch()

    def _send_save(self, path: Path) -> None:
        sync = self._capabilities.get("textDocumentSync")
        if isinstance(sync, dict) and sync.get("save") not in (None, False):
            params = {"textDocument": {"uri": path.as_uri()}, "text": self.documents[path].text}
            self._notify("textDocument/didSave", params)

    def _configuration(self, item: Json) -> Any:
        value = self.spec.configuration
        for key in filter(None, (item.get("section") or "").split(".")):
            value = value.get(key, {}) if isinstance(value, dict) else {}
        return value

    def _on_refresh(self, params: Any) -> None:
        self._refreshes += 1

    def _registered(self, params: Any) -> None:
        if any(each["method"] == "textDocument/diagnostic" for each in params["registrations"]):
            self._capabilities["diagnosticProvider"] = True

    def _published(self, params: Any) -> None:
        if not (path := path_of(params["uri"])):
            return
        if path not in self.documents:  # the server may have followed a link
            namesakes = [own for own in self.documents if own.name == path.name]
            path = next((own for own in namesakes if real_path(own) == real_path(path)), path)
        if self.spec.builds and self.supports("diagnosticProvider"):
            self.activity.published[path] = params.get("diagnostics")
        elif (document := self.documents.get(path)) and params.get("version") in (None, document.version):
            self._gives_versions |= params.get("version") is not None
            if not document.is_answered:
                settling = FIRST_SETTLE_SECONDS if document.diagnostics is None else SETTLE_SECONDS
                document.settles_at = anyio.current_time() + settling
            document.receive("pushed", parse_diagnostics(params.get("diagnostics"), document.text, self.spec.name))
