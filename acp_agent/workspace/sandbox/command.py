"""One command in the sandbox, from its launch until the last of its processes has ended."""

import os
from collections.abc import Collection
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from acp_agent.workspace.process.children import MARKER_PREFIX
from acp_agent.workspace.process.shell import Launch
from acp_agent.workspace.sandbox import linux
from acp_agent.workspace.sandbox.mounts import FileView
from acp_agent.workspace.sandbox.proxy import HostGate
from acp_agent.workspace.sandbox.variables import sandbox_variables


@dataclass(frozen=True, slots=True)
class SandboxRequest:
    """How a command is to be confined. The paths are real, and the user has approved all of it."""

    cwd: Path
    read_only: bool = False
    writes_git: bool = False
    makes_repository: bool = False  # as `git worktree add` does, so that new git settings are expected
    background: bool = False
    read: Collection[Path] = ()
    write: Collection[Path] = ()
    ports: Collection[int] = ()
    hosts: Collection[str] = ()


@dataclass(eq=False)
class SandboxedCommand:
    request: SandboxRequest
    gate: HostGate
    passed_variables: Collection[str]
    view: FileView = field(default_factory=lambda: FileView((), {}))
    hidden: list[Path] = field(default_factory=list)
    argv: list[str | int] = field(default_factory=list)
    proxy_port: int | None = None
    is_checked: bool = False  # whether the project was checked for new protected files after it ended
    ended: anyio.Event = field(default_factory=anyio.Event)
    call_ended: anyio.Event = field(default_factory=anyio.Event)
    network: AsyncExitStack = field(default_factory=AsyncExitStack)  # closes its proxy and its forwarded ports
    _descriptors: ExitStack = field(default_factory=ExitStack)

    def __post_init__(self) -> None:
        # bubblewrap keeps the write end open for as long as any process of the command lives.
        self._lifeline_end, write_end = os.pipe()
        self._lifeline = self.inherit(write_end)

    def inherit(self, descriptor: int) -> int:
        self._descriptors.callback(os.close, descriptor)
        return descriptor

    def confine(self, launch: Launch) -> Launch:
        env = sandbox_variables(launch.env, self.passed_variables, self.proxy_port)
        # bubblewrap sets these only for the command. LD_PRELOAD, for one, must not reach a program outside.
        words = [word for name, value in env.items() if name for word in ("--setenv", name, value)]
        variables = self.inherit(linux.unnamed_file(b"".join(os.fsencode(word) + b"\0" for word in words)))
        rules = self.inherit(linux.unnamed_file(linux.seccomp_filter()))
        options: list[str | int] = ["--args", variables, "--seccomp", rules, "--sync-fd", self._lifeline]
        argv = [*self.argv, *options, "--chdir", str(launch.cwd), "--", *launch.argv]
        return Launch(argv, {name: value for name, value in env.items() if name.startswith(MARKER_PREFIX)}, Path("/"))

    def close_descriptors(self) -> None:
        """Call this once it has started, or has failed to."""
        self._descriptors.close()

    async def wait_until_ended(self) -> None:
        try:
            await anyio.wait_readable(self._lifeline_end)
        finally:
            os.close(self._lifeline_end)
            self.ended.set()
