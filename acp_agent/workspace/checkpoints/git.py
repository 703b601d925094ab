"""Runs git. Everything here blocks."""

import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from acp_agent.workspace.checkpoints.errors import CheckpointError, TooLarge
from acp_agent.workspace.process.programs import find_program
from acp_agent.workspace.roots import Roots

LISTING_SECONDS = 20.0

_NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)
_INHERITED_VARIABLES = ("PATH", "SYSTEMROOT", "LD_LIBRARY_PATH", "DEVELOPER_DIR")


@dataclass(frozen=True, slots=True)
class Git:
    program: str
    cwd: Path
    env: Mapping[str, str]
    settings: tuple[str, ...] = ()  # each `name=value`

    def run(self, *arguments: str, stdin: bytes = b"", seconds: float = LISTING_SECONDS) -> bytes:
        options = [word for setting in self.settings for word in ("-c", setting)]
        try:
            done = subprocess.run(
                [self.program, *options, *arguments],
                input=stdin,
                capture_output=True,
                cwd=self.cwd,
                env=self.env,
                timeout=seconds,
                creationflags=_NO_WINDOW,
            )
        except subprocess.TimeoutExpired:
            raise TooLarge(f"git took more than {seconds:g} s to read it") from None
        except OSError as error:
            raise CheckpointError(f"git could not be started: {error}") from error
        if done.returncode:
            message = " ".join(done.stderr.decode(errors="replace").split())[:300]
            raise CheckpointError(f"git failed: {message or f'exit code {done.returncode}'}")
        return done.stdout

    def records(self, command: str, *arguments: str) -> list[str]:
        """The output of a command that takes `-z`."""
        return os.fsdecode(self.run(command, "-z", *arguments)).split("\0")[:-1]


def without_filters(git: Git) -> Git:
    """`git status` would otherwise run the programs that a repository's configuration names as filters."""
    filters = [name for name in git.records("config", "--list", "--name-only") if name.startswith("filter.")]
    emptied = {"GIT_CONFIG_COUNT": str(len(filters))}  # not by `-c`, since a filter's name may hold a "="
    for number, name in enumerate(filters):
        emptied |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": ""}
    return replace(git, env={**git.env, **emptied})


def lines(items: Iterable[str]) -> bytes:
    """Input for a command that was given `-z`."""
    return b"".join(os.fsencode(item) + b"\0" for item in items)


def literal(name: str) -> str:
    return f":(literal){name}"


def find_git(environ: Mapping[str, str], roots: Roots) -> str:
    if (found := find_program("git", environ, roots)) is None:
        raise CheckpointError("git is not installed")
    return str(found)


class PrivateGit:
    """Makes a git that ignores the user's own configuration, hooks and filters."""

    def __init__(self, environ: Mapping[str, str], roots: Roots) -> None:
        self.environ = environ
        self._roots = roots

    @property
    def home(self) -> str:
        return self.environ.get("HOME") or self.environ.get("USERPROFILE") or os.path.expanduser("~")

    @cached_property
    def program(self) -> str:
        return find_git(self.environ, self._roots)

    def at(self, git_dir: Path, work_tree: Path, index: Path | None = None, *settings: str) -> Git:
        env = {name: value for name, value in self.environ.items() if name.upper() in _INHERITED_VARIABLES} | {
            "GIT_DIR": str(git_dir),
            "GIT_WORK_TREE": str(work_tree),
            "GIT_INDEX_FILE": str(index or git_dir / "no-index"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_ALLOW_PROTOCOL": "",  # a partial clone would fetch what it lacks, by a program of its choice
            "HOME": str(git_dir / "no-home"),
            "LC_ALL": "C",
            "MALLOC_TOP_PAD_": str(2**20),  # or glibc gives zlib's memory back and asks for it again with every file
        }
        fixed = (
            "core.fsmonitor=false",
            "core.looseCompression=1",
            "core.longPaths=true",
            f"core.fileMode={sys.platform != 'win32'}",
            f"core.ignoreCase={sys.platform in ('win32', 'darwin')}",
        )
        return Git(self.program, work_tree, env, (*fixed, *settings))
