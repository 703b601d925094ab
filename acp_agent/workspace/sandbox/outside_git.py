"""Lets an approved line of git run outside the sandbox, while the programs that git starts stay inside.

Git needs the real repository, its other worktrees, the user's keys and the network. But its hooks, filters and drivers
run project code, which a command may have written. So settings in the environment point each at hook_process.py.
"""

import os
import pickle
import re
import shlex
import sys
from collections.abc import Collection
from pathlib import Path

from acp_agent.git.repository import project_root
from acp_agent.workspace.process.children import MARKER_PREFIX
from acp_agent.workspace.process.programs import without_project_on_path
from acp_agent.workspace.process.shell import Launch
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.sandbox import git, hook_process
from acp_agent.workspace.sandbox.home import UserHome
from acp_agent.workspace.sandbox.linux import Argument

_PROGRAM_SETTING = re.compile(
    r"filter\..+\.(?:clean|smudge|process)|merge\..+\.driver|diff\.(?:.+\.(?:textconv|command)|external)"
    r"|hook\..+\.command"
)
_CHECKING_HOOKS = ("pre-commit", "commit-msg", "pre-push")  # each hook that is set up costs time, even if it is missing
_PLACEHOLDER = re.compile(r"%[fOABLPSXY]")


class OutsideGit:
    def __init__(self, roots: Roots, private: Path, ignored: bytes | None, git_data: Collection[Path]) -> None:
        self._roots = roots
        self._folder = private / f"git-{os.urandom(4).hex()}"
        self._ignored = ignored  # patterns that keep hidden files out of `git add`
        self._git_data = git_data  # that of the project's repositories
        self._settings: dict[str, str] = {}
        self._hooks: set[str] = set()  # the names of those that exist

    def read_settings(self, folders: Collection[Path], queries: git.GitQueries, home: UserHome) -> set[Path]:
        """Learn which programs git would run in these folders. Returns its remotes, read as paths. Blocks."""
        remotes = set()
        for folder in filter(os.path.isdir, folders):
            top, own = project_root(folder, home.real), queries.settings(folder)
            self._settings |= own
            remotes |= {real_path(top / value) for name, value in own.items() if name.endswith((".url", ".pushurl"))}
            places = [path for data in git.data_folders(top) for path in hook_process.control_files(data, ["hooks"])]
            places += [home.expand(name) or top / name] if (name := own.get("core.hookspath")) else []
            hooks = (path for place in places for path in place.glob("*") if os.access(path, os.X_OK))
            self._hooks |= {hook.name for hook in hooks if re.fullmatch(r"[a-z0-9-]+", hook.name)}
        return remotes

    def launch(self, launch: Launch, arguments: list[Argument], variables: dict[str, str]) -> Launch:
        """`arguments` and `variables` are those of the sandbox. Raises OSError."""
        confined = shlex.join([sys.executable, "-I", "-S", hook_process.__file__, str(self._folder / "sandbox")])
        # A file monitor may be a program of the project too.
        changed = {"core.hooksPath": str(self._folder / "hooks"), "core.fsmonitor": "false"}
        for name, value in self._settings.items():
            if _PROGRAM_SETTING.fullmatch(name) and value and not re.fullmatch(r"git[- ]lfs [\w %-]+", value):
                changed[name] = f"{confined} program {_as_one_command(name, value)}"
        (self._folder / "hooks").mkdir(parents=True, exist_ok=True)
        shell, option, script = map(str, launch.argv)
        may_bring_hooks = re.search("hookspath|switch|checkout|pull", script, re.IGNORECASE)
        for name in {*self._hooks, *(_CHECKING_HOOKS if may_bring_hooks else ())}:
            (hook := self._folder / "hooks" / name).write_text(f'#!/bin/sh\nexec {confined} hook {name} "$@"\n')
            hook.chmod(0o700)
        if self._ignored:
            (self._folder / "ignore").write_bytes(self._ignored)
            changed["core.excludesFile"] = str(self._folder / "ignore")
        env = without_project_on_path(launch.env, self._roots)
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for number, (name, value) in enumerate(changed.items(), first):
            env |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
        env["GIT_CONFIG_COUNT"] = str(first + len(changed))
        markers = {name: value for name, value in env.items() if name.startswith(MARKER_PREFIX)}
        (self._folder / "sandbox").write_bytes(pickle.dumps((arguments, variables, set(env), markers, self._git_data)))
        # `git config` runs no hook, and must show the real settings.
        plain = f'git() {{ [ "$1" = config ] && local GIT_CONFIG_COUNT={first}; command git "$@"; }}; '
        return Launch([shell, option, plain + script], env, launch.cwd)


def _as_one_command(name: str, value: str) -> str:
    """Git fills in the placeholders of a filter or a merge driver, and adds arguments to the others."""
    if not name.startswith(("filter.", "merge.")):
        return shlex.join(["/bin/sh", "-c", f'{value} "$@"', "sh"])
    placeholders = list(dict.fromkeys(_PLACEHOLDER.findall(value)))
    script = _PLACEHOLDER.sub(lambda found: f'"${placeholders.index(found[0]) + 1}"', value)
    return " ".join([shlex.join(["/bin/sh", "-c", script, "sh"]), *placeholders])
