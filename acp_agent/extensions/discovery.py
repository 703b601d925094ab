"""The bounded search for skill and command files."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeVar

from acp_agent.extensions.folders import ExtensionPath, UnusableFile
from acp_agent.workspace.roots import real_path

MAX_FILES = 500  # in one place
MAX_FOLDERS = 2000
MAX_DEPTH = 3

T = TypeVar("T")


def collect(
    places: Iterable[ExtensionPath],
    wanted: Callable[[str], bool],
    read: Callable[[ExtensionPath, Path], T],
    *,
    one_per_folder: bool,
) -> tuple[list[T], list[str]]:
    """What `read` makes of each file with a wanted name, in order, and a notice for each that it cannot use.

    With `one_per_folder`, whatever else is in a wanted file's folder belongs to that file and is not searched.
    """
    found: list[T] = []
    problems: list[str] = []
    seen: set[Path] = set()  # `.claude/skills` is often a link to `.agents/skills`

    def walk(place: ExtensionPath, folder: Path, depth: int) -> Iterator[Path]:
        if not os.path.isdir(folder) or real_path(folder) in seen or len(seen) >= MAX_FOLDERS:
            return
        try:
            names = _names_in(place, folder)
        except UnusableFile as error:
            problems.append(error.notice(folder))
            return
        seen.add(real_path(folder))
        files = [folder / name for name in names if wanted(name)]
        yield from files
        if depth < MAX_DEPTH and not (files and one_per_folder and depth):
            for name in names:
                yield from walk(place, folder / name, depth + 1)

    for place in places:
        paths = list(islice(walk(place, place.folder, 0), MAX_FILES + 1))
        if len(paths) > MAX_FILES or (paths and len(seen) >= MAX_FOLDERS):
            problems.append(f"{place.folder} holds too much: only its first {len(paths[:MAX_FILES])} files are used.")
        for path in paths[:MAX_FILES]:
            try:
                found.append(read(place, path))
            except UnusableFile as error:
                problems.append(error.notice(path))
    return found, problems


def _names_in(place: ExtensionPath, folder: Path) -> list[str]:
    place.check(folder)
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError as error:
        raise UnusableFile(f"it cannot be listed ({error.strerror})") from error
