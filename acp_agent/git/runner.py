"""Runs git for the agent's own purposes.

The agent runs git unasked and outside the sandbox, perhaps in a repository that a sandboxed command has set up. So git
must not fetch, refresh the user's index, or run a program that a configuration names. `Git` sees to most of that.
A command that reads the work tree or writes an index also needs `without_filters`, and one that can print a diff needs
`--no-ext-diff` and `--no-textconv`.
"""

import math
import os
import subprocess
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from io import BytesIO
from itertools import accumulate, groupby
from pathlib import Path
from typing import Self

_SETTINGS = ("-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}", "-c", "log.showSignature=false")
_BATCH_BYTES = 64 * 2**20
_EMPTY_VARIABLE = "ACP_AGENT_EMPTY"
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",  # or `git status` rewrites the index
    # A partial clone would fetch what it lacks, by a program of its choice. Only newer versions know the first.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    "LC_ALL": "C",
    _EMPTY_VARIABLE: "",
}


class GitError(Exception):
    """The message is a phrase that completes a sentence such as "Cannot review the changes: ..."."""


@dataclass(frozen=True)
class Git:
    program: Path | None  # None where git is not installed
    cwd: Path
    env: Mapping[str, str]
    options: tuple[str, ...] = ()  # these go before the subcommand
    seconds: float = 20.0

    def attempt(self, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        """The caller judges the exit code. Raises GitError if git cannot start or does not finish."""
        if self.program is None:
            raise GitError("git is not installed")
        argv = [str(self.program), *_SETTINGS, *self.options, *arguments]
        env = {**self.env, **_VARIABLES}
        flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
        try:
            return subprocess.run(
                argv, input=stdin, capture_output=True, cwd=self.cwd, env=env, timeout=self.seconds, creationflags=flags
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"git took more than {self.seconds:.0f} s") from None
        except (OSError, ValueError) as error:
            raise GitError(f"git could not be started: {error}") from error

    def run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Raises GitError unless git succeeds."""
        done = self.attempt(*arguments, stdin=stdin)
        if done.returncode:
            reason = " ".join(done.stderr.decode(errors="replace").split())[:300] or f"exit code {done.returncode}"
            raise GitError(f"git failed: {reason}")
        return done.stdout

    def records(self, command: str, *arguments: str, stdin: bytes = b"") -> list[str]:
        """The output of a command that takes `-z`. Raises GitError."""
        return os.fsdecode(self.run(command, "-z", *arguments, stdin=stdin)).split("\0")[:-1]

    def ask(self, *arguments: str) -> str:
        """The output without the space around it, or nothing if git fails."""
        with suppress(GitError):
            if not (done := self.attempt(*arguments)).returncode:
                return os.fsdecode(done.stdout).strip()
        return ""

    def with_settings(self, *settings: str) -> Self:
        """Each setting is `name=value`."""
        return replace(self, options=(*self.options, *(word for each in settings for word in ("-c", each))))

    def without_filters(self) -> Self:
        """Turns off the programs through which git would pass files. Raises GitError."""
        options: list[str] = []
        for name in self.records("config", "--name-only", "--list"):
            if name.startswith("filter."):
                # `-c` cannot name a filter with a "=". A git that is too old for the other option refuses to run.
                options += [f"--config-env={name}={_EMPTY_VARIABLE}"] if "=" in name else ["-c", f"{name}="]
        return replace(self, options=(*self.options, *options))


def object_sizes(git: Git, names: Collection[str], prefix: str = "") -> list[bytes]:
    """In digits, or other words for an object that is missing. `prefix` goes before each name. Raises GitError."""
    question = os.fsencode(prefix + f"\n{prefix}".join(names))
    return git.run("cat-file", "--buffer", "--batch-check=%(objectsize)", stdin=question).splitlines() if names else []


def read_objects(git: Git, names: Collection[str], max_bytes: float = math.inf) -> Iterator[tuple[str, bytes]]:
    """Those that exist and are no larger, with their contents. Raises GitError."""
    answers = zip(names, object_sizes(git, names), strict=True)
    sizes = {name: int(size) for name, size in answers if size.isdigit() and int(size) <= max_bytes}
    totals = dict(zip(sizes, accumulate(sizes.values()), strict=True))
    for batch in (list(group) for _, group in groupby(sizes, lambda name: totals[name] // _BATCH_BYTES)):
        output = BytesIO(git.run("cat-file", "--buffer", "--batch", stdin=os.fsencode("\n".join(batch))))
        for name in batch:
            output.readline()  # its header
            yield name, output.read(sizes[name] + 1)[:-1]


def nul_separated(items: Iterable[str]) -> bytes:
    """Input for a command that was given `-z`."""
    return b"".join(os.fsencode(item) + b"\0" for item in items)


def literal(name: str) -> str:
    """A pathspec in which no character is a wildcard."""
    return f":(literal){name}"
