"""Repairs tool calls that are slightly wrong, without guessing, and tells the model what was repaired.

Every fix of an argument answers one validation error, so `$ref`, unions and nesting need no code here, and a
string that the schema accepts as a string is never parsed.
"""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote

from acp_agent.guards.sloppy import extract_calls, read_json, read_number
from acp_agent.loop.hooks import Hooks, Repair, Run
from acp_agent.loop.messages import AssistantMessage, Json, Message, Note, Text, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.tools import LABEL, Tool, find_tool, schema_errors, unknown_keys
from acp_agent.prompts import prompt
from acp_agent.tool_names import built_in_name, normalize
from acp_agent.workspace.roots import Roots

# The names in a row mean the same, so a row works whichever of them a tool uses.
_ARGUMENT_SYNONYMS = (
    "path file_path filename file target_file absolute_path relative_path notebook_path",
    "path dir directory dir_path target_directory folder",
    "old_text old_string old_str old search",
    "new_text new_string new_str new replace replacement",
    "replace_all allow_multiple",
    "content contents text file_text file_content step",
    "command cmd script",
    "workdir cwd working_directory working_dir directory dir dir_path folder",
    "background run_in_background is_background",
    "timeout timeout_seconds timeout_secs timeout_sec",
    "pattern regex query search_pattern",
    "pattern glob glob_pattern",
    "glob include file_pattern",
    "ignore_case case_insensitive -i",
    "context context_lines -C",
    "literal fixed_strings -F",
    "files_only files_with_matches -l",
    "question prompt",
    "agent subagent_type agent_type",
    "offset start_line",
    "limit max_results head_limit",
    "patch input diff patch_text",
    "todos plan items tasks",
    "id job_id bash_id shell_id",
    "url uri",
)

_AFFIXES = re.compile(r"^(?:functions?|tools?|default_api)[.:/]|<\|.*|\(\)$")
MAX_PASSES = 6  # one fix may reveal the next, such as numbers as strings inside an array as a string

_WRAPPER_KEYS = ("arguments", "args", "parameters", "params", "input")
_OPENS_AN_ARRAY = re.compile(r"""\s*\[(?:\s*["'{\[]|[^\]]*$)""")
_MAX_REPORTED_FIXES = 12
_MAY_HOLD_CALL = re.compile(r"""tool_call|function_call|<function=|\[TOOL_CALLS\]|["']name["']\s*:""")
_PATH_KEY = re.compile(r"(?:.*_)?(?:path|file|filename|dir|directory)s?|.*(?:Path|File|Dir)s?")
_LINK = re.compile(r"(?P<folder>[^\[\]\n]*/)?\[`?(?P<label>[^\[\]`\n]+)`?\]\((?P<target>[^\n]+)\)")
_WEB = re.compile(r"https?://")


