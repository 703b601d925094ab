"""The hooks that repair tool calls, and tell the model what was repaired."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote

from acp_agent.guards.repair.arguments import has_misnamed_option, intended_tool, repair_arguments
from acp_agent.guards.repair.sloppy_json import read_json
from acp_agent.guards.repair.text_calls import extract_calls
from acp_agent.loop.hooks import Hooks, Repair, Run
from acp_agent.loop.messages import (
    AssistantMessage,
    Block,
    Json,
    Message,
    Note,
    Text,
    ToolCall,
    ToolMessage,
    ToolResult,
)
from acp_agent.loop.tools import find_tool, schema_errors
from acp_agent.prompts import prompt
from acp_agent.workspace.roots import Roots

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
        content: list[Block] = []
        written: list[ToolCall] = []
        for block in reply.content:
            if isinstance(block, Text) and _MAY_HOLD_CALL.search(block.text):
                text, calls, doubtful = extract_calls(block.text, partial(intended_tool, tools=run.context.tools))
                block = replace(block, text=text) if calls else block
                written += calls
                self._has_doubtful_call |= doubtful
            content.append(block)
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
        tool, arguments = find_tool(run.context.tools, call.name), call.arguments
        fixes: list[str] = []
        if tool and has_misnamed_option(tool, arguments):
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
    link = _LINK.fullmatch(path.strip())
    if link is None:
        return path
    folder, label, target = link["folder"] or "", link["label"], link["target"]
    if target == label or (_WEB.match(target) and target.rstrip("/").endswith(label)):  # `notes.md` looks like a host
        return folder + label
    if folder or _WEB.match(target) or not re.search(r"[./\\]", target):
        return path
    if target.startswith("file://"):
        return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(target.removeprefix("file://").partition("#")[0]))
    return re.sub(r"#L\d[\dL:-]*$", "", target)
