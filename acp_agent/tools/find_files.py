"""The `find_files` tool."""

from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path

from acp_agent.loop.messages import Json
from acp_agent.loop.tools import Action, Tool
from acp_agent.prompts import prompt
from acp_agent.tools.search_page import NOT_SEARCHED, OFFSET, ResultPage, search_action, search_title, searched_path
from acp_agent.workspace.search.engines import SearchQuery
from acp_agent.workspace.search.search import FileSearch

_PARAMETERS = {
    "type": "object",
    "properties": {"pattern": {"type": "string"}, "path": {"type": "string"}, "offset": OFFSET},
}


def find_files_tool(search: FileSearch, limit: Callable[[], int]) -> Tool:
    async def propose(arguments: Json) -> Action:
        path, glob = searched_path(search, arguments), arguments.get("pattern") or "*"

        async def find() -> str:
            page = ResultPage(arguments, limit())
            await add_files(page, search, path, SearchQuery(), glob)
            return page.text(f"No file matches. {NOT_SEARCHED}")

        return search_action(search_title("Find", glob, search.roots.display(path)), path, find)

    return Tool("find_files", prompt("tools/find_files"), _PARAMETERS, propose, kind="search")


async def add_files(page: ResultPage, search: FileSearch, path: Path, query: SearchQuery, glob: str | None) -> None:
    async with aclosing(search.files(path, query, glob)) as files:
        async for file in files:
            if not page.add(search.roots.display(file)):
                return
