"""Tells the model of the errors that its edits introduced."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from acp_agent.extensions.lsp.manager import LanguageServers
from acp_agent.loop.hooks import Hooks
from acp_agent.loop.messages import Message, Note, ToolMessage, ToolResult
from acp_agent.loop.state import Run
from acp_agent.prompts import prompt

if TYPE_CHECKING:
    from acp_agent.extensions.lsp.diagnostics import Diagnostic, EditDiagnostics

MAX_LISTED_FILES = 10
REREAD_SECONDS = 1


class EditErrors(Hooks):
    """Keeps no state, so errors that arrive too late for one run are reported in the next."""

    def __init__(self, servers: LanguageServers) -> None:
        self._servers = servers
        self._host = servers.host

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        if not (message.result.changes and self._host.settings.enabled):
            return None
        findings = await self._servers.errors_from(message.result.changes)
        errors = findings and self._describe(findings)
        return message.result.with_remark(prompt("lsp/introduced", errors=errors)) if errors else None

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        if run.finishing or not (findings := await self._servers.take_new_errors()):
            return ()
        current = []
        with anyio.move_on_after(REREAD_SECONDS):
            for finding in findings:
                # The user, a command or an undo may have changed the file since.
                if await self._host.text_of(finding.path) == finding.text:
                    current.append(finding)
        errors = self._describe(current)
        return [Note("diagnostics", prompt("lsp/late", errors=errors))] if errors else ()

    def _describe(self, findings: Sequence[EditDiagnostics]) -> str:
        from acp_agent.extensions.lsp.diagnostics import format_diagnostics, without_duplicates

        by_file: dict[Path, list[Diagnostic]] = {}
        for finding in findings:
            if not self._servers.hidden(finding.path):
                by_file.setdefault(finding.path, []).extend(finding.errors)
        lists = [
            format_diagnostics(
                self._host.roots.display(path), without_duplicates(errors), self._host.settings.errors_per_file
            )
            for path, errors in by_file.items()
        ]
        if len(lists) > MAX_LISTED_FILES:
            lists[MAX_LISTED_FILES:] = [f"and more in {len(lists) - MAX_LISTED_FILES} other files"]
        return "\n".join(lists)
