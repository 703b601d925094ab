"""Errors from the build that a server runs after a save, which is where rust-analyzer finds most of its own.

A build sees the files on disk, so it cannot be shown the text from before an edit. Its errors are compared with those
of the previous build. They may be in any file, and are trusted only when no build is due or running.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from acp_agent.extensions.lsp.activity import ServerActivity
from acp_agent.extensions.lsp.diagnostics import Diagnostic, EditDiagnostics, introduced, parse_diagnostics

MAX_FILES = 30
_SOURCE = "build"


class BuildResults:
    def __init__(self, activity: ServerActivity) -> None:
        self.is_stale = True  # the files have changed since a build was last requested
        self._activity = activity
        self._latest: dict[Path, Any] = {}  # LSP diagnostics by file
        self._known: dict[Path, Any] | None = None  # those that are old, or already reported
        self._follows_edit = False

    def on_published(self, path: Path, items: Any) -> None:
        self._latest[path] = items

    def expect(self, *, after_edit: bool) -> None:
        """Call when a build is requested."""
        has_result = self._activity.has_built and not self._activity.is_building
        if has_result and not (self._follows_edit and self.failing_files()):  # else they may be unreported
            self._known = dict(self._latest)
        self._follows_edit, self.is_stale = after_edit, False
        self._activity.expect_build()

    @property
    def may_have_new_errors(self) -> bool:
        return self._follows_edit and not self._activity.is_building and self._latest != (self._known or {})

    def of_file(self, path: Path, text: str) -> list[Diagnostic]:
        return parse_diagnostics(self._latest.get(path), text, _SOURCE)

    def failing_files(self) -> list[Path]:
        return [path for path in self._latest if any(each.severity == "error" for each in self.of_file(path, ""))]

    async def take_new_errors(self, text_of: Callable[[Path], Awaitable[str | None]]) -> list[EditDiagnostics]:
        latest, found = dict(self._latest), []
        remark = " (it may be older than your edits)" if self._known is None else ""
        for path in self.failing_files()[:MAX_FILES]:
            text = await text_of(path) or ""
            before = parse_diagnostics((self._known or {}).get(path), text, _SOURCE)
            if errors := introduced(before, parse_diagnostics(latest[path], text, _SOURCE), text, text):
                found.append(
                    EditDiagnostics(path, text, [replace(each, message=each.message + remark) for each in errors])
                )
        self._known = latest
        return found
