"""Runs git. Everything here blocks."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from acp_agent.workspace.checkpoints.errors import CheckpointError, TooLarge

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


def lines(items: Iterable[str]) -> bytes:
    """Input for a command that was given `-z`."""
    return b"".join(os.fsencode(item) + b"\0" for item in items)


def literal(name: str) -> str:
    return f":(literal){name}"


def find_git(environ: Mapping[str, str]) -> str:
    found = shutil.which("git", path=os.pathsep.join([environ.get("PATH", ""), os.defpath]).lstrip(os.pathsep))
    if found is None or not os.path.isabs(found):  # a relative one could be the project's own file
        raise CheckpointError("git is not installed")
    return found


def private_git(environ: Mapping[str, str], git_dir: Path, work_tree: Path, index: Path, *settings: str) -> Git:
    """A git that ignores the user's repository, configuration, hooks or filters."""
    env = {name: value for name, value in environ.items() if name.upper() in _INHERITED_VARIABLES} | {
        "GIT_DIR": str(git_dir),
        "GIT_WORK_TREE": str(work_tree),
        "GIT_INDEX_FILE": str(index),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        "HOME": str(git_dir),
        "LC_ALL": "C",
        "MALLOC_TOP_PAD_": str(2**20),  # or glibc gives zlib's memory back and asks for it again with every file
    }
    fixed = (
        "core.looseCompression=1",
        "core.longPaths=true",
        f"core.fileMode={sys.platform != 'win32'}",
        f"core.ignoreCase={sys.platform in ('win32', 'darwin')}",
    )
    return Git(find_git(environ), work_tree, env, (*fixed, *settings))
