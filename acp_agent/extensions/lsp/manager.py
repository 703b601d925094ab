"""A session's language servers, and how the model hears of the errors that its edits introduced.

No server starts, and the client is not imported, until a file needs one. The errors may also come from the editor's own
language support. An editor never says that it has finished checking. So it is asked before the first change, after each
one and at every later turn, and only what is new is reported. An answer without errors proves nothing.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import anyio
from anyio.abc import TaskGroup

from acp_agent.extensions.host import Workspace
from acp_agent.extensions.lsp.catalogue import ServerSpec, find_servers
from acp_agent.extensions.lsp.diagnostics import Diagnostic, Findings, format_diagnostics, introduced, parse_diagnostics
from acp_agent.extensions.lsp.disk_changes import first_source_file
from acp_agent.extensions.lsp.settings import LspSettings
from acp_agent.loop.events import Emit, Notice
from acp_agent.loop.hooks import Hooks, Run
from acp_agent.loop.messages import Message, Note, ToolCall, ToolMessage, ToolResult, unanswered_calls
from acp_agent.loop.proposals import FileChange
from acp_agent.loop.tools import find_tool
from acp_agent.notices import GivenNotices
from acp_agent.prompts import prompt
from acp_agent.workspace.files.disk import FileError
from acp_agent.workspace.files.editor import EditorState
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.secrets import leads_to_secret

if TYPE_CHECKING:
    from acp_agent.extensions.lsp.server import LanguageServer

log = logging.getLogger(__name__)

MAX_CHARACTERS = 1_000_000
MAX_LISTED_FILES = 10
REREAD_SECONDS = 1


class _Shown(NamedTuple):
    """What the editor last showed for a file."""

    version: object  # of the buffer; None if the file is not open
    items: object  # as the editor sent them
    text: str
    errors: list[Diagnostic]


class LanguageServers:
    def __init__(
        self, settings: LspSettings, workspace: Workspace, tasks: TaskGroup, emit: Emit, editor: EditorState | None
    ) -> None:
        self.settings = settings
        self.workspace = workspace
        self.tasks = tasks
        self.emit = emit  # gets Notices, also between runs
        self.unchecked: dict[Path, FileChange] = {}  # they wait for the last change of their reply
        self.watches_editor = False  # it may still show errors of a change
        self._editor = editor
        self._shown: dict[Path, _Shown] = {}
        self._found: list[ServerSpec] | None = None if settings.enabled else []
        self._servers: dict[str, LanguageServer] = {}
        self._notices = GivenNotices()
        self._closed = False

    async def read(self, path: Path) -> str:
        """The text as the user sees it. Raises FileError, also if it is too large for a server."""
        if len(text := await self.workspace.files.read_text(path)) > MAX_CHARACTERS:
            raise FileError(f"The file has more than {MAX_CHARACTERS:,} characters. Use grep and read instead.")
        return text

    async def text_of(self, path: Path) -> str | None:
        with suppress(FileError):
            return await self.read(path)
        return None

    async def available(self, paths: Collection[Path] | None = None) -> list[LanguageServer]:
        """The servers that are installed and may start here. With `paths`, only those that cover one of them."""
        usable = [spec for spec in await self._usable() if paths is None or any(map(spec.covers, paths))]
        for spec in (spec for spec in usable if spec.name not in self._servers):
            # pygls takes half a second to import, so that happens in a thread.
            await in_thread(import_module, f"{__package__}.server")
            from acp_agent.extensions.lsp.server import LanguageServer

            self._servers.setdefault(spec.name, LanguageServer(spec, self))
        return [] if self._closed else [self._servers[spec.name] for spec in usable]

    async def can_answer(self) -> bool:
        """Whether the `lsp` tool is worth offering: a server was set up by the user, or fits the project's files."""
        specs = [spec for spec in await self._usable() if spec.navigates]
        if not specs or any(spec.name in self.settings.servers for spec in specs):
            return bool(specs)
        extensions = tuple(each for spec in specs for each in spec.extensions)
        return bool(await first_source_file(self.workspace.roots.all, extensions))

    def skip_reasons(self, path: Path) -> list[str]:
        """Why the servers that would cover this file do not start."""
        return [spec.skip_reason for spec in self._found or () if spec.skip_reason and spec.covers(path)]

    async def check(self) -> tuple[list[Findings], list[Findings]]:
        """The new errors that our servers find after a brief wait, and the editor's. No language is checked by both."""
        changes, self.unchecked = self.unchecked, {}
        shown, suffixes = await self.ask_editor(changes)
        ours = {path: each for path, each in changes.items() if path.suffix not in suffixes and self._may_check(each)}
        starting, servers = self.tasks.start_soon(self._start_checks, ours), []
        with anyio.move_on_after(self.settings.wait_seconds):
            servers = await starting
            async with anyio.create_task_group() as waiting:
                for server in servers:
                    waiting.start_soon(server.wait_for_check)
        return [found for server in servers for found in await server.take_new_errors()], shown

    async def take_new_errors(self) -> list[Findings]:
        """Those that came too late for `check`."""
        return [found for server in list(self._servers.values()) for found in await server.take_new_errors()]

    async def ask_editor(self, changed: Collection[Path] = ()) -> tuple[list[Findings], set[str]]:
        """The errors that are new since the last call, and the kinds of file, by suffix, that the editor checks."""
        seconds, findings = self.settings.wait_seconds if changed else 0, []
        if not self._editor or (files := await self._editor.diagnostics(list(changed), seconds)) is None:
            return [], set()
        earlier, self._shown = self._shown, {}
        for path, file in files.items():
            before = earlier.get(path, _Shown(None, None, "", []))
            version, items = file.get("version"), file.get("diagnostics")
            now = before._replace(version=version)
            if items != before.items and self.workspace.roots.contains(path) and not leads_to_secret(path):
                text = (await self.text_of(path) if items and version is not None else None) or ""
                now = _Shown(version, items, text, parse_diagnostics(items, text, "editor"))
                is_users = version != before.version and path not in changed  # they have opened it, or typed in it
                if not is_users and (errors := introduced(before.errors, now.errors, before.text, text)):
                    findings.append(Findings(path, text, errors))
            self._shown[path] = now
        return findings, {path.suffix for path, file in files.items() if file.get("checked") is True}

    async def aclose(self) -> None:
        self._closed = True
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as closing:
                for server in self._servers.values():
                    closing.start_soon(server.aclose)

    async def _usable(self) -> list[ServerSpec]:
        if self._found is None:
            roots, environ = self.workspace.roots, await self.workspace.environment.get()
            search = partial(find_servers, self.settings, roots, environ, trusted=self.workspace.trusted)
            self._found = await in_thread(search)
        return [spec for spec in self._found if not spec.skip_reason]

    async def _start_checks(self, changes: Mapping[Path, FileChange]) -> list[LanguageServer]:
        """Runs in its own task, because finding the servers may have to wait for a login shell."""
        checking, reasons = [], set()
        try:
            for server in await self.available(changes):
                caveats = {path: server.spec.caveat(path) for path in changes if server.spec.covers(path)}
                reasons |= {f"The language server {server.spec.name} {each}." for each in caveats.values() if each}
                covered = [changes[path] for path, caveat in caveats.items() if not caveat]
                if covered and not server.is_backing_off:
                    server.start_check(covered)
                    checking.append(server)
            for reason in filter(self._notices.is_new, reasons.union(*map(self.skip_reasons, changes))):
                await self.emit(Notice(reason))
        except Exception:
            log.exception("An edit could not be handed to the language servers")
        return checking

    def _may_check(self, change: FileChange) -> bool:
        small = max(len(change.old or ""), len(change.new or "")) <= MAX_CHARACTERS
        return small and change.old != change.new and self.workspace.roots.contains(Path(change.path))


