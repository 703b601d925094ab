"""Runs a hook, a filter or a driver in the sandbox, for a git that runs outside it.

It runs as a script, so it imports only the standard library and linux.py. Its arguments are a file that describes the
sandbox, and then either `hook NAME ARGUMENTS` or `program ARGV`.
"""

import os
import pickle
import re
import signal
import subprocess
import sys
from collections.abc import Collection, Iterator
from importlib import import_module
from pathlib import Path

# The files in git's data that say which programs git runs.
SETTINGS = ("config", "config.worktree", "hooks", "commondir", "gitdir")
# What a rebase or a cherry-pick has left to do. Git rewrites these as it goes, so they cannot be read-only.
STEPS = ("rebase-merge/git-rebase-todo", "rebase-merge/strategy", "sequencer/opts")
_LFS_HOOK = re.compile(rb'#!/bin/sh\ncommand -v git-lfs [^\n]*\ngit lfs [\w-]+ "\$@"\n?')


def control_files(folder: Path, names: Collection[str] = SETTINGS) -> Iterator[Path]:
    """Those that exist in this git data, and in that of its worktrees and submodules."""
    yield from (folder / name for name in names if os.path.lexists(folder / name))
    for group in ("worktrees", "modules"):
        for parent, children, files in os.walk(folder / group):
            if "HEAD" in files:
                children.clear()
                yield from control_files(Path(parent), names)


def _main(description: str, kind: str, *argv: str) -> None:
    sys.path.append(os.path.dirname(__file__))
    linux = import_module("linux")
    (arguments, variables, markers), outer_names, git_data = pickle.loads(Path(description).read_bytes())
    # Git tells a hook about the index and the commit in variables. The settings that lead here are left behind.
    variables |= {name: value for name, value in os.environ.items() if name[:4] == "GIT_" and name not in outer_names}
    if kind == "hook":
        env = {name: value for name, value in os.environ.items() if name != "GIT_CONFIG_COUNT"}
        folder = subprocess.check_output(["git", "rev-parse", "--git-path", "hooks"], env=env, stdin=subprocess.DEVNULL)
        if not os.access(hook := Path(os.fsdecode(folder.removesuffix(b"\n")), argv[0]).absolute(), os.X_OK):
            return
        if _LFS_HOOK.fullmatch(hook.read_bytes()):  # it uploads with the user's login, and runs nothing of the project
            os.execvp("git", ["git", "lfs", *argv])
        # As process 1, this shell takes along what the hook leaves running, which could change git's data later.
        arguments.append("--as-pid-1")
        argv = ("/bin/sh", "-c", '"$@"; exit', "sh", str(hook), *argv[1:])
    else:  # a filter runs while git does, so its changes could not be told from git's
        for at, each in enumerate(arguments):
            if isinstance(each, Path) and each in git_data:
                arguments[at - 1] = "--ro-bind-fd"
    cwd, mounted = Path.cwd(), [each for each in arguments if isinstance(each, Path)]
    if not any(map(cwd.is_relative_to, mounted)):  # a work tree that git has only just made
        at = arguments.index("--remount-ro")
        arguments[at:at] = ["--bind-fd", cwd, str(cwd), "--ro-bind-fd", cwd / ".git", str(cwd / ".git")]
    os.closerange(3, 1 << 16)
    # Git may have removed a protected file since.
    for at in reversed([at for at, each in enumerate(arguments) if isinstance(each, Path) and not each.exists()]):
        del arguments[at - 1 : at + 2]
    arguments += ["--args", linux.variables_as_arguments(variables), "--chdir", str(cwd), "--", *argv]
    descriptors: list[int] = []
    words = linux.opened(arguments, descriptors)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    if kind != "hook":
        os.execve(words[0], words, markers)
    before = _stamps(git_data)
    status = subprocess.call(words, env=markers, close_fds=False)
    if changed := _stamps(git_data) ^ before:
        print(f"Git was stopped, since a hook changed {min(changed)[0]}, which can name a program.", file=sys.stderr)
        os.kill(0, signal.SIGTERM)  # the whole line, since git ignores the status of most hooks
    sys.exit(status)


def _stamps(git_data: Collection[Path]) -> set[tuple[Path, int]]:
    """A repository's own `config` is left out: it is read-only, and editors write it at any time."""
    files = (file for data in git_data for file in control_files(data, SETTINGS + STEPS))
    return {(file, file.lstat().st_ctime_ns) for file in files if file.name != "config" or file.parent not in git_data}


if __name__ == "__main__":
    _main(*sys.argv[1:])
