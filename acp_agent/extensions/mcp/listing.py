"""What a server offers, as plain values: its prompts as slash commands, and its tools under the names a model gets."""

import json
import re
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from jsonschema import Draft7Validator, Draft202012Validator, SchemaError

from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.json_values import table
from acp_agent.loop.messages import Json
from acp_agent.loop.schemas import INVALID, STANDARD, Rewriter
from acp_agent.prompts import prompt
from acp_agent.shortening import short_hash
from acp_agent.tools.arguments import STRING, object_of

MAX_TOOLS = 2000
MAX_SCHEMA_BYTES = 64 * 1024
_MAX_INLINED_BYTES = 8 * MAX_SCHEMA_BYTES
# Under these keywords, a subschema that has lost a pattern would make the whole schema stricter.
_KEYWORDS = STANDARD - {"oneOf", "not", "if", "then", "else", "contains"}
MAX_DESCRIPTION_LENGTH = 4096
MAX_INSTRUCTIONS_LENGTH = 8000
_CLOSING_TAG = re.compile(r"<(?=\s*/\s*mcp-instructions)", re.IGNORECASE)  # as in prompts/mcp/instructions.md
_RESOURCE_PARAMETERS = object_of({}, uri=STRING) | {"additionalProperties": False}
_WORD = re.compile(
    r"""\s*(?:(?P<name>[\w.-]+)=)?(?:"(?P<double>[^"]*)"(?!\S)|'(?P<single>[^']*)'(?!\S)|(?P<bare>\S*))"""
)
MAX_NAME_LENGTH = 64  # the lowest limit among the providers
_SERVER_LENGTH = 20  # how much of the server's name a shortened name keeps


class McpPrompt(NamedTuple):
    name: str
    description: str
    arguments: dict[str, bool]  # whether each is required, in the server's order

    def command_name(self, server: str) -> str:
        return ":".join(re.sub(r"[^\w-]+", "-", name).strip("-") or "mcp" for name in (server, self.name))

    @property
    def usage(self) -> str:
        return " ".join(f"<{name}>" if required else f"[{name}]" for name, required in self.arguments.items())

    def parse_arguments(self, text: str) -> tuple[dict[str, str], str]:
        """The arguments, and the text that is left over. Raises ValueError if a required one is missing.

        Values come in order or as `name=value`, and may be quoted. The last argument takes all the remaining words.
        """
        named: dict[str, str] = {}
        words: list[tuple[str, str]] = []  # each as its value, and as it was typed
        for word in _WORD.finditer(text.strip()):
            value = word["double"] or word["single"] or word["bare"] or ""
            if word["name"] in self.arguments:
                named[word["name"]] = value
            elif word[0]:
                words.append((word[0].strip() if word["name"] else value, word[0]))
        unnamed = [name for name in self.arguments if name not in named]
        if unnamed and len(words) > len(unnamed):
            rest = "".join(typed for _, typed in words[len(unnamed) - 1 :]).strip()
            words[len(unnamed) - 1 :] = [(rest, rest)]
        arguments = named | {name: value for name, (value, _) in zip(unnamed, words, strict=False)}
        if missing := [f"`{name}`" for name, required in self.arguments.items() if required and name not in arguments]:
            raise ValueError(f"It needs {' and '.join(missing)}")
        return arguments, "".join(typed for _, typed in words[len(unnamed) :]).strip()


class McpTool(NamedTuple):
    name: str  # as the server names it
    description: str
    schema: Json
    read_only: bool = False  # only the server's claim, so no permission depends on it
    reads_resources: bool = False  # true for the tool that we add, which the server does not know


class McpListing(NamedTuple):
    tools: tuple[McpTool, ...] = ()
    prompts: tuple[McpPrompt, ...] = ()
    instructions: str = ""
    problems: tuple[str, ...] = ()  # what is left out, and why


def parse_listing(
    settings: McpServerSettings, tools: list[Any], prompts: list[Json] | None, instructions: str, has_resources: bool
) -> McpListing:
    """`prompts` is None if the server failed to list them. Slow enough to belong in a thread."""
    usable, problems = parse_tools(tools, settings, has_resources)
    offered = []
    for entry in prompts or ():
        arguments = {each["name"]: bool(each.get("required")) for each in entry.get("arguments", ())}
        offered.append(McpPrompt(entry["name"], _description(entry), arguments))
    if prompts is None:
        problems.append("its prompts are left out, because it gave no valid list of them")
    instructions = _CLOSING_TAG.sub("&lt;", instructions).strip()
    if len(instructions) > MAX_INSTRUCTIONS_LENGTH:
        problems.append(f"only the first {MAX_INSTRUCTIONS_LENGTH:,} characters of its instructions are used")
    return McpListing(tuple(usable), tuple(offered), instructions[:MAX_INSTRUCTIONS_LENGTH], tuple(problems))


