"""Where commands run. LocalShell implements Shell here, and `acp/` does for an editor's terminal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from acp_agent.workspace.process.output import Output
from acp_agent.workspace.process.statuses import StatusReports


class ShellError(Exception):
    """The command could not be started."""


@dataclass(frozen=True, slots=True)
class Launch:
    """How to start a process. An int in `argv` is an open file descriptor, which the process inherits."""

    argv: Sequence[str | int]
    env: Mapping[str, str]
    cwd: Path

    @property
    def descriptors(self) -> list[int]:
        return [word for word in self.argv if isinstance(word, int)]


@dataclass(frozen=True, slots=True)
class ShellCommand:
    text: str
    cwd: Path
    reports: StatusReports | None = None  # give these to its Output too
    confine: Callable[[Launch], Launch] | None = None  # puts the launch into a sandbox


class ShellProcess(Protocol):
    @property
    def terminal_id(self) -> str | None:
        """The editor's terminal that shows it."""

    @property
    def exit_code(self) -> int | None:
        """None while it runs; 128 + N after signal N."""

    @property
    def left_running(self) -> bool:
        """Whether a process that it started still had its stdout open when it exited."""

    async def wait(self) -> int:
        """Wait until it has exited and its Output is complete."""

    def kill(self) -> None:
        """Kill it and its descendants. Never waits, so it is safe during a cancel."""


class Shell(Protocol):
    async def start(self, command: ShellCommand, output: Output) -> ShellProcess:
        """Raises ShellError. A cancel leaves nothing running."""
