"""The `grep` tool."""

from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path

from acp_agent.loop.messages import Json
from acp_agent.loop.tools import Action, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.tools.find_files import add_files
from acp_agent.tools.search_page import NOT_SEARCHED, OFFSET, ResultPage, search_action, search_title, searched_path
from acp_agent.workspace.search.engines import SearchQuery
from acp_agent.workspace.search.search import FileSearch, Line

MAX_LINE = 300
MAX_CONTEXT = 20

_PARAMETERS = {
    "type": "object",
    "properties": {
        "pattern": {"type": "string"},
        "path": {"type": "string"},
        "glob": {"type": "string"},
        "ignore_case": {"type": "boolean"},
        "context": {"type": "integer", "minimum": 0},
        "files_only": {"type": "boolean"},
        "offset": OFFSET,
    },
    "required": ["pattern"],
}


def grep_tool(search: FileSearch, limit: Callable[[], int]) -> Tool:
    async def propose(arguments: Json) -> Action:
        path, pattern = searched_path(search, arguments), arguments["pattern"]
        if "\n" in pattern:
            raise ToolError("The pattern is matched against one line at a time, so it cannot hold a line break.")
        query = SearchQuery(
            pattern, arguments.get("ignore_case", False), min(int(arguments.get("context", 0)), MAX_CONTEXT)
        )

        async def find() -> str:
            page = ResultPage(arguments, limit())
            add = add_files if arguments.get("files_only") else _add_lines
            await add(page, search, path, query, arguments.get("glob"))
            return page.text(f"No matches. {NOT_SEARCHED}")

        return search_action(search_title("Search for", pattern, search.roots.display(path)), path, find)

    return Tool("grep", prompt("tools/grep"), _PARAMETERS, propose, kind="search")


async def _add_lines(page: ResultPage, search: FileSearch, path: Path, query: SearchQuery, glob: str | None) -> None:
    async with aclosing(search.lines(path, query, glob)) as lines:
        async for line in lines:
            mark = "-" if line.column is None else ":"
            if not page.add(f"{search.roots.display(line.path)}{mark}{line.number}{mark}{_around_match(line)}"):
                return


def _around_match(line: Line) -> str:
    start = max(0, min((line.column or 0) - MAX_LINE // 3, len(line.text) - MAX_LINE))
    end = start + MAX_LINE
    return "[…]" * (start > 0) + line.text[start:end] + "[…]" * (end < len(line.text))
