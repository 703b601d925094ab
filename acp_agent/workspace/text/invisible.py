"""Spells out the characters that could hide or reorder part of what the user is asked to approve."""

import re

from acp_agent.workspace.roots import DECEPTIVE

_PADDING = re.compile(r"\s{4,}")
_MAX_BLANK_LINES = 4
_MAX_BLANKS = 80


def visible(text: str) -> str:
    return DECEPTIVE.sub(lambda found: found[0] if found[0] in "\t\n" else ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n")


def without_padding(command: str) -> str:
    """A long run of blank lines or spaces could push the rest of a command out of view."""
    return _PADDING.sub(_count_blanks, visible(command.strip(" \t\n")))


def _count_blanks(found: re.Match[str]) -> str:
    lines = found[0].count("\n")
    if lines <= _MAX_BLANK_LINES and len(found[0].expandtabs()) <= _MAX_BLANKS:
        return found[0]
    blanks = f"[{lines - 1} blank lines]" if lines > 1 else f"[{len(found[0])} blanks]"
    return f"\n{blanks}\n" if lines else f" {blanks} "
