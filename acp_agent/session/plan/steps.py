"""Finds the steps in a plan's Markdown, however loosely the model kept to the form. No I/O."""

import re

from acp_agent.gates.transcript import abridge
from acp_agent.tools.todo_write import LONGEST_TODO, MOST_TODOS

_FENCE = re.compile(r"\s*(?:```|~~~)")
_HEADING = re.compile(r"#{1,6} +(.*)|\*\*([^*]+)\*\*:?\s*$|(\w[\w ]{0,30}):\s*$")
_NUMBERED = re.compile(r" {0,1}(?:#{1,6} +|\*\*)?(?:Step )?\d+[.):](?:\*\*)? +(\S.*)")
_BULLET = re.compile(r" {0,1}[-*+] +(?:\[[ x]\] +)?(\S.*)")


def steps_of(plan: str) -> list[str]:
    lines = _prose(plan)
    for candidates in (_section(lines, "steps"), lines):
        for item in (_NUMBERED, _BULLET):
            if steps := [match[1] for line in candidates if (match := item.match(line))]:
                return [abridge(step.replace("**", "").strip(), LONGEST_TODO) for step in steps[:MOST_TODOS]]
    return ["Carry out the plan"]


def _prose(plan: str) -> list[str]:
    lines, in_code = [], False
    for line in plan.splitlines():
        if _FENCE.match(line):
            in_code = not in_code
        elif not in_code:
            lines.append(line)
    return lines


def _section(lines: list[str], word: str) -> list[str]:
    found, inside = [], False
    for line in lines:
        if not _NUMBERED.match(line) and _HEADING.match(line):
            inside = word in line.lower()
        elif inside:
            found.append(line)
    return found
