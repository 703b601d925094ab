"""The `lsp` tool."""

from collections.abc import Callable

from acp_agent.extensions.lsp.manager import LanguageServers
from acp_agent.extensions.lsp.queries import LspQuery, QueryRunner
from acp_agent.loop.messages import Json, ToolResult
from acp_agent.loop.proposals import Location, Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.workspace.roots import Roots

_NEEDS = {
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
        "action": {"type": "string", "enum": list(_NEEDS)},
        "path": {"type": "string"},
        "line": {"type": "integer"},
        "column": {"type": "integer"},
        "name": {"type": "string"},
    },
    "required": ["action"],
}
_CUT = "\n[Cut to fit; ask more narrowly.]"


def lsp_tool(servers: LanguageServers, limit: Callable[[], int]) -> Tool:
    roots = servers.host.roots

    async def propose(arguments: Json) -> Action:
        question = _question(arguments, roots)

        async def run(_: Invocation) -> ToolResult:
            return ToolResult.of(_fitted(await QueryRunner(servers, question).answer(), limit()))

        location = Location(str(question.path), question.line)
        return Action(Proposal(_title(question, roots), "search", locations=(location,)), run)

    return Tool("lsp", prompt("lsp/tool"), _PARAMETERS, propose, kind="search")


def _question(arguments: Json, roots: Roots) -> LspQuery:
    action = arguments["action"]
    if missing := [key for key in _NEEDS[action] if arguments.get(key) in (None, "")]:
        raise ToolError(f"{action} needs `{'` and `'.join(missing)}`.")
    numbers = [arguments.get(key) if "line" in _NEEDS[action] else None for key in ("line", "column")]
    line, column = (None if number is None else int(number) for number in numbers)
    name = (arguments.get("name") or "").strip()
    if (line is not None and line < 1) or (column is not None and column < 1 and not name):
        raise ToolError("`line` and `column` count from 1.")
    return LspQuery(action, roots.resolve(arguments.get("path") or "."), line, column, name)


def _title(question: LspQuery, roots: Roots) -> str:
    if question.action == "workspace_symbols":
        return f"Find symbol `{question.name}`"
    where = roots.display(question.path) + (f":{question.line}" if question.line else "")
    subject = f"`{question.name}` in {where}" if question.name and question.line else where
    return f"{question.action.capitalize()}: {subject}"


def _fitted(text: str, limit: int) -> str:
    data = text.encode(errors="replace")
    if len(data) <= limit:
        return text
    kept = data[: max(0, limit - len(_CUT))].decode(errors="ignore")
    return (kept.rpartition("\n")[0] or kept) + _CUT
