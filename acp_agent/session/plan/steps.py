"""Finds the steps in a plan's Markdown, however loosely the model kept to the form. No I/O."""

import re

from acp_agent.gates.transcript import abridge
from acp_agent.tools.todo_write import MAX_TODO, MAX_TODOS

_FENCE = re.compile(r"\s*(?:```|~~~)")
_HEADINGS = (re.compile(r"#{1,6} "), re.compile(r"(?:\*\*[^*]+\*\*:?|\w[\w ]{0,30}:)\s*$"))
_NUMBERED = re.compile(r"( *)(?:#{1,6} +|\*\*)?(?:Step )?\d+[.):](?:\*\*)? +(\S.*)")
_BULLET = re.compile(r"( *)[-*+] +(?:\[[ x]\] +)?(\S.*)")


def steps_of(plan: str) -> list[str]:
    lines = _outside_code(plan) or plan.splitlines()  # some models fence their whole answer
    for part in (*(_steps_section(lines, heading) for heading in _HEADINGS), lines):
        if steps := _outermost(part, _NUMBERED) or _outermost(part, _BULLET):
            return [abridge(step.replace("**", "").strip(), MAX_TODO) for step in steps[:MAX_TODOS]]
    return ["Carry out the plan"]


def _outside_code(plan: str) -> list[str]:
    lines, in_code = [], False
    for line in plan.splitlines():
        if _FENCE.match(line):
            in_code = not in_code
        elif not in_code:
            lines.append(line)
    return lines


def _steps_section(lines: list[str], heading: re.Pattern[str]) -> list[str]:
    found, inside = [], False
    for line in lines:
        if heading.match(line) and not _NUMBERED.match(line):
            inside = "steps" in line.lower()
        elif inside:
            found.append(line)
    return found


def _outermost(lines: list[str], item: re.Pattern[str]) -> list[str]:
    matches = [match for line in lines if (match := item.match(line))]
    return [match[2] for match in matches if len(match[1]) <= len(matches[0][1])]
