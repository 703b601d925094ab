"""The `lsp` tool. It is offered from the first prompt, so the code that answers is imported at the first call."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from acp_agent.extensions.lsp.manager import LanguageServers
from acp_agent.loop.messages import Json, ToolResult
from acp_agent.loop.proposals import Location, Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.shortening import first_lines
from acp_agent.tools.arguments import resolve_path
from acp_agent.workspace.roots import Roots

_REQUIRED = {
    "definition": ("path", "line"),
    "references": ("path", "line"),
    "hover": ("path", "line"),
    "symbols": ("path",),
    "workspace_symbols": ("name",),
    "diagnostics": ("path",),
}
_PARAMETERS = {
    "type": "object",
    "properties": {
        "action": {"type": "string", "enum": list(_REQUIRED)},
        "path": {"type": "string"},
        "line": {"type": "integer"},
        "column": {"type": "integer"},
        "name": {"type": "string"},
    },
    "required": ["action"],
}
_TRUNCATED = "\n[The answer was cut. Use a narrower query.]"


class LspQuery(NamedTuple):
    action: str
    path: Path
    line: int | None
    column: int | None
    name: str


def lsp_tool(servers: LanguageServers, limit: Callable[[], int]) -> Tool:
    roots = servers.workspace.roots

    async def propose(arguments: Json) -> Action:
        query = _parse_query(arguments, roots)

        async def run(_: Invocation) -> ToolResult:
            await servers.load_client()
            from acp_agent.extensions.lsp.queries import QueryRunner

            text = await QueryRunner(servers, query).answer()
            fits = len(text.encode(errors="replace")) <= limit()
            return ToolResult.of(text if fits else first_lines(text, limit() - len(_TRUNCATED)) + _TRUNCATED)

        location = Location(str(query.path), query.line)
        return Action(Proposal(_title(query, roots), "search", locations=(location,)), run)

    return Tool("lsp", prompt("lsp/tool"), _PARAMETERS, propose, kind="search")


def _parse_query(arguments: Json, roots: Roots) -> LspQuery:
    action = arguments["action"]
    if missing := [key for key in _REQUIRED[action] if arguments.get(key) in (None, "")]:
        raise ToolError(f"{action} needs `{'` and `'.join(missing)}`.")
    numbers = [arguments.get(key) if "line" in _REQUIRED[action] else None for key in ("line", "column")]
    line, column = (None if number is None else int(number) for number in numbers)
    name = (arguments.get("name") or "").strip()
    if (line is not None and line < 1) or (column is not None and column < 1 and not name):
        raise ToolError("`line` and `column` count from 1.")
    return LspQuery(action, resolve_path(roots, arguments.get("path") or "."), line, column, name)


def _title(query: LspQuery, roots: Roots) -> str:
    if query.action == "workspace_symbols":
        return f"Find symbol `{query.name}`"
    where = roots.display(query.path) + (f":{query.line}" if query.line else "")
    subject = f"`{query.name}` in {where}" if query.name and query.line else where
    return f"{query.action.capitalize()}: {subject}"
