"""Reads what a model wrote sloppily: JSON, and calls in its text that its server did not parse. No I/O.

JSON may have trailing commas, a missing comma between members, single quotes, bare keys, Python's literals, comments,
raw line breaks in strings, and backslashes that can only be literal. Anything left open is refused, and so is any
string that could be read in two ways. The json-repair package would do neither: it closes what was cut off, and it
trims and rewrites strings such as a file's text.

A call is JSON (one call or a list), or `<function=NAME>` with `<parameter=KEY>` children or JSON inside. It runs if a
tag marks it as a call, or if the reply consists of nothing else. One inside code or `<think>` stays text. JSON after
prose may be an example, so it does not run; like a call that cannot be read, it is reported as doubtful.
"""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from acp_agent.loop.messages import Json, ToolCall, without_thinking

MAX_NESTING_DEPTH = 64
MAX_CANDIDATES = 64  # for a call, in one text

_GAP = r"(?:\s+|(?://|#)[^\n]*|/\*.*?\*/)*+"  # space and comments
_SCALAR = r""""(?:[^"\\]+|\\.)*+"|'(?:[^'\\]+|\\.)*+'|[\w$.+-]++"""
# A quote that is followed at once by more text was meant to be part of its string.
_TOKEN = rf"(?s){_GAP}(?:(?P<mark>[][{{}},])|(?P<scalar>{_SCALAR})(?![^\s,:\]}}])(?P<colon>{_GAP}:)?){_GAP}"
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_JSON_ESCAPE = re.compile(r"u....|[\\/bfnrt]")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_FENCED = re.compile(r"```\w*+(.*)```", re.DOTALL)
_LITERALS = {"true": "true", "false": "false", "null": "null", "True": "true", "False": "false", "None": "null"}

# Few models need this pattern, so it is not compiled ahead.
_CALL_OR_QUOTE = r"""(?xsm)
      ^[ \t]*(?:[-*+][ ]|\d+[.)][ ])?(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+)
        .*?(?:^[ \t]*(?P=fence)[`~]*[ \t\r]*$|\Z)                           # a fenced block, closed or not
    | ^(?:[ ]{4}|\t|[ ]*>)[^\n]*                                            # an indented or quoted line
    | (?<!`)(?P<ticks>`{1,8})(?!`)(?:(?!\n\s*\n).)*?(?<!`)(?P=ticks)(?!`)   # a code span
    | <(?P<element>think|code|pre)>.*?(?:</(?P=element)>|\Z)
    | (?P<tag><(?:tool_call|function_call)>|\[TOOL_CALLS\]|<\|python_tag\|>)
    | (?P<untagged><function=|(?:\[\s*)?\{(?=\s*["'](?:name|type|id|function|arguments|parameters)["']))
"""
_CLOSING_TAG = re.compile(r"\s*</(?:tool_call|function_call)>")
# Some servers swallow the closing tag as a stop word, and some formats have none.
_END = re.compile(r"\s*(?:\Z|(?=<tool_call>|<function=|\[TOOL_CALLS\]))")
_NAME_THEN_JSON = re.compile(r"\s*(?:<function=([^>\s]+)>|([\w.-]+)(?:\[ARGS\])?)\s*(?=\{)")
_FUNCTION = re.compile(r"\s*<function=([^>\s]+)>")
_PARAMETER = re.compile(r"\s*<parameter=([^>\s]+)>\n?(.*?)\n?</parameter>(?=\s*(?:<parameter=|</function>))", re.DOTALL)
_FUNCTION_END = re.compile(r"\s*</function>")
_ARGUMENT_KEYS = ("arguments", "parameters")


def read_json(text: str) -> Any:
    """The one value that the text holds, perhaps in a code fence. Raises ValueError."""
    if fenced := _FENCED.fullmatch(text.strip()):
        text = fenced[1]
    value, end = read_json_at(text, 0)
    if end < len(text):
        raise ValueError("Text follows the value.")
    return value


def read_json_at(text: str, start: int) -> tuple[Any, int]:
    """The value that begins at `start`, and where the space after it ends. Raises ValueError."""
    strict: list[str] = []  # its tokens, as JSON would have them
    position, depth, pattern = start, 0, re.compile(_TOKEN)
    while depth > 0 or not strict:
        if depth > MAX_NESTING_DEPTH or not (token := pattern.match(text, position)):
            raise ValueError("The value is broken, cut off or nested too deeply.")
        position = token.end()
        if token["mark"] in ("}", "]"):
            depth -= 1
            if strict[-1:] == [","]:
                strict.pop()
        elif token["mark"] in ("{", "["):
            depth += 1
        elif token["colon"] and strict[-1:] not in (["{"], [","]):
            strict.append(",")
        strict.append(token["mark"] or _strict_scalar(token["scalar"], is_key=bool(token["colon"])))
    return json.loads(" ".join(strict), object_pairs_hook=_unique_members), position


def read_number(text: str) -> int | float:
    number: int | float = json.loads(text) if _NUMBER.fullmatch(text) else math.inf
    if number in (math.inf, -math.inf):
        raise ValueError("Not a number.")
    return number


