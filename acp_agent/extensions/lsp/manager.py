"""A session's language servers. None starts, and the client is not imported, until a file needs one."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from acp_agent.extensions.lsp.catalogue import FoundServer, find_servers
from acp_agent.extensions.lsp.diagnostics import Diagnostic, EditDiagnostics, format_diagnostics, without_duplicates
from acp_agent.extensions.lsp.disk_changes import has_source_file
from acp_agent.extensions.lsp.editor import EditorDiagnostics
from acp_agent.extensions.lsp.host import MAX_CHARACTERS, LspHost
from acp_agent.loop.events import Notice
from acp_agent.loop.hooks import Hooks, Run
from acp_agent.loop.messages import Message, Note, ToolCall, ToolMessage, ToolResult, unanswered_calls
from acp_agent.loop.proposals import FileChange
from acp_agent.loop.tools import find_tool
from acp_agent.notices import GivenNotices
from acp_agent.prompts import prompt

if TYPE_CHECKING:
    from acp_agent.extensions.lsp.server import EditCheck, LanguageServer

log = logging.getLogger(__name__)
MAX_LISTED_FILES = 10
REREAD_SECONDS = 1


class LanguageServers:
    def __init__(self, host: LspHost) -> None:
        self.host = host
        self.unchecked: dict[str, FileChange] = {}  # by path; they wait for the last change of their reply
        self.editor = EditorDiagnostics(host)
        self._finding = anyio.Lock(fast_acquire=True)
        self._found: list[FoundServer] | None = None
        self._environ: dict[str, str] = {}
        self._servers: dict[str, LanguageServer] = {}
        self._notices = GivenNotices()
        self._closed = False

    async def load_client(self) -> type[LanguageServer]:
        """pygls takes half a second to import, so that happens in a thread."""
        await anyio.to_thread.run_sync(import_module, f"{__package__}.server", abandon_on_cancel=True)
        from acp_agent.extensions.lsp.server import LanguageServer

        return LanguageServer

    async def available(self, paths: Collection[Path] | None = None) -> list[LanguageServer]:
        """The servers that are installed and may start here. With `paths`, only those that cover one of them."""
        usable = [found for found in await self._usable() if paths is None or any(map(found.spec.covers, paths))]
        for found in usable:
            if found.spec.name not in self._servers:
                server_class = await self.load_client()
                self._servers.setdefault(found.spec.name, server_class(found, self._environ, self.host))
        return [] if self._closed else [self._servers[found.spec.name] for found in usable]

    async def can_answer(self) -> bool:
        """Whether the `lsp` tool is worth offering: a server was set up by the user, or fits the project's files."""
        specs = [found.spec for found in await self._usable() if found.spec.navigates]
        if not specs or any(spec.name in self.host.settings.servers for spec in specs):
            return bool(specs)
        return await has_source_file(self.host.roots.all, tuple(each for spec in specs for each in spec.extensions))

    def skip_reasons(self, path: Path) -> list[str]:
        """Why the servers that would cover this file do not start."""
        return [each.skip_reason for each in self._found or () if each.skip_reason and each.spec.covers(path)]

    async def errors_from(self, changes: Sequence[FileChange]) -> list[EditDiagnostics]:
        """Start checking an edit and wait briefly. Errors that arrive later come from `take_new_errors`."""
        checks: dict[LanguageServer, EditCheck] = {}
        begun = anyio.Event()
        self.host.tasks.start_soon(self._begin_checks, changes, checks, begun)
        with anyio.move_on_after(self.host.settings.wait_seconds):
            await begun.wait()
            for server, check in checks.items():
                if not check.overdue:  # a slow server delays only one edit
                    await check.done.wait()
                    await server.wait_for_build()
        for check in checks.values():
            check.overdue = not check.done.is_set()
        return [found for server in checks for found in await server.take_new_errors()]

    async def take_new_errors(self) -> list[EditDiagnostics]:
        return [found for server in list(self._servers.values()) for found in await server.take_new_errors()]

    async def aclose(self) -> None:
        self._closed = True
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as closing:
                for server in self._servers.values():
                    closing.start_soon(server.aclose)

    async def _usable(self) -> list[FoundServer]:
        host = self.host
        async with self._finding:
            if self._found is None and host.settings.enabled:
                self._environ = await host.environment.get()
                search = partial(find_servers, host.settings, host.roots, self._environ, trusted=host.trusted)
                self._found = await anyio.to_thread.run_sync(search, abandon_on_cancel=True)
        return [found for found in self._found or () if found.program and not found.skip_reason]

    async def _begin_checks(
        self, changes: Sequence[FileChange], checks: dict[LanguageServer, EditCheck], begun: anyio.Event
    ) -> None:
        """Runs in its own task, because finding the servers may have to wait for a login shell."""
        try:
            checkable = {Path(change.path): change for change in changes if self._is_checkable(change)}
            servers = await self.available(checkable)
            reasons = {reason for path in checkable for reason in self.skip_reasons(path)}
            for server in servers:
                caveats = {path: server.spec.caveat(path) for path in checkable if server.spec.covers(path)}
                reasons |= {f"The language server {server.spec.name} {each}." for each in caveats.values() if each}
                covered = {path: checkable[path] for path, caveat in caveats.items() if not caveat}
                if covered and not server.is_backing_off:
                    checks[server] = server.start_check(covered)
            for reason in filter(self._notices.is_new, reasons):
                await self.host.notify(Notice(reason))
        except Exception:
            log.exception("An edit could not be handed to the language servers")
        finally:
            begun.set()

    def _is_checkable(self, change: FileChange) -> bool:
        small = max(len(change.old or ""), len(change.new or "")) <= MAX_CHARACTERS
        return small and change.old != change.new and self.host.roots.contains(Path(change.path))