class CallRepair(Hooks):
    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._unreported: defaultdict[str, list[str]] = defaultdict(list)  # by call id
        self._has_doubtful_call = False  # in the latest reply
        self._sent_back_at: int | None = None  # the turn

    async def amend_reply(self, run: Run, reply: AssistantMessage) -> AssistantMessage:
        self._has_doubtful_call = False
        if not run.options.allow_tools or reply.stop_reason != "stop":
            return reply
        content = list(reply.content)
        written = list[ToolCall]()
        for index, block in enumerate(content):
            if isinstance(block, Text) and _MAY_HOLD_CALL.search(block.text):
                text, calls, doubtful = extract_calls(block.text, partial(intended_tool, tools=run.context.tools))
                content[index] = replace(block, text=text)
                written += calls
                self._has_doubtful_call |= doubtful
        made = [(call.name, call.arguments) for call in reply.calls]  # some servers parse a call and leave its text
        for call in written:
            if (call.name, call.arguments) not in made:
                content.append(call)
                self._unreported[call.id].append("it was written as text, and ran as a real call")
        if self._has_doubtful_call and written:
            self._unreported[written[-1].id].append("another call in that text could not be read, and did not run")
        return replace(reply, content=tuple(content)) if written else reply

    async def get_followup_messages(self, run: Run) -> Sequence[Message]:
        """Send back a reply that may have been meant as a call, but never twice in a row."""
        if not self._has_doubtful_call or self._sent_back_at == run.turns - 1:
            return ()
        self._sent_back_at = run.turns
        summary = "The model wrote a call as text. It did not run."
        return [Note("text-call", prompt("guards/text_call"), summary=summary)]

    async def repair_call(self, run: Run, call: ToolCall) -> Repair | None:
        tool = intended_tool(call.name, run.context.tools)
        arguments = call.arguments if call.unparsed is None else _read_arguments(call.unparsed)
        if tool is None or arguments is None:
            return None
        arguments, fixes = repair_arguments(tool, arguments)
        if call.unparsed is not None:
            fixes.insert(0, "the arguments were not one valid JSON object")
        if tool.name != call.name:
            fixes.insert(0, f"`{call.name}` is called `{tool.name}`")
        return Repair(tool.name, arguments, _remark(fixes)) if fixes else None

    async def before_tool_call(self, run: Run, call: ToolCall) -> Json | None:
        """Repair what a schema accepts: a Markdown link as a path, and a misnamed option that would be ignored."""
        tool = find_tool(run.context.tools, call.name)
        arguments = call.arguments
        fixes: list[str] = []
        # A schema that says nothing of unknown keys lets another name for an argument pass.
        is_lax = tool and not (tool.strict or tool.parameters.keys() & {"additionalProperties", "patternProperties"})
        if tool and is_lax and _ArgumentRepairer(arguments).rename_keys(dict(arguments), tool.parameters):
            arguments, fixes = repair_arguments(tool, arguments)
            if schema_errors(tool, arguments):  # so the key meant something else
                arguments, fixes = call.arguments, []
        paths = {key: self._strip_links(value) for key, value in arguments.items() if _PATH_KEY.fullmatch(key)}
        fixes += [f"`{key}` takes a plain path, not a Markdown link" for key in paths if paths[key] != arguments[key]]
        if not fixes:
            return None
        self._unreported[call.id] += fixes
        return arguments | paths

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        fixes = self._unreported.pop(message.call_id, None)
        return message.result.with_remark(_remark(fixes)) if fixes else None

    def _strip_links(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._strip_links(item) for item in value]
        if not isinstance(value, str) or (path := _strip_link(value)) == value:
            return value
        return value if os.path.lexists(self._roots.cwd / value) else path  # a file may really have that name


def _read_arguments(text: str) -> Json | None:
    try:
        value = read_json(text)
        value = read_json(value) if isinstance(value, str) else value  # encoded twice
    except ValueError:
        return None
    match value:
        case dict(arguments) | [dict(arguments)]:
            return arguments
        case None | []:
            return {}
    return None


def _remark(fixes: Sequence[str]) -> str:
    return f"[repaired] This call was repaired: {'; '.join(fixes[:_MAX_REPORTED_FIXES])}."


def _strip_link(path: str) -> str:
    """The path in a Markdown link."""
    if not (link := _LINK.fullmatch(path.strip())):
        return path
    folder, label, target = link.groups("")
    if target == label or (_WEB.match(target) and target.rstrip("/").endswith(label)):  # `notes.md` looks like a host
        return folder + label
    if folder or _WEB.match(target) or not re.search(r"[./\\]", target):
        return path
    if target.startswith("file://"):
        return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(target.removeprefix("file://").partition("#")[0]))
    return re.sub(r"#L\d[\dL:-]*$", "", target)


def intended_tool(name: str, tools: Sequence[Tool]) -> Tool | None:
    """The tool that this name surely means. A name that is only similar is suggested, never run."""
    if tool := find_tool(tools, name):
        return tool
    wanted = normalize(_AFFIXES.sub("", name.strip()))
    matches = [tool for tool in tools if normalize(tool.name) == wanted]
    matches = matches or [tool for tool in tools if tool.name == built_in_name(wanted)]
    return matches[0] if len(matches) == 1 else None


def intended_argument(name: str, missing: Collection[str]) -> str | None:
    """Which of the arguments that the call left out this unknown one surely means."""
    wanted = normalize(name)
    rows = ({normalize(word) for word in row.split()} for row in _ARGUMENT_SYNONYMS)
    synonyms = {word for row in rows if wanted in row for word in row}
    matches = [key for key in missing if normalize(key) == wanted]
    matches = matches or [key for key in missing if normalize(key) in synonyms]
    return matches[0] if len(matches) == 1 else None


def repair_arguments(tool: Tool, arguments: Json) -> tuple[Json, list[str]]:
    """The arguments, repaired as far as possible, and a description of each fix."""
    repairer = _ArgumentRepairer(deepcopy(arguments))
    repairer.unwrap(tool.parameters)
    repairer.rename_keys(repairer.arguments, tool.parameters)
    for _ in range(MAX_PASSES):
        if not [error for error in schema_errors(tool, repairer.arguments) if repairer.fix(error)]:
            break
    return repairer.arguments, list(dict.fromkeys(repairer.fixes))


