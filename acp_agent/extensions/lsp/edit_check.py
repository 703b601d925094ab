"""Finds the errors that an edit introduced, by comparing one server's diagnostics before and after it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from acp_agent.extensions.lsp.connection import LspConnection, OpenDocument, ServerError
from acp_agent.extensions.lsp.diagnostics import Diagnostic, EditDiagnostics, introduced
from acp_agent.extensions.lsp.server import LanguageServer
from acp_agent.loop.proposals import FileChange

log = logging.getLogger(__name__)

MAX_FILES = 30
LOAD_SECONDS = 300  # a check runs in the background, so it can wait for a large project to load


@dataclass(slots=True)
class _CheckedFile:
    """A document's diagnostics from before the edit, kept to compare with those that arrive later."""

    document: OpenDocument
    version: int
    old: str
    before: list[Diagnostic] | None
    compared: list[Diagnostic] | None = None
    reported: set[Diagnostic] = field(default_factory=set)

    def take_new_errors(self) -> list[Diagnostic]:
        document = self.document
        if document.diagnostics is self.compared or document.version != self.version:
            return []
        self.compared = document.diagnostics
        errors = introduced(self.before, document.diagnostics or (), self.old, document.text)
        fresh = [error for error in errors if error not in self.reported]
        self.reported.update(fresh)
        return fresh


class EditCheck:
    """One runs per server. A newer check cancels the older and takes over its files, so no stale error is reported."""

    def __init__(
        self, server: LanguageServer, changes: Mapping[Path, FileChange], previous: "EditCheck | None"
    ) -> None:
        self.server = server
        self.done = anyio.Event()
        self.overdue = False  # an edit gave up waiting for it
        self._scope = anyio.CancelScope()
        self._changes = dict(changes)
        self._baselines: dict[Path, list[Diagnostic] | None] = {}
        self._watched: dict[Path, _CheckedFile] = {}
        self._collected = False
        if previous and not previous._collected:
            previous.cancel()
            self._take_over(previous)
        self._changes = dict(list(self._changes.items())[-MAX_FILES:])

    def cancel(self) -> None:
        self._scope.cancel()

    async def run(self) -> None:
        """Runs in the session's task group, so it never raises."""
        try:
            with self._scope:
                async with self.server.connected(LOAD_SECONDS, except_for=self._changes) as connection:
                    await self._compare(connection)
        except ServerError as error:
            log.debug("No diagnostics: %s %s", self.server.spec.name, error)
        except Exception:
            log.exception("Checking an edit with %s failed", self.server.spec.name)
        finally:
            self.done.set()

    def take_new_errors(self) -> list[EditDiagnostics]:
        """The errors not reported yet, including those published after the check ended."""
        if not self.done.is_set():
            return []
        self._collected = True
        found = ((path, watched, watched.take_new_errors()) for path, watched in self._watched.items())
        return [EditDiagnostics(path, watched.document.text, errors) for path, watched, errors in found if errors]

    def _take_over(self, previous: "EditCheck") -> None:
        self.overdue = previous.overdue and not previous.done.is_set()
        self._baselines = dict(previous._baselines)
        merged = dict(previous._changes)
        for path, change in self._changes.items():
            first = merged.pop(path, change)
            merged[path] = FileChange(change.path, first.old, change.new)
        self._changes = merged

    async def _compare(self, connection: LspConnection) -> None:
        """Recently used files are still open and are checked too, since an edit elsewhere may break them."""
        edited = [path for path, change in self._changes.items() if change.new is not None]
        paths = edited + [path for path in connection.documents if path not in self._changes]
        await self._take_baselines(connection, paths)
        for path, change in self._changes.items():
            connection.set_text(path, change.new)
        if edited:
            connection.request_build(edited[0], after_edit=True)
        watched = {}
        for path in paths:
            await connection.diagnose(path)
            document = connection.documents[path]
            old = self._changes[self._origin(path)].old if path in self._changes else document.text
            watched[path] = _CheckedFile(document, document.version, old or "", self._baselines[path])
        self._watched = watched

    async def _take_baselines(self, connection: LspConnection, paths: list[Path]) -> None:
        self._baselines |= {path: [] for path in self._changes if self._changes[self._origin(path)].old is None}
        if missing := [path for path in paths if path not in self._baselines]:
            for path, change in self._changes.items():
                connection.set_text(path, change.old, saved=False)
            for path in missing:
                diagnostics = await connection.diagnose(self._origin(path))
                self._baselines[path] = None if connection.activity.is_loading else diagnostics

    def _origin(self, path: Path) -> Path:
        """Where a moved file came from, so that its old errors do not count as new. Moves are found by shared lines."""
        change = self._changes.get(path)
        if change is None or change.old is not None:
            return path
        lines = set((change.new or "").splitlines())
        deleted = {source: each.old for source, each in self._changes.items() if each.old and each.new is None}
        shared = {source: len(lines & set(old.splitlines())) for source, old in deleted.items()}
        likeliest = max(shared, key=shared.__getitem__, default=path)
        return likeliest if shared.get(likeliest, 0) * 2 > len(lines) else path
