"""What the sandbox has to know about git: where its data is, which files make it run programs, and what it tracks.

An approved line of git runs outside, since it needs the real repository, its other worktrees, the user's keys and the
network. But its hooks, filters and drivers run project code, which a command may have written. So settings in the
environment point each at hook_process.py, which runs it inside.
"""

import os
import pickle
import re
import shlex
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from acp_agent.git.repository import git_folders, project_root, repository_root
from acp_agent.git.runner import Git, GitError, literal, nul_separated
from acp_agent.workspace.files.disk import stamp
from acp_agent.workspace.process.programs import without_project_on_path
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.sandbox.home import UserHome, without_passwords
from acp_agent.workspace.sandbox.hook_process import STEPS, control_files
from acp_agent.workspace.secrets import is_secret_name

_NAMED_PATH = re.compile(r"^\s*(?:hookspath|path)\s*=\s*\"?(.+?)\"?\s*$", re.IGNORECASE | re.MULTILINE)
_PATH_SETTINGS = ("core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template")
_SETTINGS_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
_MAX_CONFIG_BYTES = 1 << 20
_HOOK_SCRIPT = str(Path(__file__).with_name("hook_process.py"))
_PROGRAM_SETTING = re.compile(
    r"filter\..+\.(?:clean|smudge|process)|merge\..+\.driver|diff\.(?:.+\.(?:textconv|command)|external)"
    r"|hook\..+\.command"
)
_CHECKING_HOOKS = ("pre-commit", "commit-msg", "pre-push")  # each hook that is set up costs time, even if it is missing
_PLACEHOLDER = re.compile(r"%[fOABLPSXY]")


def data_folders(top: Path) -> list[Path]:
    """The git data of a work tree: `.git`, or for a worktree or a submodule the folders that `.git` leads to."""
    own, common = git_folders(top)
    if not (os.path.isfile(own / "HEAD") and os.path.isdir(common / "objects")):
        return []
    shared = real_path(common)
    return [shared] if own == common or real_path(own).is_relative_to(shared) else [shared, real_path(own)]


def index_file(top: Path) -> Path:
    return real_path(git_folders(top)[0]) / "index"


def steps_with_programs(folder: Path) -> Iterator[Path]:
    """The steps in this git data that hold an `exec`, or a strategy that is a path and so not one of git's."""
    for file in control_files(folder, STEPS):
        program = r"(?m)^[ \t]*(x|exec)" if file.name == "git-rebase-todo" else "/"
        if re.search(program, read_text(file)) or (file.exists() and file.stat().st_size > _MAX_CONFIG_BYTES):
            yield file


def named_paths(top: Path, data: Iterable[Path]) -> Iterator[Path]:
    """Where else git looks for hooks and settings: link targets, `core.hooksPath`, includes and submodules."""
    for folder in data:
        with suppress(OSError):
            hooks = folder / "hooks"
            if hooks.is_symlink():
                yield real_path(hooks)
            with os.scandir(hooks) as entries:
                yield from (real_path(Path(hook)) for hook in entries if hook.is_symlink())
        for name in _NAMED_PATH.findall(read_text(folder / "config")):
            yield from (real_path(base / name) for base in (top, folder) if real_path(base / name) != top)
    yield from (real_path(top / name) / ".git" for name in _NAMED_PATH.findall(read_text(top / ".gitmodules")))


def other_worktrees(folder: Path) -> Iterator[Path]:
    """The `.git` file of each work tree that shares this git data."""
    for pointer in folder.glob("worktrees/*/gitdir"):
        if (file := real_path(pointer.parent / read_text(pointer).strip())).name == ".git" and os.path.isfile(file):
            yield file


def data_used_in(places: Iterable[Path]) -> Iterator[Path]:
    """The git data that git may use if it runs in one of these places, or is given one as a remote."""
    for place in places:
        top = repository_root(place, git_only=True)
        yield from data_folders(top) if top else ()
        for folder in (place, Path(f"{place}.git"), *place.parents):
            if os.path.isfile(folder / "HEAD") and any(os.path.exists(folder / name) for name in ("refs", "commondir")):
                yield real_path(folder)


