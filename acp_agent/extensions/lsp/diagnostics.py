"""Positions and diagnostics as plain values, and the comparison that finds which errors an edit introduced."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from acp_agent.loop.messages import Json
from acp_agent.shortening import whole_words
from acp_agent.workspace.text.diffs import changed_blocks

MAX_MESSAGE_CHARACTERS = 400
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)  # from reading a server's JSON
_SEVERITIES = {None: "error", 1: "error", 2: "warning"}  # hints and information are left out
_NOT_COMPILED = "unlinked-file"  # a hint of rust-analyzer's, without which such a file would seem clean


class ServerError(Exception):
    """The server could not answer. The message completes a sentence that starts with its name."""


class Position(NamedTuple):
    """The model counts lines and characters from 1, a server lines and UTF-16 units from 0. Only LF ends a line."""

    line: int
    column: int

    @classmethod
    def from_server(cls, position: Json, lines: Sequence[str] | None) -> "Position":
        """Without the file's lines, each UTF-16 unit counts as one character."""
        line, units = max(0, int(position["line"])), max(0, int(position["character"]))
        if lines is not None and line < len(lines):
            units = len(_utf16(lines[line])[: 2 * units].decode("utf-16-le", "ignore"))
        return cls(line + 1, units + 1)

    def for_server(self, lines: Sequence[str]) -> Json:
        return {"line": self.line - 1, "character": len(_utf16(lines[self.line - 1][: self.column - 1])) // 2}

    def text_in(self, lines: Sequence[str] | None) -> str:
        return lines[self.line - 1].strip() if lines and self.line <= len(lines) else ""

    def __str__(self) -> str:
        return f"{self.line}:{self.column}"


def _utf16(text: str) -> bytes:
    return text.encode("utf-16-le", "replace")


class Diagnostic(NamedTuple):
    at: Position
    severity: str
    server: str
    code: str
    message: str
    source_line: str

    @property
    def is_error(self) -> bool:
        return self.severity == "error"

    def __str__(self) -> str:
        return f"{self.at} {self.severity}: {self.message} [{f'{self.server} {self.code}'.strip()}]"


class Findings(NamedTuple):
    path: Path
    text: str  # the file's text that the errors refer to
    errors: list[Diagnostic]


def parse_diagnostics(items: Any, text: str, server: str) -> list[Diagnostic]:
    """A malformed entry is skipped, so that it does not hide the rest."""
    lines, diagnostics = text.split("\n") if text else None, []
    for item in items if isinstance(items, list) else ():
        with suppress(*MALFORMED):
            at = Position.from_server(item["range"]["start"], lines)
            severity = "warning" if item.get("code") == _NOT_COMPILED else _SEVERITIES[item.get("severity")]
            code = whole_words(str(item.get("code") or ""), 60)
            message = whole_words(item["message"], MAX_MESSAGE_CHARACTERS)
            diagnostics.append(Diagnostic(at, severity, server, code, message, at.text_in(lines)))
    return sorted(diagnostics)


def introduced(before: list[Diagnostic] | None, after: list[Diagnostic], old: str, new: str) -> list[Diagnostic]:
    """The errors in `after` that are not in `before`. Old ones may have moved, or had their line edited.

    `before` is None if the server sent nothing for the old text. Then only errors on the edited lines count.
    """
    if not after or after == before:
        return []
    edited = {line + 1 for block in changed_blocks(old, new) for line in range(block.new_start, block.new_end)}
    # Errors outside the edit are matched first, so that of two equal errors the one inside the edit counts as new.
    errors = sorted((each for each in after if each.is_error), key=lambda each: each.at.line in edited)
    if before is None:
        return [error for error in errors if error.at.line in edited]
    known = [each for each in before if each.is_error]
    for key in (lambda each: (_kind(each), each.source_line), _kind):
        errors, known = _unmatched(errors, known, key), _unmatched(known, errors, key)
    return sorted(errors)


def format_diagnostics(name: str, diagnostics: Sequence[Diagnostic], limit: int) -> str:
    """Where two servers report the same position and severity, only the first one's diagnostics are listed."""
    first_server = {(each.at, each.severity): each.server for each in reversed(diagnostics)}
    kept = sorted(each for each in diagnostics if first_server[each.at, each.severity] == each.server)
    lines = [f"{name}:{diagnostic}" for diagnostic in kept[:limit]]
    if len(kept) > limit:
        lines.append(f"{name}: and {len(kept) - limit} more")
    return "\n".join(lines)


def _kind(diagnostic: Diagnostic) -> Hashable:
    """Line numbers are left out of the message, since it may cite a line that moved."""
    return diagnostic.code, re.sub(r"(?<=line )\d+|(?<=:)\d+\b", "", diagnostic.message)


def _unmatched(these: list[Diagnostic], those: list[Diagnostic], key: Callable[..., Hashable]) -> list[Diagnostic]:
    matches, left = Counter(map(key, those)), []
    for diagnostic in these:
        matches[key(diagnostic)] -= 1
        if matches[key(diagnostic)] < 0:
            left.append(diagnostic)
    return left
