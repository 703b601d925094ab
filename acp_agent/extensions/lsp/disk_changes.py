"""Finds the source files that changed on disk. Servers leave that to their client, and commands change files too."""

import os
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from acp_agent.loop.messages import Json
from acp_agent.workspace.files.reader import in_thread
from acp_agent.workspace.roots import file_uri_paths

MAX_ENTRIES = 20_000
_CONFIGURATION = (".toml", ".json", ".mod", ".ini", ".cfg")
_NOT_SOURCE = {"node_modules", "__pycache__", "site-packages", "venv", "target"}
_PACKAGES = (".venv/lib/*/site-packages/*", ".venv/Lib/site-packages/*")
_EXISTS = (0, -1)  # the stamp of a folder or package, of which only creation and deletion matter
_CREATED, _CHANGED, _DELETED = 1, 2, 3

Stamps: TypeAlias = dict[str, tuple[int, int]]


def scan(roots: Collection[Path], extensions: tuple[str, ...]) -> Stamps:
    """Blocks. Shallow files come first, so in a huge tree it is the deepest that go unwatched."""
    # Unless it is told of a new folder or package, a server keeps reporting imports from it as errors.
    stamps = {str(path): _EXISTS for root in roots for pattern in _PACKAGES for path in root.glob(pattern)}
    for entry in islice(_entries(roots), MAX_ENTRIES):
        if _is_source_folder(entry):
            stamps[entry.path] = _EXISTS
        elif entry.name.lower().endswith(extensions + _CONFIGURATION):
            with suppress(OSError):
                stat = entry.stat()
                stamps[entry.path] = (stat.st_mtime_ns, stat.st_size)
    return stamps


def file_events(before: Stamps, after: Stamps) -> list[Json]:
    kinds = dict.fromkeys(before.keys() - after.keys(), _DELETED)
    kinds |= {path: _CHANGED if path in before else _CREATED for path in after if before.get(path) != after[path]}
    return [{"uri": Path(path).as_uri(), "type": kind} for path, kind in kinds.items()]


def path_of(uri: str) -> Path | None:
    return Path(file_uri_paths(uri)[0]) if uri.lower().startswith("file:") else None


def source_files(roots: Collection[Path], extensions: tuple[str, ...]) -> Iterator[Path]:
    entries = islice(_entries(roots), MAX_ENTRIES)
    return (Path(each) for each in entries if each.name.lower().endswith(extensions) and not _is_source_folder(each))


async def first_source_file(roots: Collection[Path], extensions: tuple[str, ...]) -> Path | None:
    return await in_thread(lambda: next(source_files(roots, extensions), None))


def _entries(roots: Collection[Path]) -> Iterator[os.DirEntry[str]]:
    folders = deque(map(str, roots))
    while folders:
        with suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                if _is_source_folder(entry):
                    folders.append(entry.path)
                yield entry


def _is_source_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and entry.name[0] != "." and entry.name not in _NOT_SOURCE