def read_text(path: Path) -> str:
    if os.path.isfile(path):
        with suppress(OSError), path.open("rb") as file:
            return os.fsdecode(file.read(_MAX_CONFIG_BYTES)).replace("\0", "")
    return ""


class GitQueries:
    """Runs git outside the sandbox. Every method blocks, and without git finds nothing."""

    def __init__(self, program: Path | None, environ: Mapping[str, str], folder: Path) -> None:
        self._program = program
        self._environ = {name: environ[name] for name in _SETTINGS_VARIABLES if name in environ}
        self._folder = folder
        self._tracked = lru_cache(maxsize=256)(self._list_tracked)

    def user_settings(self, cwd: Path) -> tuple[str, dict[str, str]]:
        """The text of the user's own settings without credentials, and those of them that name files."""
        text, paths = "", {}
        for entry in self._records(cwd, "config", "--global", "--includes", "--list"):
            name, has_value, value = entry.partition("\n")
            section, _, rest = name.partition(".")
            subsection, _, key = rest.rpartition(".")
            if section in ("include", "includeif", "credential") or key == "proxy":
                continue
            if is_secret_name(key) or without_passwords(entry) != entry:
                continue
            text += f"[{section} {_quoted(subsection)}]\n" if subsection else f"[{section}]\n"
            text += f"\t{key} = {_quoted(value)}\n" if has_value else f"\t{key}\n"
            if name in _PATH_SETTINGS:
                paths[name] = value
        return text, paths

    def tracked(self, paths: Collection[Path]) -> dict[Path, list[Path]]:
        """The tracked files at or below these paths, by the top of their repository."""
        found = {top: self._tracked(top, stamp(index_file(top)), *group) for top, group in _by_repository(paths)}
        return {top: files for top, files in found.items() if files}

    def is_checked_out(self, path: Path) -> bool:
        """Whether git tracks all of it, just as it is."""
        if path.name != ".git" and (top := repository_root(path.parent, git_only=True)) and self.tracked([path]):
            with suppress(GitError):
                git = Git(self._program, top, self._environ).without_filters()
                return not git.records("ls-files", "--others", "--modified", "--", literal(str(path)))
        return False

    def repositories_in(self, folders: Collection[Path]) -> Iterator[Path]:
        """Those that the repository around them tracks or does not ignore. It would run git in them."""
        for top, group in _by_repository(folders):
            for entry in self._records(top, "ls-files", "--stage", "--others", "--exclude-standard", "--", *group):
                if entry.startswith("160000 ") or entry.endswith("/"):
                    yield top / re.sub(r"^160000 \w+ \d\t", "", entry)

    def settings(self, cwd: Path) -> dict[str, str]:
        entries = self._records(cwd, "config", "--list", "--show-scope")
        pairs = zip(entries[::2], entries[1::2], strict=True)
        return dict(entry.partition("\n")[::2] for scope, entry in pairs if scope != "command")  # not our own

    def index_assuming_unchanged(self, top: Path, files: list[Path]) -> Path:
        """A copy of the index. Without it, `git diff` would print a hidden file's whole text as deleted."""
        index = index_file(top)
        if not (done := self._folder / f"index-{hash((index, stamp(index), *files))}").exists():
            shutil.copyfile(index, copy := self._folder / "new-index")
            with suppress(GitError):
                # Before it writes an index, git reads the files that are as new as that index.
                git = Git(self._program, top, self._environ | {"GIT_INDEX_FILE": str(copy)}).without_filters()
                git.records("update-index", "--assume-unchanged", "--stdin", stdin=nul_separated(map(str, files)))
            shutil.copystat(index, copy)  # git compares its time with those of the files
            copy.rename(done)
        return done

    def _list_tracked(self, top: Path, index_stamp: object, *pathspecs: str) -> list[Path]:
        """The stamp only keys the cache."""
        return [top / name for name in self._records(top, "ls-files", "--", *pathspecs)]

    def _records(self, cwd: Path, *arguments: str) -> list[str]:
        with suppress(GitError):
            return Git(self._program, cwd, self._environ).records(*arguments)
        return []