def _strict_scalar(written: str, *, is_key: bool) -> str:
    is_quoted = written[0] in "'\""
    if is_key:
        return json.dumps(_decode(written) if is_quoted else written) + ":"
    return json.dumps(_decode(written)) if is_quoted else _LITERALS.get(written) or str(read_number(written))


def _unique_members(members: list[tuple[str, Any]]) -> Json:
    if len(dict(members)) < len(members):
        raise ValueError("A key is given twice.")
    return dict(members)


def _decode(literal: str) -> str:
    quote, body = literal[0], literal[1:-1]
    escapes = set(_ESCAPE.findall(body)) - {quote}
    strays = {escape for escape in escapes if not _JSON_ESCAPE.fullmatch(escape)}
    if strays:
        # `\d+\.py` can only be literal, but in `C:\new\dir` nobody knows what `\n` is.
        if strays != escapes or strays & {"'", '"'}:
            raise ValueError("The backslashes could be read in two ways.")
        return body.replace(f"\\{quote}", quote)
    if quote == "'":
        body = _ESCAPE.sub(lambda escape: "'" if escape[1] == "'" else escape[0], body).replace('"', '\\"')
    return str(json.loads(f'"{body}"', strict=False))


def extract_calls(text: str, is_tool: Callable[[str], object]) -> tuple[str, list[ToolCall], bool]:
    """The text without its calls, those calls, and whether something else in it may have been meant as one."""
    kept: list[str] = []
    calls: list[ToolCall] = []
    position = kept_from = candidates = 0
    doubtful = False
    is_only_calls = _is_only_json_calls(without_thinking(text), is_tool)
    while candidates < MAX_CANDIDATES and (token := re.compile(_CALL_OR_QUOTE).search(text, position)):
        position = token.end()
        if not (token["tag"] or token["untagged"]):
            continue
        candidates += 1
        is_marked = bool(token["tag"]) or token["untagged"] == "<function="
        try:
            found, position = _read_calls(text, token.end() if token["tag"] else token.start(), is_marked)
        except ValueError:
            doubtful |= is_marked and not text[text.rfind("\n", 0, token.start()) + 1 : token.start()].strip()
            continue
        closing = _CLOSING_TAG.match(text, position)
        is_last = bool(_END.match(text, position))
        are_tools = bool(found) and all(is_tool(call.name) for call in found)
        is_delimited = closing or (is_marked and is_last) or token["untagged"] == "<function="
        if are_tools and (is_delimited or is_only_calls):
            kept.append(text[kept_from : token.start()])
            calls += found
            kept_from = position = closing.end() if closing else position
        else:
            doubtful |= bool(closing) or (is_last and (are_tools or is_marked))
    if calls:
        return "".join([*kept, text[kept_from:]]).strip(), calls, doubtful
    return text, [], doubtful or _ends_in_fenced_call(text, is_tool)


def _is_only_json_calls(text: str, is_tool: Callable[[str], object]) -> bool:
    position = 0
    with suppress(ValueError):
        while position < len(text):
            calls, position = _read_calls(text, position, is_marked=False)
            if not calls or not all(is_tool(call.name) for call in calls):
                return False
        return position > 0
    return False


def _ends_in_fenced_call(text: str, is_tool: Callable[[str], object]) -> bool:
    *before, code, after = ["", *text.rsplit("```", 2)]
    return len(before) == 2 and not after.strip() and _is_only_json_calls(code.partition("\n")[2].strip(), is_tool)


def _read_calls(text: str, start: int, is_marked: bool) -> tuple[list[ToolCall], int]:
    """The calls that begin at `start`, and where they end. Raises ValueError."""
    if is_marked and (named := _NAME_THEN_JSON.match(text, start)):
        arguments, end = read_json_at(text, named.end())
        return [ToolCall(named[1] or named[2], arguments)], _past_function_end(text, end) if named[1] else end
    if is_marked and (function := _FUNCTION.match(text, start)):
        arguments, end = {}, function.end()
        while parameter := _PARAMETER.match(text, end):
            arguments[parameter[1]] = parameter[2]
            end = parameter.end()
        return [ToolCall(function[1], arguments)], _past_function_end(text, end)
    value, end = read_json_at(text, start)
    return [_as_call(item, is_marked) for item in (value if isinstance(value, list) else [value])], end


def _past_function_end(text: str, position: int) -> int:
    if found := _FUNCTION_END.match(text, position):
        return found.end()
    raise ValueError("The call is not closed.")


def _as_call(item: Any, is_marked: bool) -> ToolCall:
    match item:
        case {"function": dict(inner)}:
            return _as_call(inner, is_marked)
        case {"name": str(name)}:
            rest = {key: value for key, value in item.items() if key != "name"}
            key = next((key for key in _ARGUMENT_KEYS if key in rest), None)
            if key is None and is_marked:
                return ToolCall(name, rest)
            arguments = rest.pop(key) if key else ()
            arguments = read_json(arguments) if isinstance(arguments, str) else arguments
            beside = {key: value for key, value in rest.items() if key not in ("id", "type", "index")}
            # Unmarked JSON with further keys is more likely a tool's definition. In a call they are arguments.
            if isinstance(arguments, dict | None) and (is_marked or not beside):
                return ToolCall(name, beside | (arguments or {}))
    raise ValueError("Not a call.")
