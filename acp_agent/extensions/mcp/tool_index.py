"""For more MCP tools than a request should carry: the model gets an index, and two tools to search it and to call.

The two tools never change, so loading a schema keeps the request's prefix and the provider's cache. The loop resolves a
call of `mcp_call` to the real tool before hooks and permissions see it, so that rules and grants stay per tool.
"""

import json
import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from math import log

from acp_agent.loop.messages import Json, ToolCall, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.shortening import as_many_as_fit, shorten
from acp_agent.tools.arguments import STRING, object_of

MAX_DIRECT_BYTES = 24_000  # about 6,000 tokens in every request
MAX_DIRECT_TOOLS = 80  # with the other tools, under the 128 that some providers allow
INDEX_BYTES = 4_000
MAX_SCHEMAS_FOUND = 5

_CLOSED = {"additionalProperties": False}
_SEARCH_SCHEMA = object_of({"query": STRING}) | _CLOSED
_CALL_SCHEMA = object_of({"tool": STRING}, arguments={"type": "object", "additionalProperties": True}) | _CLOSED


class ToolIndex:
    def __init__(self, limit: Callable[[], int]) -> None:
        self.text = ""  # for the model; empty while the tools are offered directly
        self._limit = limit
        self._indexed: dict[str, Tool] = {}
        self._own_tools = [
            Tool("mcp_search", prompt("mcp/search"), _SEARCH_SCHEMA, self._propose_search, kind="think"),
            Tool("mcp_call", prompt("mcp/call"), _CALL_SCHEMA, self._refuse, sequential=True, resolve=self._resolve),
        ]

    def update(self, tools: Sequence[Tool]) -> Sequence[Tool]:
        """Returns the two tools that stand for these, or none if these are few enough to be offered directly."""
        fits = len(tools) <= MAX_DIRECT_TOOLS and sum(len(_spec(tool).encode()) for tool in tools) <= MAX_DIRECT_BYTES
        self._indexed = {} if fits else {tool.name: tool for tool in tools}
        self.text = "" if fits else prompt("mcp/index", index=_index(list(self._indexed)))
        return () if fits else self._own_tools

    def _resolve(self, call: ToolCall) -> tuple[Tool, Json] | None:
        """Some models call a tool by its own name once they have seen its schema, which works too."""
        if call.name != "mcp_call":
            return (tool, call.arguments) if (tool := self._indexed.get(call.name)) else None
        name, arguments = call.arguments.get("tool"), call.arguments.get("arguments", {})
        if call.arguments.keys() <= {"tool", "arguments"} and isinstance(name, str) and isinstance(arguments, dict):
            return (tool, arguments) if (tool := self._find(name)) else None
        return None

    def _find(self, name: str) -> Tool | None:
        """The prefix may be left out where only one server has a tool of that name."""
        matches = [tool for tool in self._indexed.values() if tool.name.endswith(f"__{name}")]
        return self._indexed.get(name) or (matches[0] if len(matches) == 1 else None)

    async def _refuse(self, arguments: Json) -> Action:
        """Reached only if the call did not resolve to a tool."""
        nearest = ", ".join(get_close_matches(arguments["tool"], self._indexed, 3, 0.4))
        hint = f" The nearest are {nearest}." if nearest else ""
        raise ToolError(f"There is no MCP tool `{arguments['tool']}`.{hint} Use `mcp_search` to find its full name.")

    async def _propose_search(self, arguments: Json) -> Action:
        async def run(_: Invocation) -> ToolResult:
            return ToolResult.of(self._search(arguments["query"]))

        return Action(Proposal(f"Find MCP tools: {shorten(arguments['query'], 80)}", "think"), run)

    def _search(self, query: str) -> str:
        terms = re.findall(r"[\w-]+", query)
        named = [tool for tool in map(self._find, terms) if tool]
        is_by_name = 0 < len(named) == len(terms)
        found = list(dict.fromkeys(named)) if is_by_name else _ranked(list(self._indexed.values()), query)
        if not found:
            return "No MCP tool matches. Try other words, or a server's name to list its tools."
        specs, available = [_spec(found[0])], self._limit() - 100
        for tool in found[1 : None if is_by_name else MAX_SCHEMAS_FOUND]:
            if len("\n".join([*specs, _spec(tool)]).encode()) > available * 3 // 4:
                break
            specs.append(_spec(tool))
        if others := [tool.name for tool in found[len(specs) :]]:
            specs.append(f"Other matches: {as_many_as_fit(others, available - len(''.join(specs).encode()))}")
        return "\n".join(specs)


def _spec(tool: Tool) -> str:
    spec = {"tool": tool.name, "description": tool.description, "arguments": tool.parameters}
    return json.dumps(spec, ensure_ascii=False, separators=(",", ":"))


def _words(text: str) -> set[str]:
    """Splits snake_case and camelCase, and drops a plural's s."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return {word.removesuffix("s") if len(word) > 3 else word for word in re.findall(r"[^\W_]+", spaced)}


def _ranked(tools: list[Tool], query: str) -> list[Tool]:
    """A rare word counts for more than a common one, and a word in the name for more than one in the description."""
    if not (wanted := _words(query)):
        return tools
    scores = dict.fromkeys(tools, 0.0)
    words = {tool: (_words(tool.name), _words(tool.description)) for tool in tools}
    for word in wanted:
        hits = {tool: 2 * (word in name) + (word in text) for tool, (name, text) in words.items()}
        rarity = log(1 + len(tools) / (1 + sum(map(bool, hits.values()))))
        for tool, count in hits.items():
            scores[tool] += count * rarity
    return sorted((tool for tool in tools if scores[tool]), key=lambda tool: -scores[tool])


def _index(names: list[str]) -> str:
    """One line for each server. The smaller servers go first, and leave what they do not need to the larger."""
    by_server: dict[str, list[str]] = {}
    for name in names:
        server, _, tool = name.removeprefix("mcp__").partition("__")
        by_server.setdefault(f"mcp__{server}__", []).append(tool)
    lines, available = [], INDEX_BYTES
    for done, (prefix, tools) in enumerate(sorted(by_server.items(), key=lambda item: len(item[1]))):
        lines.append(f"{prefix}: {as_many_as_fit(tools, available // (len(by_server) - done) - len(prefix))}")
        available -= len(lines[-1])
    return "\n".join(lines)
