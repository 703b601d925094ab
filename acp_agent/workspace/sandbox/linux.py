"""The calls that only Linux has, and the system call filter. On other systems the sandbox is never started."""

import errno
import os
import platform
import socket
import struct
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, cast

# A word for bubblewrap. A path stands for a descriptor of that very file, and bytes for one that they can be read from.
Argument: TypeAlias = str | Path | bytes

if sys.platform == "linux":
    import fcntl

    def open_path(path: Path) -> int:
        """A descriptor for a real path. Raises OSError if a link has replaced any part of it."""
        descriptor = os.open(path, os.O_PATH)
        if path_of(descriptor) != path:
            os.close(descriptor)
            raise OSError(f"{path} has been replaced by a link")
        return descriptor

    def _pipe_with(data: bytes) -> int:
        """Not a file, since the disk may be full. Some builds of Python, such as conda's, have no `memfd_create`."""
        read_end, write_end = os.pipe()
        with open(write_end, "wb") as pipe:
            if len(data) > fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, len(data))
            pipe.write(data)
        return read_end

    def try_lock(descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    receive = socket.recv_fds

else:
    open_path = _pipe_with = try_lock = receive = cast(Any, None)


def opened(arguments: Iterable[Argument], descriptors: list[int]) -> list[str]:
    """The new descriptors are added to that list, even if it then raises OSError."""
    words = []
    for each in arguments:
        if not isinstance(each, str):
            descriptors.append(open_path(each) if isinstance(each, Path) else _pipe_with(each))
        words.append(each if isinstance(each, str) else str(descriptors[-1]))
    return words


def close_all(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())


def variables_as_arguments(variables: Mapping[str, str]) -> bytes:
    """For `--args`. They are set only for the command, since LD_PRELOAD, for one, must not reach a program outside."""
    return os.fsencode("".join(f"--setenv\0{name}\0{value}\0" for name, value in variables.items() if name))


def path_of(descriptor: int) -> Path:
    """Where an open file is now, even if it has been moved."""
    return Path(os.readlink(f"/proc/self/fd/{descriptor}"))


def socket_paths() -> set[str]:
    """The Unix sockets that are bound outside the sandbox, by the paths that their servers gave."""
    rows = (line.split(None, 7) for line in os.fsdecode(Path("/proc/net/unix").read_bytes()).split("\n")[1:])
    return {row[7] for row in rows if len(row) == 8 and not row[7].startswith("@")}


def listening_ports(process: int | str) -> set[int]:
    """The TCP ports that are listened on in a process's network. Blocks."""
    ports = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            rows = map(str.split, Path(f"/proc/{process}/net/{table}").read_text().splitlines())
            ports |= {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}
    return ports


# For each processor: its audit number, the number of `socket`, and those of the three kernel keyring calls.
PROCESSORS = {"x86_64": (0xC000003E, 41, (248, 249, 250)), "aarch64": (0xC00000B7, 198, (217, 218, 219))}
_IO_URING = (425, 426, 427)
_X32_CALLS = 0x40000000
_AF_VSOCK = 40
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000 | errno.ENOSYS


@cache
def seccomp_filter() -> bytes:
    """Refuses what namespaces do not isolate: the keyring and VM sockets, and the ways around this filter.

    Those ways are io_uring and the calls of another architecture. Ordinary sockets are left alone.
    """
    architecture, socket_call, keyring = PROCESSORS[platform.machine()]
    refuse, allow = (_RETURN, 0, 0, _FAIL), (_RETURN, 0, 0, _ALLOW)
    # Each instruction is (operation, how many to skip if true, how many to skip if false, value).
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), refuse]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32_CALLS), refuse]
    for call in (*keyring, *_IO_URING):
        program += [(_IF_EQUAL, 0, 1, call), refuse]
    program += [(_IF_EQUAL, 0, 3, socket_call), (_LOAD, 0, 0, 16), (_IF_EQUAL, 0, 1, _AF_VSOCK), refuse, allow]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
