"""All that reaches the terminal passes here, so that no text from a model, a file or a command can drive it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from acp_agent.loop.proposals import FileChange
from acp_agent.workspace.roots import WINDOWS, Roots
from acp_agent.workspace.text.diffs import diff_with_renames

_SHOWN_OUTPUT_LINES = 12
_SHOWN_LINE_LENGTH = 300
# Control characters but tab and newline, and the marks that reorder or break a line.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_STYLES = {"bold": "1", "dim": "2", "italic": "3", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Screen:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._is_mid_line = False
        # The old console of Windows shows escapes as text. Its successors set one of these variables.
        is_old_console = WINDOWS and {"WT_SESSION", "TERM_PROGRAM", "TERM"}.isdisjoint(os.environ)
        wants_none = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        self._has_colour = file.isatty() and not (is_old_console or wants_none)

    def write(self, text: str, style: str | None = None) -> None:
        """Spells out what a terminal would act on. That works by character, so a stream may be cut anywhere."""
        if not text:
            return
        shown = _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)
        if style and self._has_colour:
            codes = ";".join(_STYLES[name] for name in style.split())
            shown = f"\x1b[{codes}m{shown}\x1b[0m"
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
