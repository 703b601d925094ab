"""The names in the project's folders. Everything here blocks.

Masking, the ignore files and the sandbox each look through the whole project for certain names, and share one listing.
"""

import os
import time
from collections.abc import Container, Iterable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, TypeAlias

LastingStamp: TypeAlias = tuple[int, int, int, int] | None

# Other projects' code. Whoever looks through the project adds the other folders that are of no use to it.
PACKAGE_FOLDERS = frozenset({"node_modules", "bower_components", ".venv", "venv", "site-packages", "vendor", "Pods"})
_stamp = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")


class Listing(NamedTuple):
    folders: dict[str, str]  # the path of each, by its name. A link is no folder
    special: list[str]  # the names of links, sockets and pipes
    text: str  # all names, with a slash before and after each, so that one search covers them

    def names(self) -> list[str]:
        return self.text.split("/")[1:-1]


class Listings:
    def __init__(self) -> None:
        self._known: dict[str, tuple[LastingStamp, Listing]] = {}

    def of(self, folder: str) -> Listing:
        """The very same object for as long as the folder is sure to be unchanged. Raises OSError."""
        if (known := self._known.get(folder)) and known[0] == _stamp(os.stat(folder)):
            return known[1]
        stamp = lasting_stamp(folder)
        with os.scandir(folder) as found:
            entries = list(found)
        others = [entry for entry in entries if not entry.is_file(follow_symlinks=False)]
        folders = {entry.name: entry.path for entry in others if entry.is_dir(follow_symlinks=False)}
        special = [entry.name for entry in others if entry.name not in folders]
        listing = Listing(folders, special, "/".join(["", *[entry.name for entry in entries], ""]))
        self._known[folder] = stamp, listing
        return listing

    def below(self, tops: Iterable[Path], skipped: Container[str]) -> Iterator[tuple[str, Listing]]:
        """Each folder that can be listed, the nearest first. Those with a `skipped` name are not entered."""
        folders = list(map(str, tops))
        for folder in folders:  # it grows
            try:
                listing = self.of(folder)
            except OSError:
                continue
            if listing.folders:
                folders += [path for name, path in listing.folders.items() if name not in skipped]
            yield folder, listing


def lasting_stamp(path: str) -> LastingStamp:
    """It changes when the file or folder does. None if that could change again within one tick of the disk's clock."""
    status = os.stat(path)
    tick = 0.1 if status.st_ctime_ns % 10**7 else 2.0  # some disks count in 2 seconds
    is_settled = max(status.st_ctime, status.st_mtime) < time.time() - tick
    return _stamp(status) if is_settled else None
