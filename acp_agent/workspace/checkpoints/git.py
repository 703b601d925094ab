"""Git for checkpoints, where a failure is a CheckpointError. Everything here blocks."""

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from acp_agent.workspace.checkpoints.errors import CheckpointError, TooLarge
from acp_agent.workspace.process.git import (
    GIT_SECONDS,
    failure_of,
    records_of,
    run_git,
    setting_options,
    without_filters,
)
from acp_agent.workspace.process.programs import find_program
from acp_agent.workspace.roots import Roots

_INHERITED_VARIABLES = ("PATH", "SYSTEMROOT", "LD_LIBRARY_PATH", "DEVELOPER_DIR")


@dataclass(frozen=True, slots=True)
class Git:
    program: Path
    cwd: Path
    env: Mapping[str, str]
    options: Sequence[str] = ()  # these go before the subcommand

    def run(self, *arguments: str, stdin: bytes = b"", seconds: float = GIT_SECONDS) -> bytes:
        with _as_checkpoint_error():
            done = run_git(self.program, [*self.options, *arguments], self.cwd, self.env, stdin=stdin, seconds=seconds)
        if done.returncode:
            raise CheckpointError(f"git failed: {failure_of(done)}")
        return done.stdout

    def records(self, command: str, *arguments: str) -> list[str]:
        """The output of a command that takes `-z`."""
        return records_of(self.run(command, "-z", *arguments))

    def without_filters(self) -> "Git":
        with _as_checkpoint_error():
            return replace(self, options=[*self.options, *without_filters(self.program, self.cwd, self.env)])


@contextmanager
def _as_checkpoint_error() -> Iterator[None]:
    try:
        yield
    except subprocess.TimeoutExpired as error:
        raise TooLarge(f"git took more than {error.timeout:.0f} s to read it") from None
    except OSError as error:
        raise CheckpointError(f"git could not be started: {error}") from error


def lines(items: Iterable[str]) -> bytes:
    """Input for a command that was given `-z`."""
    return b"".join(os.fsencode(item) + b"\0" for item in items)


def literal(name: str) -> str:
    return f":(literal){name}"


def find_git(environ: Mapping[str, str], roots: Roots) -> Path:
    if (found := find_program("git", environ, roots)) is None:
        raise CheckpointError("git is not installed")
    return found


class PrivateGit:
    """Makes a git that ignores the user's own configuration, hooks and filters."""

    def __init__(self, environ: Mapping[str, str], roots: Roots) -> None:
        self.environ = environ
        self._roots = roots

    @property
    def home(self) -> str:
        return self.environ.get("HOME") or self.environ.get("USERPROFILE") or os.path.expanduser("~")

    @cached_property
    def program(self) -> Path:
        return find_git(self.environ, self._roots)

    def at(self, git_dir: Path, work_tree: Path, index: Path | None = None, *settings: str) -> Git:
        env = {name: value for name, value in self.environ.items() if name.upper() in _INHERITED_VARIABLES} | {
            "GIT_DIR": str(git_dir),
            "GIT_WORK_TREE": str(work_tree),
            "GIT_INDEX_FILE": str(index or git_dir / "no-index"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "HOME": str(git_dir / "no-home"),
            "MALLOC_TOP_PAD_": str(2**20),  # or glibc gives zlib's memory back and asks for it again with every file
        }
        fixed = (
            "core.looseCompression=1",
            "core.longPaths=true",
            f"core.fileMode={sys.platform != 'win32'}",
            f"core.ignoreCase={sys.platform in ('win32', 'darwin')}",
        )
        return Git(self.program, work_tree, env, setting_options(*fixed, *settings))
