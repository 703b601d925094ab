"""Decides which files a session's commands see, and keeps the private folders that stand in for the rest."""

import logging
import os
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

from acp_agent import disk_reserve
from acp_agent.git.repository import project_root
from acp_agent.shortening import short_hash
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.process.environment import Environment
from acp_agent.workspace.process.programs import find_program, is_reached_from
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.sandbox import git, linux
from acp_agent.workspace.sandbox.command import SandboxedCommand, SandboxRequest
from acp_agent.workspace.sandbox.holder import Holder
from acp_agent.workspace.sandbox.home import UserHome, base_pythons
from acp_agent.workspace.sandbox.mounts import SYSTEM_SECRETS, FileView, Mount, MountKind, system_view
from acp_agent.workspace.sandbox.project import ProjectGuard
from acp_agent.workspace.sandbox.scanner import Scanner
from acp_agent.workspace.sandbox.settings import SandboxSettings
from acp_agent.workspace.secrets import PathRules

log = logging.getLogger(__name__)

_MAX_ARGUMENTS = 8000  # three a mount; bubblewrap takes 9,000 with the variables
_MAX_HIDDEN_BY_BUBBLEWRAP = 50  # it reads the whole mount table for each mount
_IGNORE_FILE = Path("/run/git-ignore")


@dataclass
class SandboxContext:
    """What the sandbox is given by its session, and the real paths that follow from that."""

    roots: Roots
    settings: SandboxSettings
    environ: Mapping[str, str]  # the agent's own
    environment: Environment
    children: Children
    data_dir: Path
    private_folders: Sequence[Path] = ()  # the agent's settings and data, which no command sees
    readable: Sequence[Path] = ()  # outside the roots, such as skills
    # What the user's permission rules and grants say.
    path_rules: Callable[[], PathRules] = PathRules
    allows_host: Callable[[str], bool] = lambda host: False
    denies_host: Callable[[str], bool] = lambda host: False
    warn: Callable[[str], None] = log.warning
    uncovered: Callable[[], Awaitable[Collection[Path]]] | None = None  # what undo could not bring back just now

    def __post_init__(self) -> None:
        self.home = UserHome(self.environ)
        self.real_roots = [real_path(root) for root in self.roots.all]
        # Git needs the whole work tree, also when the session was opened in a subfolder.
        self.tops = list(dict.fromkeys(project_root(root, self.home.real) for root in self.real_roots))
        # What is kept for the project.
        self.storage = real_path(self.data_dir) / "sandbox" / short_hash(str(self.tops[0]), 16)
        self.read = [real_path(path) for path in map(self.home.expand, self.settings.read) if path]
        self.write = [real_path(path) for path in map(self.home.expand, self.settings.write) if path]

    @cached_property
    def tmp(self) -> Path:
        """The real folder that commands see as /tmp, once the sandbox has started."""
        return real_path(self.children.folders[0]) / "tmp"

    @property
    def own_folders(self) -> list[Path]:
        return [*self.private_folders, *self.children.folders]

    def grant_problem(self, path: Path) -> str | None:
        """Why a real path cannot be opened to a sandboxed command."""
        if self.home.real.is_relative_to(path) or path == Path("/tmp"):
            return f"{path} is too wide to open to the sandbox."
        if any(path.is_relative_to(folder) for folder in ("/proc", "/dev")):
            return f"{path} cannot be opened to the sandbox."
        if any(path.is_relative_to(real_path(folder)) for folder in self.own_folders) and not self.roots.contains(path):
            return f"{path} belongs to the agent's own settings and data."
        return None


