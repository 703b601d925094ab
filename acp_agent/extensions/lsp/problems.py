"""Diagnostics as plain values, and which of them an edit brought about."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from acp_agent.extensions.lsp.positions import Position, lines_of

MESSAGE_CHARACTERS = 400
_SEVERITIES = {None: "error", 1: "error", 2: "warning"}  # hints and information are left out


@dataclass(frozen=True, slots=True, order=True)
class Problem:
    at: Position
    severity: str
    server: str
    code: str
    message: str
    source_line: str

    def __str__(self) -> str:
        return f"{self.at} {self.severity}: {self.message} [{f'{self.server} {self.code}'.strip()}]"


def parse_problems(diagnostics: Any, text: str, server: str) -> list[Problem]:
    """A malformed entry is skipped, so that it does not hide the rest."""
    lines, problems = lines_of(text), []
    for item in diagnostics if isinstance(diagnostics, list) else ():
        try:
            at, severity = Position.from_server(item["range"]["start"], lines), _SEVERITIES[item.get("severity")]
            code, message = one_line(str(item.get("code") or ""), 60), one_line(item["message"], MESSAGE_CHARACTERS)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            continue
        problems.append(Problem(at, severity, server, code, message, at.text_in(lines)))
    return sorted(problems)


def one_line(text: str, limit: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= limit else f"{text[:limit]}…"


def introduced(before: Sequence[Problem] | None, after: Sequence[Problem], old: str, new: str) -> list[Problem]:
    """The errors in `after` that are not in `before`. Old ones may have moved, or had their line edited.

    `before` is None if the server never spoke of the old text; then only the edited lines can be blamed.
    """
    edited = _edited_lines(lines_of(old), lines_of(new))
    # Errors outside the edit claim their match first, so of two that are alike the edit's own is left over.
    errors = sorted((each for each in after if each.severity == "error"), key=lambda each: each.at.line in edited)
    if before is None:
        return [error for error in errors if error.at.line in edited]
    known = [each for each in before if each.severity == "error"]
    for key in (_kind_and_line, _kind):
        errors, known = _unmatched(errors, known, key), _unmatched(known, errors, key)
    return sorted(errors)


def without_echoes(problems: Iterable[Problem]) -> list[Problem]:
    """Two servers that object to the same spot are saying the same thing; the first is kept."""
    speakers: dict[tuple[Position, str], str] = {}
    return sorted(
        each for each in problems if speakers.setdefault((each.at, each.severity), each.server) == each.server
    )


def listing(name: str, problems: Sequence[Problem], most: int) -> str:
    lines = [f"{name}:{problem}" for problem in problems[:most]]
    if len(problems) > most:
        lines.append(f"{name}: and {len(problems) - most} more")
    return "\n".join(lines)


def _kind(problem: Problem) -> Hashable:
    return problem.code, re.sub(r"(?<=line )\d+|(?<=:)\d+\b", "", problem.message)  # it may cite a line that moved


def _kind_and_line(problem: Problem) -> Hashable:
    return _kind(problem), problem.source_line


def _unmatched(these: list[Problem], those: list[Problem], key: Callable[[Problem], Hashable]) -> list[Problem]:
    matches, left = Counter(map(key, those)), []
    for problem in these:
        matches[key(problem)] -= 1
        if matches[key(problem)] < 0:
            left.append(problem)
    return left


def _edited_lines(old: list[str], new: list[str]) -> range:
    """From the first line that differs to the last."""
    same_start = _common_length(old, new)
    same_end = _common_length(old[same_start:][::-1], new[same_start:][::-1])
    return range(same_start + 1, len(new) - same_end + 1)


def _common_length(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(one), len(other)))