def _by_repository(paths: Iterable[Path]) -> Iterable[tuple[Path, list[str]]]:
    """The top of each repository, with pathspecs for the paths in it."""
    groups: dict[Path, list[str]] = {}
    for path in sorted(paths, key=str):
        if top := repository_root(path.parent, git_only=True):
            groups.setdefault(top, []).append(literal(str(path)))
    return groups.items()


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


class OutsideGit:
    def __init__(self, roots: Roots, private: Path, ignored: bytes | None, git_data: Collection[Path]) -> None:
        self._roots = roots
        self._folder = private / f"git-{os.urandom(4).hex()}"
        self._ignored = ignored  # patterns that keep hidden files out of `git add`
        self._git_data = git_data  # that of the project's repositories
        self._settings: dict[str, str] = {}
        self._hooks: set[str] = set()  # the names of those that exist

    def read_settings(self, folders: Collection[Path], queries: GitQueries, home: UserHome) -> set[Path]:
        """Learn which programs git would run in these folders. Returns its remotes, read as paths. Blocks."""
        remotes = set()
        for folder in filter(os.path.isdir, folders):
            top, own = project_root(folder, home.real), queries.settings(folder)
            self._settings |= own
            remotes |= {real_path(top / value) for name, value in own.items() if name.endswith((".url", ".pushurl"))}
            places = [path for data in data_folders(top) for path in control_files(data, ["hooks"])]
            places += [home.expand(name) or top / name] if (name := own.get("core.hookspath")) else []
            hooks = (path for place in places for path in place.glob("*") if os.access(path, os.X_OK))
            self._hooks |= {hook.name for hook in hooks if re.fullmatch(r"[a-z0-9-]+", hook.name)}
        return remotes

    def redirect_programs(self, script: str, environ: Mapping[str, str], sandbox: object) -> tuple[str, dict[str, str]]:
        """The script and the variables to run git with. `sandbox` is for hook_process.py. Raises OSError."""
        confined = shlex.join([sys.executable, "-I", "-S", _HOOK_SCRIPT, str(self._folder / "sandbox")])
        # A file monitor may be a program of the project too.
        changed = {"core.hooksPath": str(self._folder / "hooks"), "core.fsmonitor": "false"}
        for name, value in self._settings.items():
            if _PROGRAM_SETTING.fullmatch(name) and value and not re.fullmatch(r"git[- ]lfs [\w %-]+", value):
                changed[name] = f"{confined} program {_as_one_command(name, value)}"
        (self._folder / "hooks").mkdir(parents=True, exist_ok=True)
        may_bring_hooks = re.search("hookspath|switch|checkout|pull", script, re.IGNORECASE)
        for name in {*self._hooks, *(_CHECKING_HOOKS if may_bring_hooks else ())}:
            (hook := self._folder / "hooks" / name).write_text(f'#!/bin/sh\nexec {confined} hook {name} "$@"\n')
            hook.chmod(0o700)
        if self._ignored:
            (self._folder / "ignore").write_bytes(self._ignored)
            changed["core.excludesFile"] = str(self._folder / "ignore")
        env = without_project_on_path(environ, self._roots)
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for number, (name, value) in enumerate(changed.items(), first):
            env |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
        env["GIT_CONFIG_COUNT"] = str(first + len(changed))
        (self._folder / "sandbox").write_bytes(pickle.dumps((sandbox, set(env), self._git_data)))
        # `git config` runs no hook, and must show the real settings.
        plain = f'git() {{ [ "$1" = config ] && local GIT_CONFIG_COUNT={first}; command git "$@"; }}; '
        return plain + script, env


def _as_one_command(name: str, value: str) -> str:
    """Git fills in the placeholders of a filter or a merge driver, and adds arguments to the others."""
    if not name.startswith(("filter.", "merge.")):
        return shlex.join(["/bin/sh", "-c", f'{value} "$@"', "sh"])
    placeholders = list(dict.fromkeys(_PLACEHOLDER.findall(value)))
    script = _PLACEHOLDER.sub(lambda found: f'"${placeholders.index(found[0]) + 1}"', value)
    return " ".join([shlex.join(["/bin/sh", "-c", script, "sh"]), *placeholders])