def _may_change_more(run: Run, message: ToolMessage) -> bool:
    """Whether a later call of the same reply may write. An unknown name may yet be repaired into such a tool."""
    calls = unanswered_calls(run.context.messages)
    tools = (find_tool(run.context.tools, call.name) for call in calls if call.id != message.call_id)
    return any(tool is None or tool.sequential for tool in tools)


class EditErrors(Hooks):
    """Tells the model of the errors that its edits introduced. Those too late for one run are reported in the next."""

    def __init__(self, servers: LanguageServers) -> None:
        self._servers = servers
        self._host = servers.host
        self._editor = servers.editor
        self._may_have_changed = False  # in this run

    async def before_tool_call(self, run: Run, call: ToolCall) -> None:
        tool = find_tool(run.context.tools, call.name)
        if tool and tool.sequential and self._host.settings.enabled:
            if not self._editor.is_watching:
                await self._editor.new_errors()  # these were there before
            self._editor.is_watching = self._may_have_changed = True

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        pending = self._servers.unchecked
        for change in (*message.result.changes, *message.result.observed) if self._host.settings.enabled else ():
            pending[change.path] = replace(change, old=pending.pop(change.path, change).old)
        if not pending or _may_change_more(run, message):
            return None
        report = self._report("lsp/introduced", *await self._check())
        return message.result.with_remark(report) if report else None

    async def _check(self) -> tuple[list[EditDiagnostics], list[EditDiagnostics]]:
        """The new errors that our servers find, and the editor's. No language is checked by both."""
        changes, self._servers.unchecked = list(self._servers.unchecked.values()), {}
        shown, checked = await self._editor.new_errors([Path(each.path) for each in changes])
        others = [each for each in changes if Path(each.path).suffix not in checked]
        return await self._servers.errors_from(others), shown

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        if run.finishing:
            return ()
        if self._servers.unchecked:  # the reply's last call never ran
            findings, shown = await self._check()
        else:
            findings = await self._servers.take_new_errors()
            shown = (await self._editor.new_errors())[0] if self._editor.is_watching else []
        self._editor.is_watching = self._may_have_changed
        current = []
        with anyio.move_on_after(REREAD_SECONDS):
            for finding in findings:
                # The user, a command or an undo may have changed the file since.
                if await self._host.text_of(finding.path) == finding.text:
                    current.append(finding)
        report = self._report("lsp/late", current, shown)
        return [Note("diagnostics", report)] if report else ()

    def _report(self, name: str, found: Sequence[EditDiagnostics], shown: Sequence[EditDiagnostics]) -> str:
        parts = {name: self._describe(found), "lsp/editor": self._describe(shown)}
        return "\n\n".join(prompt(each, errors=errors) for each, errors in parts.items() if errors)

    def _describe(self, findings: Sequence[EditDiagnostics]) -> str:
        by_file: dict[Path, list[Diagnostic]] = {}
        for finding in findings:
            if not self._host.hidden(finding.path):
                by_file.setdefault(finding.path, []).extend(finding.errors)
        display, limit = self._host.roots.display, self._host.settings.errors_per_file
        lists = [format_diagnostics(display(path), without_duplicates(each), limit) for path, each in by_file.items()]
        if len(lists) > MAX_LISTED_FILES:
            lists[MAX_LISTED_FILES:] = [f"and more in {len(lists) - MAX_LISTED_FILES} other files"]
        return "\n".join(lists)
