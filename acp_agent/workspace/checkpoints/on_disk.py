"""Files, links and folders on the disk. Everything here blocks."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from acp_agent.workspace.checkpoints.object_store import ObjectStore
from acp_agent.workspace.checkpoints.steps import Version
from acp_agent.workspace.files.disk import read_file
from acp_agent.workspace.files.reader import MAX_FILE_BYTES
from acp_agent.workspace.roots import real_path


def real_location(path: Path) -> Path:
    """Resolve the links in the parent folders, but not in the last component."""
    return real_path(path.parent) / path.name


def status_of(real: Path) -> os.stat_result | None:
    """None unless a file or a link is there, and no folder on the way has since become a link."""
    try:
        status = real.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status if is_file_or_link(status) and real_location(real) == real else None


def is_file_or_link(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)


def mode_of(real: Path) -> int | None:
    status = status_of(real)
    return stat.S_IMODE(status.st_mode) if status and stat.S_ISREG(status.st_mode) else None


def saved_version(store: ObjectStore, real: Path) -> Version | None:
    """Store the file or link at this path, if there is one."""
    status = status_of(real)
    if status and stat.S_ISLNK(status.st_mode):
        return Version(store.put(os.fsencode(os.readlink(real))), is_link=True)
    file = read_file(real, MAX_FILE_BYTES) if status else None
    return Version(store.put(file.data), file.mode) if file else None


def outermost_missing_folder(real: Path) -> Path | None:
    return next((folder for folder in reversed(real.parents) if not os.path.lexists(folder)), None)


def has_no_files(folder: Path) -> bool:
    """Whether it is a folder with nothing but folders in it."""
    try:
        with os.scandir(folder) as entries:
            return all(entry.is_dir(follow_symlinks=False) and has_no_files(Path(entry)) for entry in entries)
    except OSError:
        return False


def remove_if_empty(folder: Path) -> bool:
    if real_path(folder) != folder or not has_no_files(folder):
        return False
    with suppress(OSError):
        for inner, _, _ in os.walk(folder, topdown=False):
            os.rmdir(inner)
    return not folder.exists()
