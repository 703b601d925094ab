"""Files, links and folders on the disk. Everything here blocks."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import FileIO
from itertools import chain, takewhile
from pathlib import Path

from acp_agent.changes.record import CheckpointError, FileStep, FolderStep, LeftAlone, UndoReport, Version
from acp_agent.changes.store import ContentStore
from acp_agent.workspace.files.disk import temporary_name, write_atomically
from acp_agent.workspace.roots import WINDOWS, real_path

_NEVER_WAIT = getattr(os, "O_NONBLOCK", 0)  # a pipe may have taken the file's place


def real_location(path: Path) -> Path:
    """Resolve the links in the parent folders, but not in the last component."""
    return real_path(path.parent) / path.name


def real_forms(path: Path) -> set[Path]:
    """A path that ends in a link may mean the link or its target."""
    return {real_location(path), real_path(path)}


def is_real(folder: str | Path) -> bool:
    """Whether no folder on the way has since become a link. This costs more than reading a small file."""
    return os.path.realpath(folder) == str(folder)


def status_of(real: Path, is_real: Callable[[str], bool] = is_real) -> os.stat_result | None:
    """None unless a file or a link is there, in a real folder. A caller with many files may know that sooner."""
    try:
        status = os.lstat(real)
    except (FileNotFoundError, NotADirectoryError):
        return None
    is_file_or_link = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
    return status if is_file_or_link and is_real(os.path.dirname(real)) else None


def file_stamp(status: os.stat_result) -> int:
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode))


def store_content(store: ContentStore, path: str | Path, mode: int, size: int) -> str:
    if stat.S_ISLNK(mode):
        return store.put(os.fsencode(os.readlink(path)))
    with FileIO(path, opener=lambda name, flags: os.open(name, flags | _NEVER_WAIT)) as file:
        if may_be_mapped(size):  # a write through a map changes the file's time only if its page is clean
            with suppress(OSError):
                os.fsync(file)
        return store.put_file(file, size)


def may_be_mapped(size: int) -> bool:
    """A database that is written through memory is made of whole pages."""
    return size > 0 and size % 4096 == 0


def version_of(blob: str, mode: int) -> Version:
    """`mode` includes the file's type."""
    return Version(blob, is_link=True) if stat.S_ISLNK(mode) else Version(blob, permission_bits(mode))


def permission_bits(mode: int) -> int:
    """On Windows some calls, but not all, call a file executable for a name such as `a.cmd`."""
    return stat.S_IMODE(mode) & ~0o111 if WINDOWS else stat.S_IMODE(mode)


def saved_version(store: ContentStore, real: Path, status: os.stat_result | None) -> Version | None:
    """Store the file or link that `status_of` found, if any."""
    return version_of(store_content(store, real, status.st_mode, status.st_size), status.st_mode) if status else None


def version_after(store: ContentStore, step: FileStep, status: os.stat_result | None) -> Version | None:
    """Like `saved_version`, but a file that is as the step left it is not read."""
    return step.after if status and file_stamp(status) == step.stamp else saved_version(store, step.real, status)


def missing_folders(folder: Path) -> list[Path]:
    """It and those above it that do not exist, the outermost first."""
    return list(takewhile(lambda each: not os.path.lexists(each), chain([folder], folder.parents)))[::-1]


def clear_path(real: Path) -> None:
    """Make sure that a regular file can be written here, without following a link."""
    if not is_real(real.parent):
        raise CheckpointError("its folder has been replaced by a link")
    try:
        mode = real.lstat().st_mode
    except FileNotFoundError:
        _make_folders(real.parent)
        return
    except NotADirectoryError:
        raise CheckpointError("its folder has been replaced by a file") from None
    if stat.S_ISLNK(mode):
        real.unlink()
    elif stat.S_ISDIR(mode):
        with suppress(OSError, RecursionError):
            if not any(files for _, _, files in os.walk(real)):
                for folder, _, _ in os.walk(real, topdown=False):
                    os.rmdir(folder)
        if os.path.lexists(real):
            raise CheckpointError("a folder with other files is in its place")


def put_on_disk(store: ContentStore, real: Path, version: Version | None, *, is_clear: bool) -> None:
    """As in a git checkout, nothing is synced: both versions of the file are in the store."""
    if version is None:
        real.unlink()
        return
    data = store.get(version.blob)
    if not is_clear:
        clear_path(real)
    if version.is_link:
        draft = real.with_name(temporary_name())
        draft.symlink_to(os.fsdecode(data))
        draft.replace(real)
    else:
        write_atomically(real, data, version.mode, sync=False)


def revert_folder_modes(steps: Iterable[FolderStep], report: UndoReport) -> None:
    """Call it before the files are restored, since a changed mode may stand in their way."""
    for step, mode in _net_folder_steps(steps):
        if step.before is None or step.after is None or mode in (None, step.before):
            continue
        if mode != step.after:
            report.left_alone.append(LeftAlone(step.path, "its mode has been changed since"))
            continue
        with suppress(OSError):
            step.path.chmod(step.before)
            report.restored.append(step.path)


def revert_folders(steps: Iterable[FolderStep], report: UndoReport) -> None:
    """Remove new folders that are empty, and make those that were removed. Call it after the files are restored."""
    left = {folder for each in report.left_alone for folder in each.path.parents}
    net, made, removed = list(_net_folder_steps(steps)), set(), set()
    for step, mode in net:
        if step.after is None and mode is None and step.path not in left:  # empty, or its files would have made it
            with suppress(OSError):
                _make_folders(step.path)
                made.add(step.path)
    for step, _ in reversed(net):  # inner ones first, since an outer mode may shut us out
        with suppress(OSError):
            if step.before is None:
                step.path.rmdir()
                removed.add(step.path)
            elif step.after is None:
                step.path.chmod(step.before)
    report.restored += sorted(folder for folder in made if folder.parent not in made)
    report.removed += sorted(folder for folder in removed if folder.parent not in removed)


def _net_folder_steps(steps: Iterable[FolderStep]) -> Iterator[tuple[FolderStep, int | None]]:
    """The net step of each folder, outer ones first, with its mode now. Skips what a file or link has replaced."""
    net: dict[Path, FolderStep] = {}
    for step in steps:
        net[step.path] = net.get(step.path, step)._replace(after=step.after)
    real: set[Path] = set()  # resolving each path anew would take quadratic time in a deep tree
    for step in sorted(net.values(), key=lambda step: len(str(step.path))):
        if step.path.parent in real or is_real(step.path.parent):
            with suppress(OSError):
                mode = step.path.lstat().st_mode if os.path.lexists(step.path) else None
                if mode is None or stat.S_ISDIR(mode):
                    real.add(step.path)
                    if step.before != step.after:
                        yield step, mode and stat.S_IMODE(mode)


def _make_folders(folder: Path) -> None:
    """`Path.mkdir(parents=True)` recurses, and so fails in a very deep tree."""
    for missing in missing_folders(folder):
        missing.mkdir(exist_ok=True)
