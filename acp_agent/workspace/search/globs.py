"""Globs in .gitignore syntax: one without a slash matches a name at any depth, and `**` spans folders."""

import re
from itertools import islice, product

MAX_ALTERNATIVES = 256
_MAX_BRACKET_READINGS = 32  # enough for five names with brackets in one path
_BRACKET = re.compile(r"(?<!\\)\[")


class Glob:
    """With `literal_brackets`, `[id]` also matches a name that has those brackets, as web frameworks' routes do."""

    def __init__(self, pattern: str, *, literal_brackets: bool = False) -> None:
        from wcmatch import glob  # slow to import

        parts = pattern.removeprefix("/").split("/") if "/" in pattern else ["**", pattern]
        self.last = parts[-1] = parts[-1] or "**"  # `src/` means what is in that folder
        readings = [dict.fromkeys([part, _BRACKET.sub(r"\\[", part) if literal_brackets else part]) for part in parts]
        patterns = ["/".join(each) for each in islice(product(*readings), _MAX_BRACKET_READINGS)]
        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX
        self._path = glob.compile(patterns, flags=flags)
        self._name = glob.compile(list(readings[-1]), flags=flags)

    def matches(self, path: str) -> bool:
        """`path` is relative, with forward slashes."""
        return self._path.match(path)

    def matches_name(self, name: str) -> bool:
        """Whether the last part matches."""
        return self._name.match(name)


def expand_braces(pattern: str) -> list[str]:
    """`*.{ts,tsx}` is two globs. Raises ValueError if there are too many."""
    import bracex  # slow to import

    try:
        return bracex.expand(pattern, keep_escapes=True, limit=MAX_ALTERNATIVES, return_empty=True)
    except (bracex.ExpansionLimitException, RecursionError):
        raise ValueError(f"The glob has more than {MAX_ALTERNATIVES} alternatives. Use a simpler one.") from None
