"""Finds the calls that a model wrote into its text, where its server did not parse them. No I/O.

Two forms occur inside `<tool_call>`: JSON (one call or a list), and `<function=NAME>` with
`<parameter=KEY>` children. A call inside code or `<think>` stays text.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from acp_agent.guards.repair.sloppy_json import read_json, read_json_at
from acp_agent.loop.messages import ToolCall

OPENING_TAG = "<tool_call>"
MAX_TAGS = 64

_TAG_OR_QUOTE = re.compile(
    r"""
      ^[ \t]*(?:[-*+][ ]|\d+[.)][ ])?(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+)
        .*?(?:^[ \t]*(?P=fence)[`~]*[ \t\r]*$|\Z)                           # a fenced block, closed or not
    | ^(?:[ ]{4}|\t|[ ]*>)[^\n]*                                            # an indented or quoted line
    | (?<!`)(?P<ticks>`{1,8})(?!`)(?:(?!\n\s*\n).)*?(?<!`)(?P=ticks)(?!`)   # a code span
    | <(?P<element>think|code|pre)>.*?(?:</(?P=element)>|\Z)
    | (?P<tag><tool_call>)
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_CLOSING = re.compile(r"\s*(?:</tool_call>|\Z)")  # some servers swallow the closing tag as a stop word
_FUNCTION = re.compile(r"\s*<function=([^>\s]+)>")
_PARAMETER = re.compile(r"\s*<parameter=([^>\s]+)>\n?(.*?)\n?</parameter>(?=\s*(?:<parameter=|</function>))", re.DOTALL)
_FUNCTION_END = re.compile(r"\s*</function>")


def extract_calls(text: str, is_tool: Callable[[str], bool]) -> tuple[str, list[ToolCall]]:
    """The text without its calls, and the calls."""
    kept: list[str] = []
    calls: list[ToolCall] = []
    position = kept_from = tags = 0
    while tags < MAX_TAGS and (token := _TAG_OR_QUOTE.search(text, position)):
        position = token.end()
        if not token["tag"]:
            continue
        tags += 1
        with suppress(ValueError):
            found, position = _read_tag(text, position)
            if found and all(is_tool(call.name) for call in found):
                kept.append(text[kept_from : token.start()])
                calls += found
                kept_from = position
    return ("".join([*kept, text[kept_from:]]).strip(), calls) if calls else (text, [])


def _read_tag(text: str, start: int) -> tuple[list[ToolCall], int]:
    if function := _FUNCTION.match(text, start):
        arguments, end = {}, function.end()
        while parameter := _PARAMETER.match(text, end):
            arguments[parameter[1]], end = parameter[2], parameter.end()
        calls, end = [ToolCall(function[1], arguments)], _skip(_FUNCTION_END, text, end)
    else:
        value, end = read_json_at(text, start)
        calls = [_as_call(item) for item in (value if isinstance(value, list) else [value])]
    return calls, _skip(_CLOSING, text, end)


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    if found := pattern.match(text, position):
        return found.end()
    raise ValueError("The call is not closed.")


def _as_call(item: Any) -> ToolCall:
    match item:
        case {"function": dict(inner)}:
            return _as_call(inner)
        case {"name": str(name), **rest}:
            arguments = rest.get("arguments", rest.get("parameters", rest))
            arguments = read_json(arguments) if isinstance(arguments, str) else arguments
            if isinstance(arguments, dict | None):
                return ToolCall(name, arguments or {})
    raise ValueError("Not a call.")
