"""The model counts lines and characters from 1. A server counts lines and UTF-16 units from 0."""

from collections.abc import Sequence
from dataclasses import dataclass

from acp_agent.loop.messages import Json


@dataclass(frozen=True, slots=True, order=True)
class Position:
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


def lines_of(text: str) -> list[str]:
    """Not `splitlines`, which also breaks at a form feed and at Unicode's separators."""
    return text.split("\n")


def _utf16(text: str) -> bytes:
    return text.encode("utf-16-le", "replace")
