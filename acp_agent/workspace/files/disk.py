"""Blocking disk reads and writes, and their errors. A write keeps the file's mode, owner and links."""

import errno
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias

from acp_agent.errors import ToolError
from acp_agent.workspace.roots import WINDOWS, real_path

if sys.platform == "darwin":
    import ctypes

_COPY_ACL_AND_ATTRIBUTES = 0b101  # flags of copyfile(3) on macOS

Stamp: TypeAlias = tuple[int, int, int, int]

# Tools that move or copy files keep the modification time, but cannot keep the change time.
change_time: Callable[[os.stat_result], float] = attrgetter("st_mtime" if sys.platform == "win32" else "st_ctime")


class FileError(ToolError):
    """A file could not be read or changed. The message names it, and says why and what to do."""


class FileTooLarge(FileError):
    """The file is too large to load whole. It can still be read in pages."""


@contextmanager
def as_file_error(verb: str, name: str) -> Iterator[None]:
    """Convert OS errors and encoding errors to FileError."""
    try:
        yield
    except OSError as error:
        kind = FileTooLarge if error.errno == errno.EFBIG else FileError
        raise kind(f"Cannot {verb} {name}: {error.strerror or error}.") from error
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        problem = f"its encoding, {error.encoding}, cannot hold {character!r} (U+{ord(character):04X})"
        advice = "Use an escape or another character, or ask the user about converting the file."
        raise FileError(f"Cannot {verb} {name}: {problem}. {advice}") from error


class DiskFile(NamedTuple):
    data: bytes
    mode: int
    changed_at: float  # seconds since the epoch
    stamp: Stamp


def stamp(path: Path) -> Stamp | None:
    """A cheap value that changes when the file does. None if the file is missing or inaccessible."""
    try:
        return _stamp_of(path.stat())
    except OSError:
        return None


def _stamp_of(status: os.stat_result) -> Stamp:
    # On Windows, `stat` and `fstat` mean different times by ctime.
    return status.st_ino, status.st_size, status.st_mtime_ns, 0 if WINDOWS else status.st_ctime_ns


def open_regular(path: Path) -> BinaryIO:
    """Open for reading. Only regular files are opened, since a pipe would block and a device may never end."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, "it is a directory; `list_dir` lists it")
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "it is a pipe, socket or device, not a regular file")
    return path.open("rb")


def read_file(path: Path, max_bytes: int) -> DiskFile | None:
    """None if there is no such file. One that is too large raises OSError with EFBIG."""
    try:
        file = open_regular(path)
    except FileNotFoundError:
        return None
    with file:
        status = os.fstat(file.fileno())
        if status.st_size > max_bytes:
            raise OSError(errno.EFBIG, f"it has {status.st_size:,} bytes, and the limit is {max_bytes:,}")
        return DiskFile(file.read(), stat.S_IMODE(status.st_mode), change_time(status), _stamp_of(status))


def write_atomically(path: Path, data: bytes, mode: int | None = None, *, sync: bool = True) -> None:
    """Replace the content in one step, creating folders as needed. Links, owner and (unless given) mode are kept.

    The file is overwritten in place only if a rename would break hard links, change the owner, or is not permitted.
    """
    target = real_path(path) if os.path.islink(path) else path
    try:
        before = target.stat()
    except FileNotFoundError:
        os.makedirs(os.path.realpath(target.parent), exist_ok=True)
        _replace_by_rename(target, data, mode, None, sync)
        return
    if not stat.S_ISREG(before.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file", str(path))
    old_mode = stat.S_IMODE(before.st_mode)
    if before.st_nlink == 1:
        try:
            _replace_by_rename(target, data, old_mode if mode is None else mode, before, sync)
            return
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY):  # EBUSY: the file is a mount point
                raise
    _overwrite(target, data)
    if mode is not None and mode != old_mode:
        target.chmod(mode)


def temporary_name() -> str:
    """For a file that is about to be renamed into place. Checkpoints leave out names of this form."""
    return f".acp-agent-{os.urandom(6).hex()}.tmp"


def _replace_by_rename(target: Path, data: bytes, mode: int | None, before: os.stat_result | None, sync: bool) -> None:
    temporary = os.path.join(os.path.dirname(target), temporary_name())
    first_mode = 0o666 if mode is None else 0o600  # a private file is never exposed; a new one follows the umask
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        if before:
            _copy_attributes(target, temporary, before)
        if mode is not None:
            os.chmod(temporary, mode)
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def _copy_attributes(source: Path, temporary: str, before: os.stat_result) -> None:
    if sys.platform != "win32":
        made = os.stat(temporary)
        if (made.st_uid, made.st_gid) != (before.st_uid, before.st_gid):
            os.chown(temporary, before.st_uid, before.st_gid)
    if sys.platform == "linux":
        with suppress(OSError):  # not every file system has extended attributes
            for name in os.listxattr(source):
                os.setxattr(temporary, name, os.getxattr(source, name))
    elif sys.platform == "darwin":  # Python has no getxattr there
        ctypes.CDLL(None).copyfile(os.fsencode(source), os.fsencode(temporary), None, _COPY_ACL_AND_ATTRIBUTES)


def _overwrite(target: Path, data: bytes) -> None:
    """Grow the file first, so that a full disk fails the write before any old byte is overwritten."""
    size = target.stat().st_size
    try:
        with target.open("ab") as file:
            file.write(data[size:])
    except OSError:
        os.truncate(target, size)
        raise
    with target.open("r+b") as file:
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())
