"""What one command sees of the file system, and the bubblewrap arguments that build that view."""

import os
import shutil
import stat
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from acp_agent.workspace.roots import real_path
from acp_agent.workspace.sandbox.linux import Argument

# The first four are read-only. "uncovered" is what undo lacks. "private" is a writable stand-in for the real folder.
MountKind: TypeAlias = Literal["system", "read", "protected", "uncovered", "write", "private", "hidden"]

_SYSTEM_FOLDERS = (
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys/devices", "/snap", "/nix/store",
    "/gnu/store", "/var/lib/dpkg", "/home/linuxbrew",
)  # fmt: skip
# Root can read these even without its capabilities.
SYSTEM_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private")


class Mount(NamedTuple):
    path: Path
    kind: MountKind
    source: Path | None = None  # what is shown at `path`, if that is not the real file
    content: bytes | None = None  # or this


class FileView:
    """The deepest mount decides what a path shows. A later mount replaces an earlier one at the same path."""

    def __init__(self) -> None:
        self._mounts: dict[tuple[str, ...], Mount] = {}
        self.links: dict[Path, Path] = {}  # with their targets
        self.sealed: set[Path] = set()  # folders in a stand-in that take no new file
        self.made: set[Path] = set()  # folders to make in those

    def with_mounts(self, added: Iterable[Mount]) -> "FileView":
        copy = FileView()
        copy._mounts = self._mounts | {mount.path.parts: mount for mount in added}
        copy.links = dict(self.links)
        return copy

    def add(self, mount: Mount) -> None:
        self._mounts[mount.path.parts] = mount

    def add_folder(self, path: Path, kind: MountKind) -> None:
        self.add(Mount(real := real_path(path), kind))
        self.add_link(path, real)

    def add_link(self, path: Path, target: Path) -> None:
        """Let a real path be reached by the name that the user knows too."""
        for link, real in self.links.items():
            if path != target and link in path.parents:
                path = real / path.relative_to(link)
        if path != target:
            self.links[path] = target

    def at(self, path: Path) -> Mount | None:
        return self._at(path.parts)

    def shows(self, path: Path) -> bool:
        """Whether the real file can be reached."""
        mount = self.at(path)
        return mount is not None and mount.kind != "hidden" and mount.source is None and mount.content is None

    def is_writable(self, path: Path) -> bool:
        """Whether the real file can be changed."""
        mount = self.at(path)
        return mount is not None and mount.kind == "write"

    def restrict(self, path: Path, kind: Literal["protected", "uncovered", "hidden"]) -> None:
        """Never opens anything up, and never mounts on a missing path, since that would create it."""
        if (self.shows(path) if kind == "hidden" else self.is_writable(path)) and os.path.exists(path):
            self.add(Mount(path, kind))

    def stand_in(self, path: Path) -> Path | None:
        """Where a path in the private home or /tmp really is."""
        mount = self.at(path)
        if mount and mount.kind == "private" and mount.source:
            return mount.source.joinpath(*path.parts[len(mount.path.parts) :])
        return None

    def seal(self, home: Path) -> None:
        """Make a write fail where it would seem to land in the home folder, or beside something real.

        Only /tmp and the dot-folders of the home folder are openly private. A command can lift this, and gains nothing.
        """
        real = [parts for parts, mount in self._mounts.items() if mount.kind != "private" and not mount.source]
        beside = {parts[:-1] for parts, mount in self._mounts.items() if mount.kind == "write"}
        for parts in {each[:depth] for each in real for depth in range(2, len(each))} - self._mounts.keys():
            if (mount := self._at(parts)) and mount.kind == "private":
                is_open = mount.path != home or parts[len(home.parts)].startswith(".")
                if parts in beside or not is_open:
                    self.sealed.add(Path(*parts))
        # The mount points of earlier commands are still there, and look like the real folders.
        pending = [home, *self.sealed]
        for folder in pending:
            self.sealed.add(folder)
            if (place := self.stand_in(folder)) and real_path(place) == place and os.path.isdir(folder):
                names = (each.name for each in place.glob("[!.]*") if each.is_dir() and not each.is_symlink())
                inner = {folder / name for name in names} - {home / "go", *pending}
                pending += [each for each in inner if self.at(each) == self.at(folder)]

    def hidden_files(self) -> set[Path]:
        """Those that the mount around them would show."""
        hidden = (mount.path for mount in self._mounts.values() if mount.kind == "hidden")
        return {path for path in hidden if not os.path.isdir(path) and self.shows(path.parent)}

    def arguments(self, empty_file: Path, covered: Collection[Path]) -> list[Argument]:
        """`covered` files are hidden already. What a command could swap for a link is mounted by descriptor."""
        arguments: list[Argument] = []
        read_only_at_last = ["/"]
        mounts = (mount for mount in self._mounts.values() if mount.path not in covered)
        for mount in sorted(mounts, key=lambda mount: len(mount.path.parts)):
            path, source = str(mount.path), mount.source or mount.path
            self._clear_way(mount.path, is_folder=mount.kind == "private" or os.path.isdir(source))
            if mount.kind == "hidden" and os.path.isdir(path):
                arguments += ["--tmpfs", path]
                read_only_at_last.append(path)
            elif mount.kind == "hidden":
                arguments += ["--ro-bind", str(empty_file), path]  # not /dev/null, which git cannot read
            elif mount.content is not None:
                arguments += ["--ro-bind-data", mount.content, path]
            elif mount.kind == "private":
                arguments += ["--bind", str(source), path]
            elif mount.kind == "system" or mount.source:
                arguments += ["--ro-bind-try", str(source), path]
            elif mount.kind == "write":
                arguments += ["--bind-fd", source, path]
            elif not (outer := self._at(mount.path.parts[:-1])) or outer.kind != "read":  # or it is read-only already
                arguments += ["--ro-bind-fd", source, path]
        for link, target in self.links.items():
            if self.at(link) is None and not any(parts[: len(link.parts)] == link.parts for parts in self._mounts):
                arguments += ["--symlink", str(target), str(link)]
            elif (stand_in := self.stand_in(link)) and real_path(stand_in) != target:
                self._clear_way(link.parent, is_folder=True)
                if stand_in.is_symlink():
                    _remove(str(stand_in))
                if not os.path.lexists(stand_in):
                    arguments += ["--symlink", str(target), str(link)]
        for folder in self.sealed:
            self._clear_way(folder, is_folder=True)
        arguments += [word for folder in sorted(self.made) for word in ("--dir", str(folder))]
        arguments += [word for folder in self.sealed for word in ("--dir", str(folder), "--chmod", "0500", str(folder))]
        return arguments + [word for path in read_only_at_last for word in ("--remount-ro", path)]

    def _at(self, parts: tuple[str, ...]) -> Mount | None:
        """By parts, since making a Path for each parent would cost each command milliseconds."""
        while parts and parts not in self._mounts:
            parts = parts[:-1]
        return self._mounts.get(parts)

    def _clear_way(self, path: Path, *, is_folder: bool) -> None:
        """Remove what an earlier command put in a private folder where a mount point must go, above all links."""
        holder = self._at(path.parts[:-1])
        if not (holder and holder.kind == "private" and holder.source):
            return
        step, parts = str(holder.source), path.parts[len(holder.path.parts) :]
        for depth, part in enumerate(parts, 1):
            try:
                mode = os.lstat(step := f"{step}/{part}").st_mode
            except FileNotFoundError:
                return
            if not (stat.S_ISDIR(mode) if is_folder or depth < len(parts) else stat.S_ISREG(mode)):
                _remove(step)
                return


def system_view() -> FileView:
    """The system's folders. Some are only links to others."""
    view, targets = FileView(), {path: real_path(path) for path in map(Path, _SYSTEM_FOLDERS) if path.is_dir()}
    view.links = {path: real for path, real in targets.items() if path != real}
    tops = (real for real in targets.values() if not any(other in real.parents for other in targets.values()))
    return view.with_mounts(Mount(real, "system") for real in tops)


def _remove(path: str) -> None:
    os.chmod(os.path.dirname(path), 0o700)  # it may be sealed
    try:
        os.unlink(path)
    except IsADirectoryError:
        shutil.rmtree(path)
