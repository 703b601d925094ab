"""The files that a glob or a recursive search would reach, found within fixed bounds."""

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from acp_agent.permissions.harmless import Search
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.words import Word

MAX_GLOB_MATCHES = 2_000
MAX_SEARCHED_ENTRIES = 20_000


class TooManyFilesError(Exception):
    pass


def is_predictable(word: Word) -> bool:
    """Whether `expand` gives what any shell would. Shells differ over brackets, `**`, and whether `.*` is `..`."""
    if word.expands or word.pattern is None:
        return not word.expands
    parts = [part for part in word.pattern.split("/") if glob.has_magic(part)]
    return not any("[" in part or "**" in part or (part[0] == "." and fnmatchcase("..", part)) for part in parts)


def expand(word: Word, folder: Path) -> list[str]:
    if word.pattern is None:
        return [word.text]
    first, *rest = word.pattern.split("/")
    matches = _matches(first, folder)
    for part in rest:
        parents, matches = matches, []
        for parent in parents:
            matches += [f"{parent}/{name}" for name in _matches(part, folder / f"{parent}/")]
            if len(matches) > MAX_GLOB_MATCHES:
                raise TooManyFilesError
    return sorted(matches) or [word.text]


def _matches(part: str, folder: Path) -> list[str]:
    names = glob.glob(part, root_dir=folder) if part else [""]
    if len(names) > MAX_GLOB_MATCHES:
        raise TooManyFilesError
    return names


def searched_files(search: Search, start: Path, may_enter: Callable[[Path], bool]) -> Iterator[tuple[Path, bool]]:
    """Each file that the search reads below `start`, and whether it is a link. A link that may not be entered is
    reported like a file."""
    folders = [real_path(start)]
    seen = set(folders)
    entries_left = MAX_SEARCHED_ENTRIES
    while folders:
        folder = folders.pop()
        ignored = _ignored_by_git(folder) if search.skips_hidden else None
        for entry in _entries(folder):
            if (entries_left := entries_left - 1) < 0:
                raise TooManyFilesError
            path, is_link = Path(entry.path), entry.is_symlink()
            if is_link and not search.follows_links:
                continue
            if not os.path.isdir(path):
                hidden = search.skips_hidden and entry.name.startswith(".")
                if _fits_any(entry.name, search.only_files) if search.only_files else not hidden:
                    yield path, is_link
            elif is_link and not may_enter(path):
                yield path, True
            elif not _is_skipped(entry.name, search, ignored) and (real := real_path(path)) not in seen:
                seen.add(real)
                folders.append(real)


def _is_skipped(name: str, search: Search, ignored: Callable[[str], bool] | None) -> bool:
    if search.skips_hidden and (name.startswith(".") or (ignored and ignored(f"{name}/"))):
        return True
    return name in search.skipped_folders


def _fits_any(name: str, globs: Sequence[str]) -> bool:
    # Where grep's globs and Python's differ, assume a match.
    return any(fnmatchcase(name, glob) or set(glob) & set("[\\/") for glob in globs)


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            yield from entries
    except OSError:
        return  # the command cannot read it either


def _ignored_by_git(folder: Path) -> Callable[[str], bool] | None:
    """Only for the top of a repository, where the large ignored folders are and no other file has a say."""
    if not os.path.exists(folder / ".git") or any(os.path.exists(folder / name) for name in (".ignore", ".rgignore")):
        return None
    from pathspec import GitIgnoreSpec

    file = folder / ".gitignore"
    try:
        return GitIgnoreSpec.from_lines(file.read_text("utf-8").splitlines()).match_file if file.is_file() else None
    except (OSError, ValueError):
        return None