def parse_tools(entries: list[Any], settings: McpServerSettings, resources: bool) -> tuple[list[McpTool], list[str]]:
    """The usable tools that the settings select, with one for its `resources` if it has any, and problems."""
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
    if resources:
        name = "read_mcp_resource" if "read_resource" in names else "read_resource"
        names.add(name)
        if settings.selects(name):
            tools.setdefault(name, McpTool(name, prompt("mcp/read_resource"), _RESOURCE_PARAMETERS, True, True))
    for key, patterns in (("tools", settings.tools), ("disabled_tools", settings.disabled_tools)):
        unmatched = (each for each in patterns if each != "*" and not any(fnmatchcase(name, each) for name in names))
        problems += [f"`{pattern}` in its `{key}` setting matches none of its tools" for pattern in unmatched]
    return list(tools.values()), problems


def _parse_tool(entry: Json) -> McpTool:
    if table(entry.get("execution")).get("taskSupport") == "required":
        raise ValueError("it must be run as an MCP task, and tasks are not supported")
    read_only = table(entry.get("annotations")).get("readOnlyHint") is True
    return McpTool(entry["name"], _description(entry), safe_schema(entry.get("inputSchema") or {}), read_only)


class _WithoutPatterns(Rewriter):
    """Moves regular expressions into the descriptions, where the model still reads them."""

    def rewrite(self, schema: Any, trail: tuple[str, ...] = ("#",)) -> Json:
        part, remarks = super().rewrite(schema, trail), []
        if "pattern" in part:
            remarks.append(f"Must match the regular expression {part.pop('pattern')}")
        if "patternProperties" in part:
            remarks.append(f"Further keys by regular expression: {json.dumps(part.pop('patternProperties'))}")
            part.pop("additionalProperties", None)
        if remarks:
            part["description"] = "\n".join([part.get("description", ""), *remarks]).strip()
        return part


def safe_schema(given: Any) -> Json:
    """Calls are validated on the event loop, where a pattern or a reference could take for ever. Raises ValueError."""
    if not isinstance(given, dict) or given.get("type", "object") != "object":
        raise ValueError("its schema does not describe an object")
    try:
        schema = {"type": "object", "properties": {}} | _WithoutPatterns(given, _KEYWORDS).rewrite(given)
        text = json.dumps(schema)
        if len(json.dumps(given)) <= MAX_SCHEMA_BYTES and len(text) <= _MAX_INLINED_BYTES:
            # The older draft is five times as quick to check against.
            dialect = Draft202012Validator if re.search("prefixItems|dependentSchemas", text) else Draft7Validator
            dialect.check_schema(schema)
            return schema
    except SchemaError as error:
        raise ValueError(f"its schema is not valid JSON Schema at {error.json_path}") from error
    except INVALID as error:
        raise ValueError(f"its schema is not valid JSON Schema ({error!r:.100})") from error
    raise ValueError(f"its schema is larger than {MAX_SCHEMA_BYTES // 1024} KB")


def _description(entry: Json) -> str:
    return (_text(entry.get("description")) or _text(entry.get("title")) or entry["name"])[:MAX_DESCRIPTION_LENGTH]


def _text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else ""


def tool_name(server: str, tool: str) -> str:
    """Depends on nothing but the two names, so that a rule or a grant never passes to another tool."""
    plain, sanitized = own_names(server, tool)
    if sanitized == plain and len(plain) <= MAX_NAME_LENGTH and "__" not in f"_{server}_":
        return plain
    digest = short_hash(json.dumps([server, tool]), 8)
    length = MAX_NAME_LENGTH - len(digest) - 1
    if len(sanitized) > length:
        _, sanitized = own_names(server[:_SERVER_LENGTH], tool)
    return f"{sanitized[:length]}_{digest}"


def own_names(server: str, tool: str) -> tuple[str, str]:
    """What rules and hooks may call a tool besides `tool_name`: its exact name, and Claude Code's form of that."""
    plain = f"mcp__{server}__{tool}"
    return plain, re.sub(r"[^A-Za-z0-9_-]", "_", plain)
