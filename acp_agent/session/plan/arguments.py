"""Reads what follows `/plan`. No I/O."""

import re
from difflib import get_close_matches
from typing import NamedTuple

_OPTION = re.compile(r"(?:--?|—)(\w+)(?:\s+|$)")  # some keyboards turn two hyphens into a dash
_SLIP = 0.8  # how like an option a word has to be


class PlanArguments(NamedTuple):
    request: str
    confirm: bool = False
    cancel: bool = False


def parse_arguments(text: str) -> PlanArguments:
    """Asking once too often does no harm, so a mistyped or misplaced `--confirm` counts.

    Any other option belongs to the request, which may well be about one.
    """
    match = _OPTION.match(text)
    option, rest = (match[1].lower(), text[match.end() :]) if match else ("", text)
    if get_close_matches(option, ["cancel"], cutoff=_SLIP) and not rest:
        return PlanArguments("", cancel=True)
    if get_close_matches(option, ["confirm"], cutoff=_SLIP):
        return PlanArguments(rest, confirm=True)
    return PlanArguments(text, confirm=text.endswith(" --confirm"))
