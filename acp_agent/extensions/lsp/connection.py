"""The protocol with one running server: the handshake, the documents that it has open, and its diagnostics."""

import itertools
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any

import anyio

from acp_agent.extensions.lsp.activity import ServerActivity
from acp_agent.extensions.lsp.catalogue import ServerSpec
from acp_agent.extensions.lsp.diagnostics import Diagnostic, ServerError, parse_diagnostics
from acp_agent.extensions.lsp.disk_changes import Stamps, file_events, path_of, scan
from acp_agent.extensions.lsp.jsonrpc import LspChannel
from acp_agent.loop.messages import Json
from acp_agent.shortening import shorten
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.roots import Roots, real_path

PUBLISH_SECONDS = 10
STILL_CLEAN_SECONDS = 1  # a server that gives no versions may publish nothing when a clean file stays clean
# A server may publish syntax errors first and type errors a moment later, especially for a file just opened.
SETTLE_SECONDS = 0.1
FIRST_SETTLE_SECONDS = 0.4
SHUTDOWN_SECONDS = 0.3
MAX_REFRESHES = 10  # after one change
MAX_COMPLAINT_CHARACTERS = 300

_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-16"]},
    "workspace": {
        "workspaceFolders": True,
        "configuration": True,
        "symbol": {},
        "didChangeWatchedFiles": {},
        "diagnostics": {"refreshSupport": True},
    },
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


class LspConnection:
    def __init__(self, spec: ServerSpec, roots: Roots, channel: LspChannel) -> None:
        self.spec = spec
        self.channel = channel
        self.activity = ServerActivity(channel, builds=spec.builds and spec.may_write)
        self.documents: dict[Path, OpenDocument] = {}  # the least recently used first
        self.is_ready = False
        # A new server answers from the files that it has found so far, but gives diagnostics only after that.
        self.has_diagnosed = False
        self._roots = roots
        self._refreshes = self._refreshed = 0  # how many the server has asked for, and has had
        self._refreshes_left = MAX_REFRESHES
        self._folders = [{"uri": root.as_uri(), "name": root.name} for root in roots.all]
        self._capabilities: Json = {}
        self._versions = itertools.count(1)  # shared, so that a reopened file never repeats a version
        self._gives_versions = False
        self._stamps: Stamps = {}
        self._needs_build = True  # the files have changed since one was last requested

    @property
    def handlers(self) -> dict[str, Callable[[Any], object]]:
        return {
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

    async def initialize(self) -> None:
        self._stamps = await in_thread(scan, self._roots.all, self.spec.extensions)
        params = {
            "processId": os.getpid(),
            "clientInfo": {"name": "acp-agent"},
            "rootUri": self._folders[0]["uri"],
            "workspaceFolders": self._folders,
            "capabilities": _CAPABILITIES,
            "initializationOptions": self.spec.options,
        }
        match await self.channel.request("initialize", params):
            case {"capabilities": dict(capabilities)}:
                self._capabilities |= capabilities
            case _:
                raise ServerError("answered initialize without its capabilities")
        self.channel.notify("initialized", {})
        self.is_ready = True
        self.channel.changes.announce()

    async def shut_down(self) -> None:
        """An orderly shutdown lets the server save its caches."""
        with anyio.move_on_after(SHUTDOWN_SECONDS), suppress(ServerError):
            await self.channel.request("shutdown")
            self.channel.notify("exit")
            await self.channel.changes.until(lambda: self.channel.failure)

    def supports(self, capability: str) -> bool:
        return self._capabilities.get(capability) not in (None, False)

    async def send_disk_changes(self) -> None:
        before, self._stamps = self._stamps, await in_thread(scan, self._roots.all, self.spec.extensions)
        if events := file_events(before, self._stamps):
            self.channel.notify("workspace/didChangeWatchedFiles", {"changes": events})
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
                self.channel.notify("textDocument/didClose", {"textDocument": item})
        elif document is None:
            self.documents[path] = OpenDocument(text, version)
            item |= {"languageId": self.spec.language_of(path), "version": version, "text": text}
            self.channel.notify("textDocument/didOpen", {"textDocument": item})
        elif document.text == text:
            self.documents[path] = document
        else:
            self.documents[path] = OpenDocument(text, version, document.diagnostics)
            item |= {"version": version}
            self.channel.notify("textDocument/didChange", {"textDocument": item, "contentChanges": [{"text": text}]})
            if saved and not self.spec.builds:  # for a server that builds, see `request_build`
                self._send_save(path)

    def request_build(self, path: Path, *, after_edit: bool = False) -> None:
        """Have the server build the files on disk, if it does that and they have changed. `path` must be open."""
        if self.spec.builds and self.spec.may_write and (after_edit or self._needs_build):
            self._needs_build = False
            self.activity.expect_build(after_edit=after_edit)
            self._send_save(path)

    async def ask(self, method: str, params: Json) -> Any:
        """A request whose answer depends on the project. It is repeated if the server was still loading."""
        while True:
            await self.activity.wait_until_loaded()
            answer = await self.channel.request(method, params)
            if not self.activity.is_loading or anyio.current_time() >= self.activity.deadline:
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
            await self.activity.wait_until_loaded()
            with anyio.move_on_after(STILL_CLEAN_SECONDS if may_stay_silent else PUBLISH_SECONDS):
                await self.channel.until(lambda: document.is_answered or document.is_awaited)
                await anyio.sleep_until(document.settles_at)
            await self.activity.wait_until_loaded()
            document.is_awaited = True
            document.is_answered |= may_stay_silent
            if self.channel.failure:
                raise ServerError(self.channel.failure)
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
        elif self.spec.builds and (activity.awaits_build or not self.spec.may_write):
            doubts.append("has not built the project, and finds many errors only by building")
        # Offline, rust-analyzer often warns about the standard library's sources, which a build does not need.
        if complaint := activity.build_failure or (activity.complaint if doubts or not activity.has_built else ""):
            doubts.append(f"reports: {shorten(complaint, MAX_COMPLAINT_CHARACTERS).rstrip('.')}")
        return [*doubts, *filter(None, [self.spec.caveat(path)])]

    async def keep_refreshing(self, lock: anyio.Lock) -> None:
        """Ask for the diagnostics again whenever the server says that they are out of date."""
        while True:
            # A server that asks after every pull would keep both sides busy for ever.
            await self.channel.changes.until(lambda: self._refreshes > self._refreshed and self._refreshes_left)
            await anyio.sleep(SETTLE_SECONDS)
            async with lock:
                self._refreshed, self.activity.deadline = self._refreshes, -inf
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
            self.channel.notify("textDocument/didSave", params)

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