class Layout:
    """The constructor, `arrange` and `close` block, and raise OSError."""

    def __init__(self, context: SandboxContext, environ: Mapping[str, str]) -> None:
        """`environ` is that of commands."""
        self.context = context
        self.home = UserHome(environ)
        self._folder = real_path(context.children.folder()) / "sandbox"
        self._caches: list[Mount] = []
        self._caches_holder: Holder | None = None
        self._locks: list[int] = []
        self._sealed: set[Path] = set()
        self._make_folders()
        disk_reserve.set_aside(context.data_dir)
        self._git = git.GitQueries(find_program("git", environ, context.roots), environ, self._folder)
        scanner = Scanner(context.path_rules, context.roots.listings)
        self.guard = ProjectGuard(context.tops, scanner, self._git, context.storage)
        self._git_settings, git_paths = self._git.user_settings(context.real_roots[0])
        self._git_files = {name: path for name, text in git_paths.items() if (path := self.home.expand(text))}
        self._dot_folders = self.home.dot_folders()  # those that the private home may still lack
        self._secret = [real_path(path) for path in (*map(Path, SYSTEM_SECRETS), *context.own_folders)]
        self._pnpm_store = self.home.pnpm_store(context.tops[0])
        self._fixed = self._fixed_view(environ.get("PATH", ""))

    def arrange(self, command: SandboxedCommand, holder: Holder, uncovered: Collection[Path], is_alone: bool) -> None:
        """Set the command's view, and the arguments that build it."""
        request, context = command.request, self.context
        self._make_folders()
        if holder is not self._caches_holder:
            self._caches_holder, self._caches = holder, list(self._mount_caches(holder))
        view = command.view = self._fixed.with_mounts(self._caches)
        for python in base_pythons(context.real_roots):
            self._add_toolchain(view, python)
        for folder in filter(os.path.isdir, context.readable):
            if not is_reached_from(context.real_roots, folder):
                view.add_folder(folder, "read")
        read = [*filter(os.path.exists, context.read), *request.read]
        write = [*filter(os.path.exists, context.write), *request.write]
        for top in (project_root(folder, self.home.real) for folder in request.git_outside):
            if not (any(map(top.is_relative_to, context.tops)) or view.shows(top)) and (top / ".git").exists():
                write.append(top)  # for its hooks
        self._add_project(view, read, write, request)
        command.hidden = self.guard.restrict(command, uncovered, read, write, is_alone)
        for path in self._secret:
            if path not in (*context.real_roots, *read) and os.access(path, os.R_OK) and not holder.covers(path):
                view.restrict(path, "hidden")
        if not (view.shows(request.cwd) or view.stand_in(request.cwd) or request.git_outside):
            raise OSError(f"the folder {request.cwd} is hidden; ask for it with `access.read` or `access.write`")
        self._add_git_settings(command)
        for path in request.named:
            if path.parent != self.home.real:  # that may be meant as a file
                self.make_dot_folder(view, path)
        view.seal(self.home.real)
        places = ((folder, view.stand_in(folder)) for folder in self._dot_folders)
        self._dot_folders = {folder for folder, place in places if place and not os.path.lexists(place)}
        view.made = set(self._dot_folders)
        self._sealed.update(filter(None, map(view.stand_in, view.sealed)))
        if self._pnpm_store:
            command.added_variables["pnpm_config_store_dir"] = self._pnpm_store
        empty, files = self._folder / "empty", view.hidden_files()
        covered = files if len(files) > _MAX_HIDDEN_BY_BUBBLEWRAP else set()
        offline = ["--unshare-net"] if request.read_only else []
        command.arguments = [*holder.launcher(empty, covered), *offline, *view.arguments(empty, covered)]
        if len(command.arguments) > _MAX_ARGUMENTS:
            raise OSError("the project has too many read-only files or denied folders. Name fewer in rules")
        if not request.only_reads:
            command.record = self.guard.record_start(request)
            command.needs_check = True

    def close(self) -> None:
        self.guard.close()
        linux.close_all(self._locks)
        for folder in self._sealed:  # or nobody could delete them
            with suppress(OSError):
                if real_path(folder) == folder:
                    folder.chmod(0o700)

    def make_dot_folder(self, view: FileView, path: Path) -> Path | None:
        """Give later commands the dot-folder that holds this path, and return it, if this command lacked it."""
        name = path.relative_to(self.home.real).parts[:1] if path.is_relative_to(self.home.real) else ()
        if not (name and name[0].startswith(".")) or (folder := self.home.real / name[0]).is_file():
            return None
        if (stand_in := view.stand_in(folder)) is None or os.path.lexists(stand_in):
            return None
        self._dot_folders.add(folder)
        return folder

    def _fixed_view(self, search_path: str) -> FileView:
        """What is the same for every command."""
        view, home, tmp = system_view(), self.home, self.context.tmp
        view.add(Mount(Path("/tmp"), "private", tmp))
        view.add(Mount(Path("/var/tmp"), "private", self._folder / "var-tmp"))
        view.add(Mount(home.real, "private", self.context.storage / "home"))
        view.add_link(home.path, home.real)
        # The file tools name a file in the private /tmp by its real path, which a command may then be given.
        view.add(Mount(tmp, "private", tmp))
        view.add_folder(self.context.children.command_folder(), "read")
        for path in (*home.toolchains(search_path, self.context.real_roots), *self._git_files.values()):
            self._add_toolchain(view, path)
        return view.with_mounts(home.copy_settings())

    def _add_toolchain(self, view: FileView, path: Path) -> None:
        place, real = self.home.inside(path), real_path(path)
        if view.shows(place) or any(place.is_relative_to(link) for link in view.links if link != self.home.path):
            return
        is_too_wide = self.home.real.is_relative_to(real) or any(map(real.is_relative_to, self.context.tops))
        if os.path.exists(real) and not is_too_wide:
            view.add(Mount(place, "system", None if real == place else real))

    def _add_project(self, view: FileView, read: list[Path], write: list[Path], request: SandboxRequest) -> None:
        tops, roots = self.context.tops, self.context.real_roots
        writable: MountKind = "read" if request.only_reads else "write"
        git_data = [folder for top in tops for folder in git.data_folders(top)]
        for path in (*tops, *git_data):
            view.add(Mount(path, writable if request.writes_git else "protected" if path in git_data else "read"))
        for path in (*roots, *write):
            if path in roots or not view.is_writable(path):  # a needless mount would keep it from being removed
                view.add(Mount(path, writable))
        for path in read:
            if not view.shows(path):
                view.add(Mount(path, "read"))
        # Git takes a worktree without this file for dead, and would prune its index.
        for file in (file for data in git_data for file in git.other_worktrees(data)):
            if not view.shows(file):
                view.add(Mount(file, "hidden"))
        for name, real in zip(self.context.roots.all, roots, strict=True):
            view.add_link(name, real)

    def _add_git_settings(self, command: SandboxedCommand) -> None:
        request, view, settings = command.request, command.view, self._git_settings
        ignored = self._patterns_ignoring(command.hidden) if request.writes_git and command.hidden else None
        if ignored:
            view.add(Mount(_IGNORE_FILE, "system", content=ignored))
            settings += f"[core]\n\texcludesFile = {_IGNORE_FILE}\n"
        view.add(Mount(self.home.real / ".gitconfig", "system", content=os.fsencode(settings)))
        if request.git_outside:
            command.outside = git.OutsideGit(self.context.roots, self._folder, ignored, self.guard.git_data)
            remotes = command.outside.read_settings(request.git_outside, self._git, self.home)
            command.doubtful = self.guard.doubtful_for_git(view, {*request.git_outside, *request.named, *remotes})

    def _patterns_ignoring(self, hidden: Sequence[Path]) -> bytes:
        """Otherwise `git add -A` would add secrets, or the empty files that cover them."""
        patterns = b""
        with suppress(OSError):
            own = self._git_files.get("core.excludesfile") or self.home.expand("$XDG_CONFIG_HOME/git/ignore")
            patterns = own.read_bytes() if own else b""
        for path in hidden:
            name = path.relative_to(next(filter(path.is_relative_to, self.context.tops)))
            patterns += os.fsencode("\n/" + "".join(f"\\{c}" if c in "\\*?[ " else c for c in str(name)))
        return patterns + b"\n"

    def _make_folders(self) -> None:
        self.context.children.command_folder()  # a command outside the sandbox may have emptied /tmp
        storage = self.context.storage
        for folder in (self._folder / "var-tmp", self.context.tmp, storage, storage / "home"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self._folder / "empty").open("a").close()  # a new time would wake a job that watches `.env`

    def _mount_caches(self, holder: Holder) -> Iterator[Mount]:
        """Where overlays do not work, a cache starts empty in the private home."""
        caches = self.home.caches(self._pnpm_store or "")
        layers = self._lock_layers() if caches else Path()  # without caches, a full disk must not get in the way
        for cache in caches:
            merged = self.context.storage / "caches" / short_hash(str(cache), 16)
            try:
                holder.mount_overlay(real_path(cache), layers / merged.name, merged)
                yield Mount(self.home.inside(cache), "private", merged)
            except OSError as error:
                log.info("The sandbox starts without the cache %s: %s", cache, error)

    def _lock_layers(self) -> Path:
        """A folder for what commands add to the caches. It is kept, but two overlays must not share one."""
        for number in count():
            (folder := self.context.storage / f"layers-{number}").mkdir(exist_ok=True)
            self._locks.append(os.open(folder, os.O_RDONLY))
            if linux.try_lock(self._locks[-1]):
                break
        return folder
