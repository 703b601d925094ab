"""Runs git for the agent's own purposes. Everything here blocks.

The agent runs git unasked and outside the sandbox, perhaps in a repository that a sandboxed command has set up. So git
must not fetch, refresh the user's index, or run a program that a configuration names. `run_git` sees to most of that.
A command that reads the work tree or writes an index also needs `without_filters`, and one that can print a diff needs
`--no-ext-diff` and `--no-textconv`.
"""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

GIT_SECONDS = 20.0

_SETTINGS = ("core.fsmonitor=false", f"core.hooksPath={os.devnull}", "log.showSignature=false")
_EMPTY_VARIABLE = "ACP_AGENT_EMPTY"
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",  # or `git status` rewrites the index
    # A partial clone would fetch what it lacks, by a program of its choice. Only newer versions know the first.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    "LC_ALL": "C",
    _EMPTY_VARIABLE: "",
}


def run_git(
    program: Path,
    arguments: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    *,
    stdin: bytes = b"",
    seconds: float = GIT_SECONDS,
) -> subprocess.CompletedProcess[bytes]:
    """Raises OSError or TimeoutExpired. The caller judges the exit code."""
    return subprocess.run(
        [str(program), *setting_options(*_SETTINGS), *arguments],
        input=stdin,
        capture_output=True,
        cwd=cwd,
        env={**env, **_VARIABLES},
        timeout=seconds,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def without_filters(program: Path, cwd: Path, env: Mapping[str, str], *, seconds: float = GIT_SECONDS) -> list[str]:
    """Options that turn off the programs through which git would pass files. Raises OSError or TimeoutExpired."""
    listing = run_git(program, ["config", "-z", "--name-only", "--list"], cwd, env, seconds=seconds)
    if listing.returncode:
        raise OSError(failure_of(listing))
    options = []
    for name in records_of(listing.stdout):
        if name.startswith("filter."):
            # `-c` cannot name a filter with a "=". A git that is too old for the other option refuses to run.
            options += [f"--config-env={name}={_EMPTY_VARIABLE}"] if "=" in name else setting_options(f"{name}=")
    return options


def setting_options(*settings: str) -> list[str]:
    """Each setting is `name=value`."""
    return [word for setting in settings for word in ("-c", setting)]


def records_of(output: bytes) -> list[str]:
    """For a command that was given `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def failure_of(done: subprocess.CompletedProcess[bytes]) -> str:
    return " ".join(done.stderr.decode(errors="replace").split())[:300] or f"exit code {done.returncode}"
