"""One word of a shell command, as the program will receive it."""

import glob
import os
import re
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

from acp_agent.workspace.roots import native_path

Words: TypeAlias = tuple[str, ...]

MAX_GLOB_MATCHES = 2_000
MAX_PATH_LENGTH = 4_096
_PIECE = re.compile(r"""(?s)'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*)"|\\(?P<escaped>.)|(?P<bare>[^'"\\]+|.)""")
_ESCAPE_IN_DOUBLE_QUOTES = re.compile(r'\\(?:([$`"\\])|\n)')
# A dollar sign is literal only where no shell gives it a meaning, as at the end of a regular expression.
_EXPANSION_IN_DOUBLE_QUOTES = re.compile(r"`|\$(?!\Z|[ |)/]|\\\|)")
_EXPANSION = re.compile(r"""[`'"\\\s;&|<>()]|\$(?!\Z)|\{.*(?:,|\.\.).*\}|(?:^|[=:])~|^=\w|^#""", re.S)
_QUOTED = "_"  # stands for quoted text while the unquoted text is inspected


class UncheckableError(Exception):
    """A line reaches too many files or programs to check them all."""


class Word(NamedTuple):
    text: str  # without its quotes
    expands: bool = False  # the shell decides its value (a variable, a substitution, braces), so `text` is a guess
    pattern: str | None = None  # for `glob`, if it has unquoted wildcards

    @property
    def is_literal(self) -> bool:
        return not self.expands and self.pattern is None

    @property
    def is_predictable(self) -> bool:
        """Whether `expand` gives what any shell would. Shells differ over brackets, `**`, and whether `.*` is `..`."""
        parts = filter(glob.has_magic, (self.pattern or "").split("/"))
        differs = any("[" in part or "**" in part or (part[0] == "." and fnmatchcase("..", part)) for part in parts)
        return not (self.expands or differs)

    def expand(self, folder: Path) -> list[str]:
        """The paths that its wildcards match, or else its text. Raises UncheckableError."""
        if self.pattern is None or not may_be_path(self.text):
            return [self.text]
        parents = [""]
        for part in native_path(self.pattern).split("/"):  # one level at a time, so that the limit bounds the work
            found: list[str] = []
            for parent in parents:
                found += [parent + name for name in (glob.glob(part, root_dir=folder / parent) if part else [""])]
                if len(found) > MAX_GLOB_MATCHES:
                    raise UncheckableError
            parents = [f"{path}/" for path in found]
        return sorted(found) or [self.text]


def read_word(source: str) -> Word:
    text = pattern = unquoted = ""
    expands = False
    if source == "~" or source.startswith("~/"):
        text = os.path.expanduser("~")
        source, pattern, unquoted = source[1:], glob.escape(text), _QUOTED
    for piece in _PIECE.finditer(source):
        if piece["bare"] is not None:
            text, pattern, unquoted = text + piece["bare"], pattern + piece["bare"], unquoted + piece["bare"]
        elif piece["escaped"] != "\n":
            if (quoted := piece["double"]) is not None:
                expands |= bool(_EXPANSION_IN_DOUBLE_QUOTES.search(re.sub(r"\\[$`\\]", _QUOTED, quoted)))
                quoted = _ESCAPE_IN_DOUBLE_QUOTES.sub(r"\1", quoted)
            else:
                quoted = piece["single"] or piece["escaped"] or ""
            text, pattern, unquoted = text + quoted, pattern + glob.escape(quoted), unquoted + _QUOTED
    expands |= bool(_EXPANSION.search(unquoted))
    return Word(text, expands, pattern if re.search(r"[*?\[]", unquoted) and source != "[" else None)


def may_be_path(text: str) -> bool:
    return len(text) <= MAX_PATH_LENGTH and "\0" not in text


@lru_cache(64)  # an analysis asks dozens of times about each program
def program_name(word: str) -> str:
    return re.sub(r"\.(?:exe|cmd|bat)$", "", re.split(r"[/\\]", word)[-1].lower())
