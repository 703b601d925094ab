"""Reads JSON that is sloppy but complete. No I/O.

Accepted: trailing commas, a missing comma between members, single quotes, bare keys, Python's
literals, comments, raw line breaks in strings, and backslashes that can only be literal.
Refused: anything left open, and any string that could be read in two ways. The json-repair package
would do neither: it closes what was cut off, and it trims and rewrites strings such as a file's text.
"""

import json
import math
import re
from typing import Any

from acp_agent.loop.messages import Json

MAX_NESTING_DEPTH = 64

_SPACE_OR_COMMENT = re.compile(r"(?:\s+|(?://|#)[^\n]*|/\*.*?\*/)*+", re.DOTALL)
_STRING = re.compile(r""""(?:[^"\\]+|\\.)*+"|'(?:[^'\\]+|\\.)*+'""", re.DOTALL)
_WORD = re.compile(r"[\w$.+-]+")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_JSON_ESCAPE = re.compile(r"u....|[\\/bfnrt]")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_FENCED = re.compile(r"```\w*+(.*)```", re.DOTALL)
_LITERALS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}


def read_json(text: str) -> Any:
    """The one value that the text holds, perhaps in a code fence. Raises ValueError."""
    if fenced := _FENCED.fullmatch(text.strip()):
        text = fenced[1]
    value, end = read_json_at(text, 0)
    if end < len(text):
        raise ValueError("Text follows the value.")
    return value


def read_json_at(text: str, start: int) -> tuple[Any, int]:
    """The value that begins at `start`, and where the space after it ends. Raises ValueError."""
    reader = _JsonReader(text, start)
    value = reader.value(depth=0)
    reader.skip_space()
    return value, reader.position


def read_number(text: str) -> int | float:
    number: int | float = json.loads(text) if _NUMBER.fullmatch(text) else math.inf
    if number in (math.inf, -math.inf):
        raise ValueError("Not a number.")
    return number


class _JsonReader:
    def __init__(self, text: str, position: int) -> None:
        self._text = text
        self.position = position

    def value(self, depth: int) -> Any:
        if depth > MAX_NESTING_DEPTH:
            raise ValueError("Nested too deeply.")
        if self._take("{"):
            return self._members(depth + 1)
        if self._take("["):
            return self._items(depth + 1)
        if string := self._match(_STRING):
            return _decode(string)
        word = self._match(_WORD)
        return _LITERALS[word] if word in _LITERALS else read_number(word)

    def skip_space(self) -> None:
        if gap := _SPACE_OR_COMMENT.match(self._text, self.position):
            self.position = gap.end()

    def _members(self, depth: int) -> Json:
        members: Json = {}
        while not self._take("}"):
            key = _decode(string) if (string := self._match(_STRING)) else self._match(_WORD)
            if not (string or key) or key in members or not self._take(":"):
                raise ValueError("Expected a new key and a colon.")
            members[key] = self.value(depth)
            # A quote that is followed at once by more text was meant to be part of its string.
            if self._text[self.position : self.position + 1] not in ",} \t\r\n":
                raise ValueError("Expected a comma.")
            self._take(",")
        return members

    def _items(self, depth: int) -> list[Any]:
        items = []
        while not self._take("]"):
            items.append(self.value(depth))
            if not self._take(",") and not self._text.startswith("]", self.position):
                raise ValueError("Expected a comma.")
        return items

    def _take(self, mark: str) -> bool:
        self.skip_space()
        found = self._text.startswith(mark, self.position)
        self.position += found
        return found

    def _match(self, pattern: re.Pattern[str]) -> str:
        self.skip_space()
        found = pattern.match(self._text, self.position)
        self.position = found.end() if found else self.position
        return found[0] if found else ""


def _decode(literal: str) -> str:
    quote, body = literal[0], literal[1:-1]
    escapes = set(_ESCAPE.findall(body)) - {quote}
    strays = {escape for escape in escapes if not _JSON_ESCAPE.fullmatch(escape)}
    if strays:
        # `\d+\.py` can only be literal, but in `C:\new\dir` nobody knows what `\n` is.
        if strays != escapes or strays & {"'", '"'}:
            raise ValueError("The backslashes could be read in two ways.")
        return body.replace(f"\\{quote}", quote)
    if quote == "'":
        body = _ESCAPE.sub(lambda escape: "'" if escape[1] == "'" else escape[0], body).replace('"', '\\"')
    return str(json.loads(f'"{body}"', strict=False))