class _ArgumentRepairer:
    def __init__(self, arguments: Json) -> None:
        self.arguments = arguments
        self.fixes: list[str] = []

    def unwrap(self, schema: Json) -> None:
        for key in _WRAPPER_KEYS:
            inner = self.arguments.get(key)
            alone = self.arguments.keys() <= {key, "name"}
            if alone and isinstance(inner, dict) and key not in schema.get("properties", {key}):
                self.arguments = inner
                self.fixes.append(f"the arguments go at the top, not inside `{key}`")

    def rename_keys(self, value: Json, schema: Json) -> bool:
        known = schema.get("properties", {})
        before = len(self.fixes)
        for key in sorted(value.keys() - known.keys()):
            if name := intended_argument(key, known.keys() - value.keys()):
                value[name] = value.pop(key)
                self.fixes.append(f"`{key}` is called `{name}`")
        return len(self.fixes) > before

    def fix(self, error: Any) -> bool:
        if error.context:  # a union: the branch that got furthest, and an array only as a last resort
            branches = sorted(error.context, key=lambda sub: (-len(sub.path), sub.validator_value == "array"))
            return any(self.fix(branch) for branch in branches)
        if error.validator in ("required", "additionalProperties"):
            return self.rename_keys(error.instance, error.schema) or self._drop_ignorable_keys(error)
        if not (place := self._place_of(error)):
            return False
        parent, key = place
        field = next(part for part in reversed(error.absolute_path) if isinstance(part, str))
        if error.instance is None and isinstance(parent, dict):
            del parent[key]
            self.fixes.append(f"`{field}` was null, so it was left out")
            return True
        for value, shape in _conversions(error, field):
            if value is not None:
                parent[key] = value
                self.fixes.append(f"`{field}` takes {shape}")
                return True
        return False

    def _drop_ignorable_keys(self, error: Any) -> bool:
        """Any other unknown key may have meant something, so it is an error."""
        if error.validator != "additionalProperties":
            return False
        ignorable = [key for key in unknown_keys(error) if LABEL.match(key) or error.instance[key] is None]
        for key in ignorable:
            del error.instance[key]
            self.fixes.append(f"there is no `{key}`")
        return bool(ignorable)

    def _place_of(self, error: Any) -> tuple[Any, Any] | None:
        """The container and key of the wrong value, unless an earlier fix has replaced it."""
        parent: Any = self.arguments
        with suppress(LookupError, TypeError, ValueError):
            *way, key = error.absolute_path
            for step in way:
                parent = parent[step]
            if parent[key] is error.instance:
                return parent, key
        return None


def _conversions(error: Any, field: str) -> Iterator[tuple[Any, str]]:
    """What the value may have stood for, each with the shape that was expected."""
    value, expected = error.instance, error.validator_value
    if error.validator == "enum" and isinstance(value, str):
        matches = [each for each in expected if isinstance(each, str) and normalize(each) == normalize(value) != ""]
        if len(matches) == 1:
            yield matches[0], f"the spelling `{matches[0]}`"
    elif error.validator == "type" and value is not None:
        for kind in sorted([expected] if isinstance(expected, str) else expected, key=lambda kind: kind == "array"):
            yield _convert(value, kind, field), f"{'an' if kind[0] in 'aio' else 'a'} {kind}"


def _convert(value: Any, kind: str, field: str) -> Any:
    """None if the value cannot stand for one of this kind."""
    with suppress(ValueError):
        match kind, value:
            case "number", str():
                return read_number(value.strip())
            case "integer", str() if (number := read_number(value.strip())) == int(number):
                return int(number)
            case "boolean", str():
                return {"true": True, "false": False}.get(value.strip().lower())
            case "object", str() if isinstance(parsed := read_json(value), dict):
                return parsed
            case "array", _:
                return _as_array(value)
            case "string", int() if not isinstance(value, bool):
                return str(value)
            case "string", [str(only)]:
                return only
            case "string", [_, *_] if field == "command" and all(isinstance(word, str) for word in value):
                return shlex.join(value)
    return None


def _as_array(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError):
            if isinstance(parsed := read_json(value), list):
                return parsed
        if _OPENS_AN_ARRAY.match(value):  # broken or cut off, and so no lone value
            return None
    return [value]
