"""A session's sandbox.

One holder process (holder.py) owns a private network and copy-on-write package caches. Each command joins it, and gets
its own process tree and its own view of the files (mounts.py): the system read-only, a private home (home.py) and /tmp,
and the project without its secrets and protected files (project.py). Its only way out is a proxy (proxy.py).
An approved line of git runs outside, and only the programs that git starts are confined (git.py).

The permission policy decides whether a command runs here. This package asks the user nothing itself.
"""

import asyncio
import os
import tempfile
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import anyio

from acp_agent.notices import GivenNotices
from acp_agent.workspace.process.children import KILL_WAIT_SECONDS
from acp_agent.workspace.process.shell import ShellError
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.sandbox.command import SandboxedCommand, SandboxRequest
from acp_agent.workspace.sandbox.explain import MAX_NAMED, Explanation
from acp_agent.workspace.sandbox.holder import Holder, SandboxUnavailable
from acp_agent.workspace.sandbox.layout import Layout, SandboxContext
from acp_agent.workspace.sandbox.network import PrivateNetwork
from acp_agent.workspace.sandbox.project import RUNNING, set_aside
from acp_agent.workspace.sandbox.proxy import HostGate, serve
from acp_agent.workspace.secrets import is_protected


class Sandbox:
    def __init__(self, context: SandboxContext) -> None:
        self.context = context
        self.allowed_next: set[str] = set()  # hosts that were allowed only after their command had given up
        self._rejected_hosts: set[str] = set()
        self._lock = anyio.Lock(fast_acquire=True)
        self._problem: str | None = None
        self._network: PrivateNetwork | None = None
        self._layout: Layout | None = None
        self._commands: dict[SandboxedCommand, asyncio.Task[None]] = {}
        self._notices = GivenNotices()

    @property
    def layout(self) -> Layout:
        assert self._layout, "no command has been set up"
        return self._layout

    async def problem(self) -> str | None:
        """Why the sandbox cannot be used. The first call tries it, and a later one replaces a holder that has died."""
        async with self._lock:
            if self._problem is None and not (self._network and self._network.holder.is_alive):
                await self._stop_holder()
                try:
                    self._check_settings()
                    self._make_tmp()
                    self._network = PrivateNetwork(Holder(self.context.children))
                    await self._network.holder.start()
                except SandboxUnavailable as error:
                    self._problem = str(error)
                    await self._stop_holder()
        return self._problem

    async def report_left_files(self) -> None:
        """Tell the user of the protected files that a killed agent could not ask about."""
        if any(self.context.storage.glob(f"{RUNNING}/*")):
            async with self._lock:
                with suppress(OSError):
                    await self._open_layout()

    def new_command(self, request: SandboxRequest) -> SandboxedCommand:
        """Next comes `set_up`. Whatever happens, call the command's `end_call` at the end."""
        allowed = {*request.hosts, *self.allowed_next}
        gate = HostGate(self.context.denies_host, self._is_granted, self._rejected_hosts, allowed)
        command = SandboxedCommand(request, gate, self.context.settings.env)
        self._commands[command] = asyncio.create_task(self._clean_up_after(command))
        return command

    async def set_up(self, command: SandboxedCommand) -> None:
        """Raises ShellError."""
        context, request = self.context, command.request
        if problem := await self.problem():
            raise not_run(f"the sandbox has stopped working: {problem}")
        for path in (*request.read, *request.write):
            if problem := context.grant_problem(path):
                raise not_run(f"{problem} Ask for less, or for `access.outside`.")
        if request.git_outside and any(each.can_write_git for each in self._commands):
            raise not_run("a job can still write git's data. Stop that job first.")
        try:
            async with self._lock:
                assert self._network
                network, layout = self._network, await self._open_layout()
                uncovered = await context.uncovered() if context.uncovered and not request.only_reads else ()
                is_alone = not any(each.needs_check for each in self._commands)
                for path in [] if is_alone else await anyio.to_thread.run_sync(layout.guard.find_new, SandboxRequest()):
                    self.report(path)
                await anyio.to_thread.run_sync(layout.arrange, command, network.holder, uncovered, is_alone)
                if not request.read_only and (request.hosts or request.ports or not request.only_reads):
                    proxy = partial(serve, command.gate, await context.environment.get())
                    serving = network.serving(proxy, {*request.ports, *context.settings.ports})
                    command.proxy_port = command.network.enter_context(serving)
        except OSError as error:
            raise not_run(f"the sandbox could not be set up: {error}") from error
        self.allowed_next.clear()

    async def new_files(self, command: SandboxedCommand) -> list[Path]:
        """The protected files that have appeared since it started. Confirm, discard or report each."""
        if not command.needs_check:
            return []
        has_ended = command.ended.is_set()
        request = command.request if has_ended else command.request._replace(background=True)
        new = await anyio.to_thread.run_sync(self.layout.guard.find_new, request)
        command.needs_check = not has_ended
        return new

    def report(self, path: Path, written: Collection[Path] = ()) -> str:
        """Tell the user of a file that nobody was asked about. It may be theirs, unless a command has `written` it."""
        state = "Check it, unless you made it."
        if any(each.is_relative_to(path) for each in written):
            with suppress(OSError):
                state = f"It was renamed to {set_aside(path).name}; rename it back to keep it."
        name = self.context.roots.display(path)
        notice = f"{name} appeared while a command ran, and it controls what git, the editor or the agent runs. {state}"
        self.context.warn(notice)
        # Git's data, and what only git's settings name, stay unconfirmed: git does not run outside before an answer.
        if ".git" not in path.parts and is_protected(Path(path.name)):
            self.layout.guard.unconfirmed(remove=[path])
        return notice

    def accept(self, path: Path) -> None:
        """The agent's own tools are writing this file, so it is not a command's."""
        if self._layout:
            self._layout.guard.accept(real_path(path))

    def tmp_folder(self) -> Path | None:
        return self.context.tmp if self._network else None

    def in_private_tmp(self, path: Path) -> Path:
        """The file that commands see at this path, if that is in /tmp and only they have it or nobody does."""
        context = self.context
        if not (self._network and path.is_relative_to("/tmp")) or context.roots.contains(path):
            return path
        if any(map(path.is_relative_to, context.own_folders)):
            return path
        private = context.tmp / path.relative_to("/tmp")
        return private if os.path.isfile(private) or not os.path.exists(path) or path == Path("/tmp") else path

    async def notes(self, command: SandboxedCommand, line: str, output: str, *, failed: bool) -> list[str]:
        """What the model should know about the sandbox's part in a result."""
        gate = command.gate
        notes = [f"No connection to {host}: {reason}." for host, reason in list(gate.refused.items())[:MAX_NAMED]]
        gate.refused.clear()
        if command.full_disk:
            notes.append(f"It was stopped, because the disk of {command.full_disk} was nearly full. Free some space.")
        if command.outside and not failed:
            return notes
        for host in gate.waiting if command.ended.is_set() else ():
            notes.append(f"It gave up on {host} before the user was asked; ask with `access.hosts`.")
        for host in sorted(self.allowed_next):
            notes.append(f"The user allowed {host} after the command had given up. The next one may use it.")
        if taken := sorted(filter(self._notices.is_new, self._network.unpublished if self._network else ())):
            notes.append(f"The user cannot reach port {taken[0]}, since it is taken on their side. Use another.")
        explanation = Explanation(self.layout, command, line, output, failed=failed)
        if failed or command.request.write:  # only then may it block
            return notes + await anyio.to_thread.run_sync(explanation.notes, self._notices)
        return notes + explanation.notes(self._notices)

    async def aclose(self) -> None:
        """Call this after the session's children have been killed."""
        with anyio.CancelScope(shield=True):
            if tasks := list(self._commands.values()):
                for task in (await asyncio.wait(tasks, timeout=5 * KILL_WAIT_SECONDS))[1]:
                    task.cancel()
            await self._stop_holder()
            if self._layout:
                await anyio.to_thread.run_sync(self._layout.close)

    def _is_granted(self, host: str) -> bool:
        return any(fnmatchcase(host, each) for each in self.context.settings.hosts) or self.context.allows_host(host)

    def _check_settings(self) -> None:
        context = self.context
        if not context.settings.enabled:
            raise SandboxUnavailable("it is turned off by `enabled = false` under `[sandbox]`.")
        # The temporary folder holds the scripts that other sessions run outside the sandbox.
        for name, folder in (("home", context.home.real), ("temporary", real_path(Path(tempfile.gettempdir())))):
            if any(map(folder.is_relative_to, context.tops)):
                raise SandboxUnavailable(f"this project contains your whole {name} folder. Open a narrower folder.")
        for path in (*context.read, *context.write):
            if problem := context.grant_problem(path):
                raise SandboxUnavailable(f"{problem} Remove it from the `[sandbox]` settings.")

    def _make_tmp(self) -> None:
        try:
            self.context.children.folder()
            self.context.tmp.mkdir(exist_ok=True)
        except OSError as error:
            raise SandboxUnavailable(f"the temporary folder cannot be written: {error}.") from error

    async def _stop_holder(self) -> None:
        network, self._network = self._network, None
        if network:
            await network.aclose()

    async def _open_layout(self) -> Layout:
        if self._layout is None:
            self._layout = await anyio.to_thread.run_sync(Layout, self.context, await self.context.environment.get())
            for path in await anyio.to_thread.run_sync(self._layout.guard.left_by_kill):
                self.report(path)
        return self._layout

    async def _clean_up_after(self, command: SandboxedCommand) -> None:
        """A task outside any task group, since a command's processes may outlive the call that started them."""
        context = self.context
        try:
            with command.network:
                folders = (*command.request.write, *context.real_roots, context.data_dir, *context.children.folders)
                await command.wait_until_ended(folders)
            await command.call_ended.wait()
            for path in await self.new_files(command):
                self.report(path, command.request.written)
            if command.record:
                with suppress(OSError):
                    command.record.unlink()
        finally:
            del self._commands[command]


def not_run(reason: str) -> ShellError:
    return ShellError(f"The command was not run, because {reason}")
