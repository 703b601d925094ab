"""Suggests existing paths for one that does not exist."""

import os
from collections.abc import Callable
from contextlib import suppress
from difflib import SequenceMatcher, get_close_matches
from itertools import islice
from pathlib import Path

from acp_agent.workspace.roots import Roots, as_it_looks
from acp_agent.workspace.search.ignores import first_entries
from acp_agent.workspace.secrets import leads_to_secret

MAX_SUGGESTIONS = 3
MAX_CANDIDATES = 20_000
WALK_SECONDS = 1


def does_not_exist(roots: Roots, path: Path, hidden: Callable[[Path], bool]) -> str:
    """The message for a missing path. Blocks. It names only what a search of the project could find, unasked."""
    if not roots.contains(path):
        return f"{roots.display(path)} does not exist."
    candidates = {roots.cwd / each for each in first_entries(roots.cwd, MAX_CANDIDATES, WALK_SECONDS)}
    with suppress(OSError, ValueError):  # the siblings count in an ignored folder too
        candidates.update(islice(path.parent.iterdir(), MAX_CANDIDATES))
    by_name: dict[str, set[Path]] = {}
    for candidate in candidates:
        by_name.setdefault(_key(candidate.name), set()).add(candidate)
    name = _key(path.name)
    stem = os.path.splitext(name)[0]
    names = {*get_close_matches(name, by_name, 10, 0.8), *(key for key in by_name if os.path.splitext(key)[0] == stem)}

    def distance(candidate: Path) -> tuple[bool, float, Path]:
        likeness = SequenceMatcher(None, roots.relative(path), roots.relative(candidate)).ratio()
        return _key(candidate.name) != name, -likeness, candidate

    nearest = sorted({each for key in names for each in islice(by_name[key], 500)} - {path}, key=distance)
    visible = (each for each in nearest if roots.contains(each) and not leads_to_secret(each) and not hidden(each))
    similar = ", ".join(map(roots.display, islice(visible, MAX_SUGGESTIONS)))
    return f"{roots.display(path)} does not exist." + (f" Similar: {similar}" if similar else "")


def _key(name: str) -> str:
    return as_it_looks(name).casefold().replace("-", "_")