def joined(earlier: Mapping[Path, FileChange], later: Iterable[FileChange]) -> dict[Path, FileChange]:
    """One change for each file, with the file that was changed last at the end."""
    changes = dict(earlier)
    for change in later:
        first = changes.pop(path := Path(change.path), change)
        changes[path] = FileChange(change.path, first.old, change.new)
    return changes


class EditErrors(Hooks):
    """For one run. Errors that come too late for it are reported in the next."""

    def __init__(self, servers: LanguageServers) -> None:
        self._servers = servers
        self._may_have_changed = False

    async def before_tool_call(self, run: Run, call: ToolCall) -> None:
        tool = find_tool(run.context.tools, call.name)
        if tool and tool.sequential and self._servers.settings.enabled:
            if not self._servers.watches_editor:
                await self._servers.ask_editor()  # these errors were there before
            self._servers.watches_editor = self._may_have_changed = True

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        servers, result = self._servers, message.result
        if servers.settings.enabled:
            servers.unchecked = joined(servers.unchecked, (*result.changes, *result.observed))
        if not servers.unchecked or _may_change_more(run, message):
            return None
        report = self._report("lsp/introduced", *await servers.check())
        return result.with_remark(report) if report else None

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        if run.finishing:
            return ()
        servers, current = self._servers, []
        if servers.unchecked:  # the reply's last call never ran
            findings, shown = await servers.check()
        else:
            findings = await servers.take_new_errors()
            shown = (await servers.ask_editor())[0] if servers.watches_editor else []
        servers.watches_editor = self._may_have_changed
        with anyio.move_on_after(REREAD_SECONDS):
            for finding in findings:
                # The user, a command or an undo may have changed the file since.
                if await servers.text_of(finding.path) == finding.text:
                    current.append(finding)
        report = self._report("lsp/late", current, shown)
        return [Note("diagnostics", report)] if report else ()

    def _report(self, name: str, found: Sequence[Findings], shown: Sequence[Findings]) -> str:
        parts = {name: self._describe(found), "lsp/editor": self._describe(shown)}
        return "\n\n".join(prompt(each, errors=errors) for each, errors in parts.items() if errors)

    def _describe(self, findings: Sequence[Findings]) -> str:
        workspace, limit = self._servers.workspace, self._servers.settings.errors_per_file
        by_file: dict[Path, list[Diagnostic]] = {}
        for finding in findings:
            if not workspace.policy.hides(finding.path):
                by_file.setdefault(finding.path, []).extend(finding.errors)
        lists = [format_diagnostics(workspace.roots.display(path), each, limit) for path, each in by_file.items()]
        if len(lists) > MAX_LISTED_FILES:
            lists[MAX_LISTED_FILES:] = [f"and more in {len(lists) - MAX_LISTED_FILES} other files"]
        return "\n".join(lists)


def _may_change_more(run: Run, message: ToolMessage) -> bool:
    """Whether a later call of the same reply may write. An unknown name may yet be repaired into such a tool."""
    calls = unanswered_calls(run.context.messages)
    tools = (find_tool(run.context.tools, call.name) for call in calls if call.id != message.call_id)
    return any(tool is None or tool.sequential for tool in tools)
