"""The protocol with one running server: the handshake, the documents that it has open, and its diagnostics."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from acp_agent.extensions.lsp import disk_changes
from acp_agent.extensions.lsp.catalogue import ServerSpec
from acp_agent.extensions.lsp.diagnostics import Diagnostic, parse_diagnostics
from acp_agent.loop.messages import Json
from acp_agent.workspace.roots import Roots, real_path

if TYPE_CHECKING:
    from acp_agent.extensions.lsp.jsonrpc import Handlers, LspChannel

PUBLISH_SECONDS = 10
STILL_CLEAN_SECONDS = 1  # a server that gives no versions may publish nothing when a clean file stays clean
# A server may publish syntax errors first and type errors a moment later, especially for a file just opened.
SETTLE_SECONDS = 0.1
FIRST_SETTLE_SECONDS = 0.4

_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-16"]},
    "workspace": {"workspaceFolders": True, "configuration": True, "symbol": {}, "didChangeWatchedFiles": {}},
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
_ACKNOWLEDGED = (
    "client/unregisterCapability",
    "window/showMessageRequest",
    "window/workDoneProgress/create",
    "workspace/diagnostic/refresh",
)


class ServerError(Exception):
    """The server could not answer. The message completes a sentence that starts with its name."""


class ServerGone(ServerError):
    """The server has to be started again."""


@dataclass(slots=True)
class OpenDocument:
    uri: str
    text: str
    version: int
    diagnostics: list[Diagnostic] | None = None  # the latest received, which may be for an earlier text
    received: anyio.Event = field(default_factory=anyio.Event)  # set by the first diagnostics for this text
    settles_at: float = 0


def path_of(uri: str) -> Path | None:
    from pygls.uris import to_fs_path  # slow to import, but the channel has loaded it

    path = to_fs_path(uri)
    return Path(path) if path else None


class LspConnection:
    def __init__(self, spec: ServerSpec, roots: Roots, channel: LspChannel) -> None:
        self.channel = channel
        self.documents: dict[Path, OpenDocument] = {}  # the least recently used first
        # A new server answers from the files that it has found so far, but gives diagnostics only after that.
        self.has_diagnosed = False
        self._spec = spec
        self._roots = roots
        self._folders = [{"uri": root.as_uri(), "name": root.name} for root in roots.all]
        self._capabilities: Json = {}
        self._versions = itertools.count(1)  # shared, so that a reopened file never repeats a version
        self._gives_versions = False
        self._stamps: disk_changes.Stamps = {}

    @property
    def handlers(self) -> Handlers:
        return {
            "textDocument/publishDiagnostics": self._published,
            "client/registerCapability": self._registered,
            "workspace/configuration": lambda params: [{} for _ in params["items"]],
            "workspace/workspaceFolders": lambda _: self._folders,
            "workspace/applyEdit": lambda _: {"applied": False},
            **dict.fromkeys(_ACKNOWLEDGED, lambda _: None),
        }

    async def initialize(self) -> None:
        self._stamps = await self._scan()
        params = {
            "processId": os.getpid(),
            "clientInfo": {"name": "acp-agent"},
            "rootUri": self._folders[0]["uri"],
            "workspaceFolders": self._folders,
            "capabilities": _CAPABILITIES,
            "initializationOptions": self._spec.options,
        }
        match await self.channel.request("initialize", params):
            case {"capabilities": dict(capabilities)}:
                self._capabilities |= capabilities
            case _:
                raise ServerGone("answered initialize without its capabilities")
        self.channel.notify("initialized", {})

    def supports(self, capability: str) -> bool:
        return self._capabilities.get(capability) not in (None, False)

    async def send_disk_changes(self) -> None:
        stamps = await self._scan()
        if events := disk_changes.file_events(self._stamps, stamps):
            self.channel.notify("workspace/didChangeWatchedFiles", {"changes": events})
        self._stamps = stamps

    def set_text(self, path: Path, text: str | None, *, saved: bool = True) -> None:
        """Give the server this text in place of what is on disk. None closes the document."""
        document = self.documents.pop(path, None)
        if text is None:
            if document:
                self.channel.notify("textDocument/didClose", {"textDocument": {"uri": document.uri}})
            return
        if document is None:
            document = OpenDocument(path.as_uri(), text, next(self._versions))
            item = {"uri": document.uri, "languageId": self._spec.language_of(path), "version": document.version}
            self.channel.notify("textDocument/didOpen", {"textDocument": item | {"text": text}})
        elif document.text != text:
            document.text, document.version, document.received = text, next(self._versions), anyio.Event()
            item = {"uri": document.uri, "version": document.version}
            self.channel.notify("textDocument/didChange", {"textDocument": item, "contentChanges": [{"text": text}]})
            if saved and self._wants_saves:
                self.channel.notify("textDocument/didSave", {"textDocument": {"uri": document.uri}, "text": text})
        self.documents[path] = document

    async def diagnose(self, path: Path) -> list[Diagnostic] | None:
        """The diagnostics of an open document, pulled or else pushed. None if the server has never sent any."""
        document = self.documents[path]
        if self.supports("diagnosticProvider"):
            report = await self.channel.request("textDocument/diagnostic", {"textDocument": {"uri": document.uri}})
            items = report.get("items") if isinstance(report, dict) else None
            document.diagnostics = parse_diagnostics(items, document.text, self._spec.name)
            document.received.set()
        else:
            may_stay_silent = document.diagnostics == [] and not self._gives_versions
            with anyio.move_on_after(STILL_CLEAN_SECONDS if may_stay_silent else PUBLISH_SECONDS):
                await document.received.wait()
                await anyio.sleep_until(document.settles_at)
            document.received.set()  # so that the next call does not wait again
            if self.channel.close_reason:
                raise ServerGone(self.channel.close_reason)
        self.has_diagnosed = True
        return document.diagnostics

    def source_files(self) -> Iterator[Path]:
        return disk_changes.source_files(self._stamps, self._spec.extensions)

    def close(self) -> None:
        """Call when the server is gone. Wakes the tasks that wait for diagnostics."""
        self.channel.close()
        for document in self.documents.values():
            document.received.set()

    @property
    def _wants_saves(self) -> bool:
        # The results of a build that a save starts are always pushed.
        sync = self._capabilities.get("textDocumentSync")
        asked = isinstance(sync, dict) and sync.get("save") not in (None, False)
        return asked and not self.supports("diagnosticProvider")

    async def _scan(self) -> disk_changes.Stamps:
        extensions = (*self._spec.extensions, *disk_changes.CONFIGURATION)
        return await anyio.to_thread.run_sync(disk_changes.scan, self._roots.all, extensions, abandon_on_cancel=True)

    def _registered(self, params: Any) -> None:
        if any(each["method"] == "textDocument/diagnostic" for each in params["registrations"]):
            self._capabilities["diagnosticProvider"] = True

    def _published(self, params: Any) -> None:
        if self.supports("diagnosticProvider") or not (path := path_of(params["uri"])):
            return
        document = self.documents.get(path) or self._document_through_link(path)
        if document is None or params.get("version") not in (None, document.version):
            return
        self._gives_versions |= params.get("version") is not None
        if not document.received.is_set():
            settling = FIRST_SETTLE_SECONDS if document.diagnostics is None else SETTLE_SECONDS
            document.settles_at = anyio.current_time() + settling
        document.diagnostics = parse_diagnostics(params.get("diagnostics"), document.text, self._spec.name)
        document.received.set()

    def _document_through_link(self, path: Path) -> OpenDocument | None:
        same_name = (own for own in self.documents if own.name == path.name)
        return next((self.documents[own] for own in same_name if real_path(own) == real_path(path)), None)
