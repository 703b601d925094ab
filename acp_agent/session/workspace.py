"""Wires a session's files, commands, permissions and undo, and the built-in tools on top of them."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from acp_agent.changes.record import CommandFacts, Coverage
from acp_agent.git.repository import is_large_repository, repository_root
from acp_agent.loop.hooks import Context
from acp_agent.loop.proposals import FileChange
from acp_agent.loop.tools import Tool
from acp_agent.permissions.enforcer import PermissionEnforcer
from acp_agent.permissions.grants import Grants
from acp_agent.permissions.paths import PathClassifier, scratch_folder
from acp_agent.permissions.policy import Policy
from acp_agent.permissions.settings import Mode
from acp_agent.session.conversation import Conversation
from acp_agent.session.events import ChoicesChanged
from acp_agent.store.database import StoreError
from acp_agent.tools.bash import bash_tool
from acp_agent.tools.commands import Commands
from acp_agent.tools.coordination import todo_write_tool
from acp_agent.tools.editing import apply_patch_tool, edit_tool, write_tool
from acp_agent.tools.job import job_tool
from acp_agent.tools.read import read_tool
from acp_agent.tools.search import search_tools
from acp_agent.tools.session_search import session_search_tool
from acp_agent.tools.web_fetch import web_fetch_tool
from acp_agent.verification import Verification
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.process.environment import Environment, command_environment
from acp_agent.workspace.process.output import Logs
from acp_agent.workspace.process.programs import find_program, find_shell
from acp_agent.workspace.process.shell import LocalShell
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.search.search import FileSearch

if TYPE_CHECKING:
    from acp_agent.changes.history import ChangeHistory
    from acp_agent.changes.review.review import ProjectReview
    from acp_agent.changes.undo import Undoer
    from acp_agent.workspace.sandbox.sandbox import Sandbox


class SessionWorkspace:
    """It stands in for the sandbox and the history before the parts that need them, and loads each on first use."""

    def __init__(self, conversation: Conversation) -> None:
        session, frontend = conversation.session, conversation.frontend
        home, environ, spec, settings = session.home, session.environ, session.spec, session.settings
        self._session = session
        self._conversation = conversation
        self._sandbox: Sandbox | None = None
        self._history: ChangeHistory | None = None
        self._review: ProjectReview | None = None
        self._prompt_label = ""
        self._private_folders = [home.config_dir, home.data_dir]
        scratch = scratch_folder(home.data_dir, spec.cwd)
        self.roots = roots = Roots(spec.cwd, spec.additional_directories, self, scratch, conversation.masking.listings)
        self.may_have_sandbox = settings.sandbox.enabled and sys.platform == "linux"
        self.trusted = session.config.trusted
        self.shell_path = find_shell(environ, roots)
        self.keyless_environ = command_environment(environ, session.providers.key_variables)
        self.masking = conversation.masking
        self.masker = conversation.masking.masker
        self.children = Children()
        self.environment = Environment(environ, session.providers.key_variables, self.children, self.masker)
        self.grants = Grants(home.data_dir, spec.cwd)
        self.readable: list[Path] = []  # outside the roots, yet read unasked
        self.foreign_tools: set[str] = set()  # of MCP servers and plugins, whose declared kind is not trusted
        self.paths = PathClassifier(roots, lambda: [*self.children.folders, *self.readable], self._private_folders)
        self.policy = Policy(
            self.paths,
            settings.permissions,
            self.grants,
            is_foreign=self.foreign_tools.__contains__,
            embedder_tools=[tool.name for tool in spec.tools],
            trusted=session.config.trusted,
            outside=settings.sandbox.outside,
        )
        self.permissions = PermissionEnforcer(self.policy, frontend, self)
        self.files = Files(roots, frontend.files, self, self.policy.hides, self.masker)
        local = LocalShell(roots, self.environment, self.children)
        self.logs = Logs(self.children, self.masker)
        shell = frontend.shell(local)
        check_commands = settings.gates.check_commands
        self.commands = Commands(
            shell, local, self.logs, self._load_sandbox, lambda: self.history, check_commands, self.files.job_running
        )
        self.checks = Verification()  # of the current run
        self._archive = session.store.archive(session.id)
        self._is_large = bool((top := repository_root(roots.cwd)) and is_large_repository(top))

    @property
    def mode(self) -> Mode:
        return self._session.mode

    @property
    def history(self) -> ChangeHistory:
        """Loaded on first use, since many prompts change nothing."""
        from acp_agent.changes.history import ChangeHistory

        if self._history is None:
            home, session_id, environ = self._session.home, self._session.id, self.keyless_environ
            self._history = ChangeHistory(
                home.data_dir, session_id, self.roots, lambda: self.files, environ=environ, say=self._conversation.warn
            )
            self._history.begin_prompt(self._prompt_label)
            if editor := self._session.spec.editor:
                editor.on_save = self._history.user_saved
            if self._session.spec.keeps_review:
                from acp_agent.changes.review.review import ProjectReview

                self._review = ProjectReview(self._history, self.files, environ, self._conversation.leave_note)
        return self._history

    @property
    def undoer(self) -> Undoer:
        from acp_agent.changes.undo import Undoer

        return Undoer(self.history)

    @property
    def review(self) -> ProjectReview:
        assert self.history and self._review, "this session keeps no review"
        return self._review

    def loaded_history(self) -> ChangeHistory | None:
        return self._history

    def begin_prompt(self, label: str) -> None:
        """What changes from here on is undone together."""
        self._prompt_label = label
        if self._history:
            self._history.begin_prompt(label)
        elif self.mode != "read-only" and self._is_large:
            self._session.in_background(self._prepare_for_commands)

    async def _prepare_for_commands(self) -> None:
        await anyio.sleep(0.02)  # until the request has gone out, and the model thinks
        if self._history is None:
            self.history.prepare()
        await self.masking.ready()

    def tools(self, context: Context) -> list[Tool]:
        has_sandbox = self.may_have_sandbox and bool(find_program("bwrap", self.keyless_environ, self.roots))
        unsaved = partial(self.files.unsaved_texts, self._session.spec.editor)
        search = FileSearch(self.roots, self.environment, self.children, self.policy.hides, unsaved)
        return [
            read_tool(self.files),
            edit_tool(self.files),
            write_tool(self.files, lambda: context.messages),
            apply_patch_tool(self.files),
            bash_tool(self.commands, has_sandbox=has_sandbox),
            job_tool(self.commands),
            *search_tools(search, self.masker),
            todo_write_tool(),
            session_search_tool(self._archive, self.masker.mask),
            web_fetch_tool(self.masker.mask),
        ]

    def recall(self, changes: Iterable[FileChange], settled: dict[str, str]) -> None:
        """Count the writes of a stored transcript as this session's."""
        for change in changes:
            self.files.note_stored_write(Path(change.path), change.old, change.new)
        self.files.tracker.restore_accepted(settled)

    async def prompt_changes(self) -> list[FileChange]:
        return await self.undoer.prompt_changes()

    def fit_for_review(self, changes: Iterable[FileChange]) -> list[FileChange]:
        """A command may change a file that no model may read."""
        readable = [each for each in changes if not self.files.is_private(self.roots.resolve(each.path))]
        return self.masking.masked(readable)

    async def changes_for_review(self) -> list[FileChange]:
        return self.fit_for_review(await self.prompt_changes())

    async def aclose(self) -> None:
        self.commands.close()
        await self.children.aclose()
        if self._sandbox:
            await self._sandbox.aclose()
        if self._history:
            await self._history.aclose()

    async def before_write(self, path: Path, before: bytes | None, after: bytes | None, mode: int | None) -> None:
        if self._sandbox:
            self._sandbox.accept(path)
        await self.history.before_write(path, before, after, mode)

    async def wrote(self, path: Path, before: bytes | None, after: bytes | None, mode: int | None) -> None:
        await self.history.wrote(path, before, after, mode)

    async def refresh_mode(self) -> None:
        session, known = self._session, self._session.stored_mode
        with suppress(StoreError):
            self.take_narrower_mode((await session.store.run(session.store.get, session.id)).mode, known)

    def take_narrower_mode(self, stored: str | None, known: str | None) -> None:
        if self._session.take_narrower_mode(stored, known):
            self._conversation.show(ChoicesChanged(mode=True))
            self._conversation.warn(f"The mode is now `{self.mode}`, as chosen in another window.")

    async def coverage(self, *, starts_now: bool = False) -> Coverage:
        return await self.history.coverage(starts_now=starts_now)

    async def sandbox_ready(self) -> bool:
        if problem := await self._load_sandbox().problem():
            notice = f"There is no sandbox, so only read-only or allowed commands run unasked: {problem}"
            self._conversation.warn_once(notice)
        return problem is None

    async def report_left_files(self) -> None:
        """If an agent was killed during a sandboxed command, tell the user of the protected files that are new."""
        if self.may_have_sandbox and any(self._session.home.data_dir.glob("sandbox/*/running/*")):
            await self._load_sandbox().report_left_files()

    def tmp_folder(self) -> Path | None:
        return self._sandbox.tmp_folder() if self._sandbox else None

    def in_private_tmp(self, path: Path) -> Path:
        return self._sandbox.in_private_tmp(path) if self._sandbox and self.mode == "auto" else path

    def _load_sandbox(self) -> Sandbox:
        """Most sessions never need it, so it stays off the start-up path."""
        if self._sandbox is None:
            from acp_agent.workspace.sandbox import layout, sandbox

            async def uncovered() -> list[Path]:
                coverage = await self.coverage()
                return [*coverage.too_large, *coverage.repositories]

            context = layout.SandboxContext(
                self.roots,
                self._session.settings.sandbox,
                self.keyless_environ,
                self.environment,
                self.children,
                self._session.home.data_dir,
                self._private_folders,
                self.readable,
                self.permissions.path_rules,
                self.permissions.allows_host,
                self.permissions.denies_host,
                self._conversation.warn,
                uncovered,
            )
            self._sandbox = sandbox.Sandbox(context)
        return self._sandbox

    def track_changes(self, written: Iterable[Path] | None = None) -> AbstractAsyncContextManager[object]:
        """What changes on disk meanwhile counts as the agent's own work."""
        return self.history.command_running(None if written is None else CommandFacts(written=frozenset(written)))
