"""Globs in .gitignore syntax: one without a slash matches a name at any depth, and `**` spans folders."""

import fnmatch
import re
from collections.abc import Sequence

MAX_ALTERNATIVES = 256
_ESCAPED = re.compile(r"\\(.)")
_BRACKET = re.compile(r"(?<!\\)\[")
_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")


class Glob:
    """With `literal_brackets`, `[id]` also matches a name that has those brackets, as web frameworks' routes do."""

    def __init__(self, pattern: str, *, literal_brackets: bool = False) -> None:
        parts = pattern.removeprefix("/").split("/")
        if parts[-1] == "**":
            parts.append("*")  # what is inside a folder, not the folder
        self.last = parts[-1]
        self._anchored = "/" in pattern
        self._parts = [None if part == "**" else _compile(part, literal_brackets) for part in parts]
        self._name = _compile(self.last, literal_brackets)

    def matches_name(self, name: str) -> bool:
        """Whether the last part matches."""
        return self._name.match(name) is not None

    def matches(self, path: str) -> bool:
        """`path` is relative, with forward slashes."""
        if not self._name.match(path.rpartition("/")[2]):
            return False
        return not self._anchored or self._matches_parts(path.split("/"))

    def _matches_parts(self, names: Sequence[str]) -> bool:
        reached = {0}  # how many names the parts so far can account for
        for part in self._parts:
            if part is None:
                reached = set(range(min(reached), len(names) + 1))
            else:
                reached = {count + 1 for count in reached if count < len(names) and part.match(names[count])}
            if not reached:
                return False
        return len(names) in reached


def _compile(part: str, literal_brackets: bool) -> re.Pattern[str]:
    forms = [part.replace("[^", "[!")]
    if literal_brackets and "[" in part:
        forms.append(_BRACKET.sub(r"\\[", part))
    unescaped = (_ESCAPED.sub(lambda found: f"[{found[1]}]" if found[1] in "*?[" else found[1], each) for each in forms)
    return re.compile("|".join(map(fnmatch.translate, unescaped)))


def expand_braces(pattern: str) -> list[str]:
    """`*.{ts,tsx}` is two globs. Raises ValueError if there are too many."""
    pending, expanded = [pattern], []
    while pending:
        if found := _BRACES.search(glob := pending.pop()):
            pending += [glob[: found.start()] + choice + glob[found.end() :] for choice in found[1].split(",")]
        else:
            expanded.append(glob)
        if len(pending) + len(expanded) > MAX_ALTERNATIVES:
            raise ValueError(f"The glob has more than {MAX_ALTERNATIVES} alternatives. Use a simpler one.")
    return expanded
