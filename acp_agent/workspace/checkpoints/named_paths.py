"""Notices when a command removes something that it names, even where no checkpoint looks. Everything here blocks."""

import glob
import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from acp_agent.workspace.checkpoints.on_disk import real_location
from acp_agent.workspace.checkpoints.survey import is_cache
from acp_agent.workspace.roots import real_path

_MAX_WORDS = 200  # a command may hold a whole script
_MAX_MATCHES = 20  # of a pattern or in a folder; one that goes missing is enough
_WORD = re.compile(r"""[^\s;&|()<>=,'"`]+""")
_QUOTED = re.compile(r"""(["'])([^"'\n]+)\1""")


def named_paths(command: str, root: Path, home: str, older_than: float) -> set[Path]:
    """What exists of the paths that the command's words may mean. Newer ones are the agent's own scratch files."""
    words = dict.fromkeys([*_WORD.findall(command), *(text for _, text in _QUOTED.findall(command))])
    found: set[Path] = set()
    root = real_path(root)
    for word in islice(words, _MAX_WORDS):
        pattern = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: glob.escape(home), word)
        with suppress(OSError, ValueError):
            for match in islice(glob.iglob(pattern, root_dir=root), _MAX_MATCHES):
                found.add(path := real_location(root / match))
                if path.is_relative_to(root) and path != root and path.is_dir():  # it may be emptied, or made anew
                    with os.scandir(path) as entries:
                        found.update(map(Path, islice(entries, _MAX_MATCHES)))
    return {path for path in found if not root.is_relative_to(path) and _holds_work(path, root, older_than)}


def removed(paths: Collection[Path], explained: Collection[Path]) -> Iterator[Path]:
    """Those that are gone, other than the explained ones and what was inside them."""
    gone = {path for path in paths if not os.path.lexists(path)}
    known = set(map(real_location, explained)) if gone else set()
    return (path for path in sorted(gone - known) if gone.isdisjoint(path.parents) and known.isdisjoint(path.parents))


def _holds_work(path: Path, root: Path, older_than: float) -> bool:
    parts = path.relative_to(root).parts if path.is_relative_to(root) else path.parts
    with suppress(OSError):
        status = path.lstat()
        has_content = stat.S_ISDIR(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_size > 0)
        return has_content and status.st_mtime < older_than and ".git" not in parts and not any(map(is_cache, parts))
    return False
