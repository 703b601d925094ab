"""The globs of .gitignore syntax, and the walk that leaves out what ignore files list. Everything here blocks."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product, takewhile
from pathlib import Path

from acp_agent.git.repository import exclude_file, repository_root

MAX_ALTERNATIVES = 256
_MAX_BRACKET_READINGS = 32  # enough for five names with brackets in one path
_BRACKET = re.compile(r"(?<!\\)\[")
_SURROGATE = re.compile("[\ud800-\udfff]")  # stands for a byte of a name that is not UTF-8


class Glob:
    """One without a slash matches a name at any depth, and `**` spans folders.

    `[id]` also matches a name that has those brackets, as web frameworks' routes do.
    """

    def __init__(self, pattern: str) -> None:
        from wcmatch import glob  # slow to import

        parts = pattern.removeprefix("/").split("/") if "/" in pattern else ["**", pattern]
        self.last = parts[-1] = parts[-1] or "**"  # `src/` means what is in that folder
        readings = [dict.fromkeys([part, _BRACKET.sub(r"\\[", part)]) for part in parts]
        patterns = ["/".join(each) for each in islice(product(*readings), _MAX_BRACKET_READINGS)]
        regexes, _ = glob.translate(patterns, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX)
        self._regex = re.compile("|".join(regexes))

    def matches(self, path: str) -> bool:
        """`path` is relative, with forward slashes."""
        return bool(self._regex.fullmatch(path))


def expand_braces(pattern: str) -> list[str]:
    """`*.{ts,tsx}` is two globs. Raises ValueError if there are too many."""
    import bracex  # slow to import

    try:
        return bracex.expand(pattern, keep_escapes=True, limit=MAX_ALTERNATIVES, return_empty=True)
    except (bracex.ExpansionLimitException, RecursionError):
        raise ValueError(f"The glob has more than {MAX_ALTERNATIVES} alternatives. Use a simpler one.") from None


class UnreadableRules(Exception):
    """An ignore file is a pipe or a device. rignore would wait for it, and no other thread could run meanwhile."""


def walk(folder: Path, *, max_depth: int | None = None) -> Iterator[Path]:
    """The files, folders and links below a real path that are not ignored. Raises UnreadableRules.

    An ignored folder that is asked for by name is searched, so the rules that ignore it are set aside.
    """
    return _walk(folder, not is_ignored(folder), max_depth)


def first_entries(folder: Path, limit: int, seconds: float) -> Iterator[Path]:
    """As much of `walk` as the limits allow, by real paths."""
    deadline = time.monotonic() + seconds
    with suppress(UnreadableRules):
        yield from takewhile(lambda _: time.monotonic() < deadline, islice(walk(folder.resolve()), limit))


def is_ignored(folder: Path) -> bool:
    with_rules = (each for each in reversed(folder.parents) if os.path.exists(each / ".gitignore"))
    top = repository_root(folder, git_only=True) or next(with_rules, folder)
    with suppress(UnreadableRules):
        return any(each not in _walk(each.parent, True, 1) for each in (folder, *folder.parents) if top in each.parents)
    return False


def seen_by_ripgrep(folder: Path) -> set[str]:
    """The names in a folder that ripgrep's defaults leave in. A `!` rule can bring back even a hidden one."""
    with suppress(UnreadableRules):
        return {path.name for path in _walk(folder, True, 1, like_ripgrep=True)}
    return set(os.listdir(folder))


def _walk(folder: Path, inherits: bool, max_depth: int | None, like_ripgrep: bool = False) -> Iterator[Path]:
    import rignore  # slow to import

    for each in (folder, *folder.parents):
        _check_rules(str(each), *([".ignore", ".rgignore"] if like_ripgrep else []))
    subfolders: set[str] = set()
    yield from _look_ahead(folder, max_depth, subfolders)
    walker = rignore.walk(
        folder,
        ignore_hidden=like_ripgrep,
        read_ignore_files=like_ripgrep,
        additional_ignore_paths=[".rgignore"] if like_ripgrep else [],
        read_parents_ignores=inherits,
        read_global_git_ignore=inherits,
        require_git=repository_root(folder, git_only=True) is not None,
        overrides=[] if like_ripgrep else ["!.git"],
        max_depth=max_depth,
    )
    while True:
        try:
            path = next(walker)
        except StopIteration:
            return
        except (OSError, ValueError):  # an unreadable folder, a rule that cannot be parsed, or a name that is not UTF-8
            continue
        if path is not None and path != folder:
            yield path
            if max_depth is None and str(path) in subfolders:
                yield from _look_ahead(path, max_depth, subfolders)


def _look_ahead(folder: Path, max_depth: int | None, subfolders: set[str]) -> Iterator[Path]:
    """Before rignore enters a folder: check the rules that it will open, and give the names that it cannot return."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if is_folder := entry.is_dir(follow_symlinks=False):
                _check_rules(entry.path)
                subfolders.add(entry.path)
            if _SURROGATE.search(entry.name):
                yield folder / entry.name
                yield from (folder / entry.name).rglob("*") if is_folder and max_depth is None else ()


def _check_rules(folder: str, *more: str) -> None:
    files = [f"{folder}/{name}" for name in (".gitignore", *more)]
    files += [str(exclude_file(Path(folder)))] if os.path.exists(f"{folder}/.git") else []
    for file in files:
        if os.path.exists(file) and not (os.path.isfile(file) or os.path.isdir(file)):
            raise UnreadableRules(f"{file} is not a regular file.")
