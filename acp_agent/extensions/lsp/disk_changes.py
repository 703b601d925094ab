"""Finds the source files that changed on disk. Servers leave that to their client, and commands change files too."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from acp_agent.loop.messages import Json

MOST_ENTRIES = 20_000
CONFIGURATION = (".toml", ".json", ".mod", ".ini", ".cfg")
_NOT_SOURCE = {"node_modules", "__pycache__", "site-packages", "venv", "target"}
_CREATED, _CHANGED, _DELETED = 1, 2, 3

Stamps: TypeAlias = Mapping[str, tuple[int, int]]


def scan(roots: Iterable[Path], extensions: Collection[str]) -> Stamps:
    """Blocks. Shallow files come first, so in a huge tree it is the deepest that go unwatched."""
    stamps, endings = {}, tuple(extensions)
    for entry in islice(_entries(roots), MOST_ENTRIES):
        if entry.name.lower().endswith(endings):
            with suppress(OSError):
                stat = entry.stat()
                stamps[entry.path] = (stat.st_mtime_ns, stat.st_size)
    return stamps


def _entries(roots: Iterable[Path]) -> Iterator[os.DirEntry[str]]:
    folders = deque(map(str, roots))
    while folders:
        with suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and entry.name[0] != "." and entry.name not in _NOT_SOURCE:
                    folders.append(entry.path)
                yield entry


def file_events(before: Stamps, after: Stamps) -> list[Json]:
    kinds = dict.fromkeys(before.keys() - after.keys(), _DELETED)
    for path, stamp in after.items():
        if before.get(path) != stamp:
            kinds[path] = _CHANGED if path in before else _CREATED
    return [{"uri": Path(path).as_uri(), "type": kind} for path, kind in kinds.items()]
