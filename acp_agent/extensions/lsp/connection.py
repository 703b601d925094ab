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
from acp_agent.extensions.lsp.catalogue import Spec
from acp_agent.extensions.lsp.errors import ServerGone
from acp_agent.extensions.lsp.problems import Problem, parse_problems
from acp_agent.loop.messages import Json
from acp_agent.workspace.roots import Roots, real_path

if TYPE_CHECKING:
    from acp_agent.extensions.lsp.wire import Handlers, Wire

PUBLISH_SECONDS = 10
STILL_CLEAN_SECONDS = 1  # a server that gives no versions may say nothing when a clean file stays clean
# A server may publish syntax errors first and type errors a moment later, most of all for a file just opened.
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


@dataclass(slots=True)
class OpenDocument:
    uri: str
    text: str
    version: int
    problems: list[Problem] | None = None  # the server's last word, which may be on an earlier text
    heard: anyio.Event = field(default_factory=anyio.Event)  # set by its first word on this text
    settles_at: float = 0


def path_of(uri: str) -> Path | None:
    from pygls.uris import to_fs_path  # loaded by now

    path = to_fs_path(uri)
    return Path(path) if path else None


class LspConnection:
    def __init__(self, spec: Spec, roots: Roots, wire: Wire) -> None:
        self.wire = wire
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
        greeting = {
            "processId": os.getpid(),
            "clientInfo": {"name": "acp-agent"},
            "rootUri": self._folders[0]["uri"],
            "workspaceFolders": self._folders,
            "capabilities": _CAPABILITIES,
            "initializationOptions": self._spec.options,
        }
        match await self.wire.request("initialize", greeting):
            case {"capabilities": dict(capabilities)}:
                self._capabilities |= capabilities
            case _:
                raise ServerGone("answered initialize without its capabilities")
        self.wire.notify("initialized", {})

    def offers(self, capability: str) -> bool:
        return self._capabilities.get(capability) not in (None, False)

    async def tell_of_disk_changes(self) -> None:
        stamps = await self._scan()
        if events := disk_changes.file_events(self._stamps, stamps):
            self.wire.notify("workspace/didChangeWatchedFiles", {"changes": events})
        self._stamps = stamps

    def show(self, path: Path, text: str | None, *, saved: bool = True) -> None:
        """Have the server see this text, whatever is on disk. None closes the document."""
        document = self.documents.pop(path, None)
        if text is None:
            if document:
                self.wire.notify("textDocument/didClose", {"textDocument": {"uri": document.uri}})
            return
        if document is None:
            document = OpenDocument(path.as_uri(), text, next(self._versions))
            item = {"uri": document.uri, "languageId": self._spec.language_of(path), "version": document.version}
            self.wire.notify("textDocument/didOpen", {"textDocument": item | {"text": text}})
        elif document.text != text:
            document.text, document.version, document.heard = text, next(self._versions), anyio.Event()
            item = {"uri": document.uri, "version": document.version}
            self.wire.notify("textDocument/didChange", {"textDocument": item, "contentChanges": [{"text": text}]})
            if saved and self._wants_saves:
                self.wire.notify("textDocument/didSave", {"textDocument": {"uri": document.uri}, "text": text})
        self.documents[path] = document

    async def diagnose(self, path: Path) -> list[Problem] | None:
        """The problems of an open document, pulled or else pushed. None if the server has never spoken of it."""
        document = self.documents[path]
        if self.offers("diagnosticProvider"):
            report = await self.wire.request("textDocument/diagnostic", {"textDocument": {"uri": document.uri}})
            items = report.get("items") if isinstance(report, dict) else None
            document.problems = parse_problems(items, document.text, self._spec.name)
            document.heard.set()
        else:
            may_stay_silent = document.problems == [] and not self._gives_versions
            with anyio.move_on_after(STILL_CLEAN_SECONDS if may_stay_silent else PUBLISH_SECONDS):
                await document.heard.wait()
                await anyio.sleep_until(document.settles_at)
            document.heard.set()  # silence is waited out only once
            if self.wire.ending:
                raise ServerGone(self.wire.ending)
        self.has_diagnosed = True
        return document.problems

    def source_files(self) -> Iterator[Path]:
        return disk_changes.source_files(self._stamps, self._spec.extensions)

    def abandon(self) -> None:
        """The server is gone: wake whoever waits for it to publish."""
        self.wire.close()
        for document in self.documents.values():
            document.heard.set()

    @property
    def _wants_saves(self) -> bool:
        # What a save sets off, such as a build, is only ever pushed.
        sync = self._capabilities.get("textDocumentSync")
        asked = isinstance(sync, dict) and sync.get("save") not in (None, False)
        return asked and not self.offers("diagnosticProvider")

    async def _scan(self) -> disk_changes.Stamps:
        extensions = (*self._spec.extensions, *disk_changes.CONFIGURATION)
        return await anyio.to_thread.run_sync(disk_changes.scan, self._roots.all, extensions, abandon_on_cancel=True)

    def _registered(self, params: Any) -> None:
        if any(each["method"] == "textDocument/diagnostic" for each in params["registrations"]):
            self._capabilities["diagnosticProvider"] = True

    def _published(self, params: Any) -> None:
        if self.offers("diagnosticProvider") or not (path := path_of(params["uri"])):
            return
        document = self.documents.get(path) or self._under_another_name(path)
        if document is None or params.get("version") not in (None, document.version):
            return
        self._gives_versions |= params.get("version") is not None
        if not document.heard.is_set():
            settling = FIRST_SETTLE_SECONDS if document.problems is None else SETTLE_SECONDS
            document.settles_at = anyio.current_time() + settling
        document.problems = parse_problems(params.get("diagnostics"), document.text, self._spec.name)
        document.heard.set()

    def _under_another_name(self, path: Path) -> OpenDocument | None:
        namesakes = (own for own in self.documents if own.name == path.name)
        return next((self.documents[own] for own in namesakes if real_path(own) == real_path(path)), None)
