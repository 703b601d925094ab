"""What a server offers, as plain values, and the names under which a model is given its tools."""

import hashlib
import json
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from acp_agent.extensions.mcp.prompts import McpPrompt
from acp_agent.extensions.mcp.schemas import safe_schema
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.loop.messages import Json
from acp_agent.prompts import prompt

MAX_NAME_LENGTH = 64  # the lowest limit among the providers
MAX_DESCRIPTION_LENGTH = 4096
MAX_TOOLS = 2000
_SERVER_LENGTH = 20  # how much of the server's name a shortened name keeps
_RESOURCE_PARAMETERS = {"type": "object", "properties": {"uri": {"type": "string"}}, "additionalProperties": False}


@dataclass(frozen=True, slots=True)
class McpTool:
    name: str  # as the server names it
    description: str
    schema: Json
    read_only: bool = False  # only the server's claim, so no permission depends on it
    reads_resources: bool = False  # true for the tool that we add, which the server does not know


@dataclass(frozen=True, slots=True)
class McpListing:
    tools: tuple[McpTool, ...] = ()
    prompts: tuple[McpPrompt, ...] = ()
    instructions: str = ""
    problems: tuple[str, ...] = ()  # what is left out, and why


def tool_name(server: str, tool: str) -> str:
    """Depends on nothing but the two names, so that a rule or a grant never passes to another tool."""
    plain = f"mcp__{server}__{tool}"
    sanitized = _sanitize(plain)
    if sanitized == plain and len(plain) <= MAX_NAME_LENGTH and "__" not in f"_{server}_":
        return plain
    digest = hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()[:8]
    length = MAX_NAME_LENGTH - len(digest) - 1
    if len(sanitized) > length:
        sanitized = _sanitize(f"mcp__{server[:_SERVER_LENGTH]}__{tool}")[:length]
    return f"{sanitized}_{digest}"


def parse_tools(
    entries: list[Any], settings: McpServerSettings, has_resources: bool = False
) -> tuple[list[McpTool], list[str]]:
    """The usable tools that the settings select, and problems to report. Slow enough to belong in a thread."""
    named = [entry for entry in entries if isinstance(entry, dict) and _text(entry.get("name"))]
    names = {entry["name"] for entry in named}
    problems = ["a tool is left out: it has no name"] * (len(named) < len(entries))
    tools: dict[str, McpTool] = {}
    for entry in (entry for entry in named if settings.selects(entry["name"])):
        if len(tools) == MAX_TOOLS:
            problems.append(f"only its first {MAX_TOOLS} tools are used. Choose others with its `tools` setting")
            break
        try:
            tools.setdefault(entry["name"], _parse_tool(entry))
        except ValueError as error:
            problems.append(f"the tool `{entry['name']}` is left out: {error}")
    if has_resources:
        name = "read_mcp_resource" if "read_resource" in names else "read_resource"
        names.add(name)
        if settings.selects(name):
            tools.setdefault(name, McpTool(name, prompt("mcp/read_resource"), _RESOURCE_PARAMETERS, True, True))
    for key, patterns in (("tools", settings.tools), ("disabled_tools", settings.disabled_tools)):
        unmatched = (each for each in patterns if each != "*" and not any(fnmatchcase(name, each) for name in names))
        problems += [f"`{pattern}` in its `{key}` setting matches none of its tools" for pattern in unmatched]
    return list(tools.values()), problems


def parse_prompt(entry: Json) -> McpPrompt:
    arguments = {each["name"]: bool(each.get("required")) for each in entry.get("arguments", ())}
    return McpPrompt(entry["name"], _description(entry), arguments)


def _parse_tool(entry: Json) -> McpTool:
    match entry.get("execution"):
        case {"taskSupport": "required"}:
            raise ValueError("it must be run as an MCP task, and tasks are not supported")
    try:
        schema = safe_schema(entry.get("inputSchema") or {})
    except ValueError as error:
        raise ValueError(f"its schema {error}") from error
    hints = entry.get("annotations")
    read_only = isinstance(hints, dict) and hints.get("readOnlyHint") is True
    return McpTool(entry["name"], _description(entry), schema, read_only)


def _description(entry: Json) -> str:
    return (_text(entry.get("description")) or _text(entry.get("title")) or entry["name"])[:MAX_DESCRIPTION_LENGTH]


def _sanitize(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else ""
