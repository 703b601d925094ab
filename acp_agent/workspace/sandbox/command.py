"""One command in the sandbox, from its launch until the last of its processes has ended."""

import os
import shlex
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from acp_agent.workspace.process.children import MARKER_PREFIX
from acp_agent.workspace.process.shell import Launch, RunningCommand
from acp_agent.workspace.sandbox import linux
from acp_agent.workspace.sandbox.git import OutsideGit
from acp_agent.workspace.sandbox.home import sandbox_variables
from acp_agent.workspace.sandbox.mounts import FileView
from acp_agent.workspace.sandbox.proxy import HostGate

# When memory runs out, the kernel then kills the command, and not the editor.
_FIRST_TO_GO = "echo 1000 2>&- >/proc/self/oom_score_adj; "
_SPARE_BYTES = 512 << 20  # a command leaves this much of a disk, or a tenth of a small one
_FULL_BYTES = 1 << 20  # a command that starts with less is probably there to clean up
_FASTEST_WRITE = 8 << 30  # bytes a second
_LAST_PROCESS_SECONDS = 0.5


class SandboxRequest(NamedTuple):
    """How a command is to be confined. The paths are real, and the user has approved all of it."""

    cwd: Path = Path()
    read_only: bool = False  # the mode, which has no network either
    only_reads: bool = False  # by its mode or its words; the project is then read-only, and needs no check afterwards
    writes_git: bool = False
    checks_out: bool = False  # as `git switch` does, so that new tracked settings are expected
    makes_repository: bool = False  # as `git worktree add` does, so that new git settings are expected
    # For a git that runs outside, the folders that it works in. Only the programs that it starts are confined.
    git_outside: Collection[Path] = ()
    background: bool = False
    read: Collection[Path] = ()
    write: Collection[Path] = ()
    ports: Collection[int] = ()
    hosts: Collection[str] = ()
    written: Collection[Path] = ()  # what its line names as written
    named: Collection[Path] = ()  # whatever its line may name


class SandboxedCommand:
    def __init__(self, request: SandboxRequest, gate: HostGate, passed_variables: Collection[str]) -> None:
        self.request = request
        self.gate = gate
        self._passed_variables = passed_variables
        self.added_variables = {"UV_LINK_MODE": "copy"}  # uv would try to hard-link across mounts, and warn
        if request.hosts:  # Node 22 warns about it in every process
            self.added_variables["NODE_USE_ENV_PROXY"] = "1"
        self.view = FileView()
        self.hidden: list[Path] = []
        self.arguments: list[linux.Argument] = []  # these start bubblewrap
        self.outside: OutsideGit | None = None
        self.doubtful: list[Path] = []  # hooks and settings that git must not use outside unasked
        self.full_disk: Path | None = None  # a folder on the disk for whose sake it was stopped
        self.proxy_port: int | None = None
        self.record: Path | None = None  # lets the next session check the project, should this one be killed
        self.needs_check = False  # whether it may have made protected files that nobody has looked for
        self.ended, self.call_ended = anyio.Event(), anyio.Event()
        self.network = ExitStack()  # closes its proxy and its forwarded ports
        self._process: RunningCommand | None = None
        # bubblewrap keeps the write end open for as long as any process of the command lives.
        self._lifeline_end, self._lifeline = os.pipe()
        self._descriptors = [self._lifeline]  # to be inherited

    @property
    def can_write_git(self) -> bool:
        return self.request.writes_git and not self.request.git_outside and not self.ended.is_set()

    def confine(self, launch: Launch) -> Launch:
        """Raises OSError."""
        shell, *script = launch.argv  # `-c` and a text, or a file
        text = _FIRST_TO_GO + (script[1] if script[0] == "-c" else shlex.join([".", script[0]]))
        env = sandbox_variables(self.added_variables | dict(launch.env), self._passed_variables, self.proxy_port)
        markers = {name: value for name, value in env.items() if name.startswith(MARKER_PREFIX)}
        arguments = [*self.arguments, "--seccomp", linux.seccomp_filter()]
        if self.outside:
            text, env = self.outside.redirect_programs(text, launch.env, (arguments, env, markers))
            return Launch([shell, "-c", text], env, launch.cwd, self._descriptors)
        argv = linux.opened([*arguments, "--args", linux.variables_as_arguments(env)], self._descriptors)
        argv += ["--sync-fd", str(self._lifeline), "--chdir", str(launch.cwd), "--", shell, "-c", text]
        return Launch(argv, markers, Path("/"), self._descriptors)

    def started(self, process: RunningCommand) -> None:
        self._process = process
        linux.close_all(self._descriptors)

    def end_call(self) -> None:
        """The tool call is over, whether or not the command has started or ended."""
        linux.close_all(self._descriptors)
        self.call_ended.set()

    async def left_running(self) -> bool:
        """Call it once the shell has exited. bubblewrap's own process ends a moment later, unless others remain."""
        with anyio.move_on_after(_LAST_PROCESS_SECONDS):
            await self.ended.wait()
        return not self.ended.is_set()

    async def wait_until_ended(self, folders: Iterable[Path]) -> None:
        """Meanwhile it is killed if it is about to fill the disk of one of these folders."""
        try:
            floors = dict(_floors(folders))
            while True:
                with anyio.move_on_after(self._check_disks(floors)):
                    return await anyio.wait_readable(self._lifeline_end)
        finally:
            os.close(self._lifeline_end)
            self.ended.set()

    def _check_disks(self, floors: Mapping[Path, int]) -> float:
        """Returns the seconds until the next check."""
        seconds = 1.0
        for folder, floor in floors.items():
            with suppress(OSError):
                room = shutil.disk_usage(folder).free - floor
                seconds = min(seconds, max(room / _FASTEST_WRITE, 0.002))
                if room <= 0 and self._process and not self.full_disk:
                    self.full_disk = folder
                    self._process.terminate(0)
        return seconds


def _floors(folders: Iterable[Path]) -> Iterator[tuple[Path, int]]:
    """One folder on each disk, with the bytes that must stay free there."""
    for folder in {os.stat(each).st_dev: each for each in filter(os.path.exists, folders)}.values():
        with suppress(OSError):
            if (disk := shutil.disk_usage(folder)).free >= _FULL_BYTES:
                yield folder, min(_SPARE_BYTES, disk.total // 10, disk.free // 2)
