"""Files, links and folders on the disk. Everything here blocks."""

import os
import stat
import sys
from contextlib import suppress
from itertools import chain, takewhile
from pathlib import Path

from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.object_store import ObjectStore, blob_id
from acp_agent.workspace.checkpoints.steps import Version
from acp_agent.workspace.files.disk import read_file, temporary_name, write_atomically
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
    return _folders_if_no_files(folder) is not None


def remove_if_empty(folder: Path) -> bool:
    folders = _folders_if_no_files(folder) if real_path(folder) == folder else None
    with suppress(OSError):
        for inner in reversed(folders or []):
            os.rmdir(inner)
    return bool(folders) and not os.path.lexists(folder)


def make_folders(folder: Path) -> None:
    """`Path.mkdir(parents=True)` recurses, and so fails in a very deep tree."""
    for missing in reversed(list(takewhile(lambda each: not os.path.lexists(each), chain([folder], folder.parents)))):
        missing.mkdir(exist_ok=True)


def clear_path(real: Path) -> None:
    """Make sure that a regular file can be written here, without following a link."""
    if real_location(real) != real:
        raise CheckpointError("its folder has been replaced by a link")
    try:
        mode = real.lstat().st_mode
    except FileNotFoundError:
        make_folders(real.parent)
        return
    except NotADirectoryError:
        raise CheckpointError("its folder has been replaced by a file") from None
    if stat.S_ISLNK(mode):
        real.unlink()
    elif stat.S_ISDIR(mode) and not remove_if_empty(real):
        raise CheckpointError("a folder with other files is in its place")


def put_on_disk(real: Path, version: Version | None, data: bytes | None) -> None:
    if version is None or data is None:
        real.unlink()
        return
    clear_path(real)
    if version.is_link:
        draft = real.with_name(temporary_name())
        draft.symlink_to(os.fsdecode(data))
        draft.replace(real)
    else:
        write_atomically(real, data, version.mode)


class FileBatch:
    """Reads and replaces many plain files quickly. Anything unusual raises, and is left to the slower functions above.

    As in a git checkout, nothing is synced: both versions of each file are in the object store.
    """

    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        self._is_real: dict[str, bool] = {}  # for each folder, whether no link leads to it
        self._seen: dict[Path, os.stat_result | None] = {}

    def version(self, real: Path, stored: Version | None) -> Version | None:
        """The file as it is. Its content is stored, unless it is that of `stored`."""
        name = str(real)
        if (folder := os.path.dirname(name)) not in self._is_real:
            self._is_real[folder] = os.path.realpath(folder) == folder
        status = self._seen[real] = _status_or_none(name)
        if not self._is_real[folder] or (status and not _is_plain(name, status)):
            raise CheckpointError("it is not a plain file")
        if status is None:
            return None
        with open(name, "rb", buffering=0) as file:
            data = file.read()
        blob = stored.blob if stored and stored.blob == blob_id(data) else self._store.put(data)
        return Version(blob, stat.S_IMODE(status.st_mode))

    def put(self, real: Path, version: Version | None, data: bytes | None) -> None:
        name, seen = str(real), self._seen[real]
        now = _status_or_none(name)
        if (now and (now.st_ino, now.st_ctime_ns)) != (seen and (seen.st_ino, seen.st_ctime_ns)):
            raise CheckpointError("it has just been saved again")
        if version is None or data is None or version.is_link or version.mode is None:
            put_on_disk(real, version, data)
            return
        if not os.path.isdir(folder := os.path.dirname(name)):
            make_folders(Path(folder))
        draft = os.path.join(folder, temporary_name())
        try:
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(data)
            os.chmod(draft, version.mode)
            os.replace(draft, name)
        except OSError:
            with suppress(OSError):
                os.unlink(draft)
            raise


def _status_or_none(name: str) -> os.stat_result | None:
    try:
        return os.lstat(name)
    except FileNotFoundError:
        return None


def _is_plain(name: str, status: os.stat_result) -> bool:
    """Whether a new file in its place would lose nothing: no hard link, owner or extended attribute."""
    if sys.platform != "win32" and (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
        return False
    if sys.platform == "linux":
        with suppress(OSError):
            if set(os.listxattr(name)) - {"security.selinux"}:
                return False
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and status.st_size <= MAX_FILE_BYTES


def _folders_if_no_files(folder: Path) -> list[str] | None:
    """It and all the folders in it, each before its contents. A loop, since a tree may be too deep to recurse."""
    folders = [str(folder)]
    try:
        for each in folders:
            with os.scandir(each) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        return None
                    folders.append(entry.path)
    except OSError:
        return None
    return folders
