"""All that reaches the terminal passes here, so that no text from a model, a file or a command can drive it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.style import Style

from acp_agent.loop.proposals import FileChange
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.text.diffs import diff_with_renames

_SHOWN_OUTPUT_LINES = 12
_SHOWN_LINE_LENGTH = 300
# Control characters but tab and newline, and the marks that reorder or break a line.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Screen:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._is_mid_line = False
        console = Console(file=file)  # only asked, since printing through it would take most of a long reply's time
        self._has_colour = console.color_system and not (console.no_color or console.legacy_windows)

    def write(self, text: str, style: str | None = None) -> None:
        """Spells out what a terminal would act on. That works by character, so a stream may be cut anywhere."""
        if not text:
            return
        shown = _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)
        if style and self._has_colour:
            shown = Style.parse(style).render(shown)
        print(shown, end="", file=self._file, flush=True)
        self._is_mid_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._is_mid_line:
            self.write("\n")

    def line(self, text: str = "", style: str | None = None) -> None:
        self.end_line()
        self.write(f"{text}\n", style)

    def ask(self, question: str) -> None:
        """The echo of the user's Enter ends this line."""
        self.end_line()
        self.write(f"{question} ", "bold")
        self._is_mid_line = False

    def diff(self, changes: Iterable[FileChange], cwd: Path) -> None:
        for line in diff_with_renames(changes, Roots(cwd).display).split("\n")[:-1]:
            is_header = line.startswith(("--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null"))
            self.line(f"  {line}", "bold" if is_header else _DIFF_STYLES.get(line[:1]))

    def output(self, text: str) -> None:
        """The end of what a tool printed."""
        lines = _COLOUR.sub("", text).rstrip().splitlines()
        if len(lines) > _SHOWN_OUTPUT_LINES:
            self.line(f"  ... {len(lines) - _SHOWN_OUTPUT_LINES:,} earlier lines", "dim")
        for line in lines[-_SHOWN_OUTPUT_LINES:]:
            self.line(f"  {line[:_SHOWN_LINE_LENGTH]}{'...' if line[_SHOWN_LINE_LENGTH:] else ''}", "dim")
