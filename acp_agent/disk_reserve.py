"""Space that is set aside in the data folder, so that the user can still ask to clean up once its disk is full."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_NAME = "reserve"
_BYTES = 4 << 20
_FULL_BYTES = 256 << 10


def _free_bytes(folder: Path) -> int:
    """`shutil` would slow the launch."""
    if sys.platform == "win32":  # it has no reserve
        return _FULL_BYTES
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def set_aside(data_dir: Path) -> None:
    with suppress(OSError):
        if sys.platform == "linux" and not (data_dir / _NAME).exists() and _free_bytes(data_dir) > 4 * _BYTES:
            with (data_dir / _NAME).open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, _BYTES)


def release_if_full(data_dir: Path) -> None:
    with suppress(OSError):
        if _free_bytes(data_dir) < _FULL_BYTES:
            (data_dir / _NAME).unlink()
