"""The `list_dir` tool."""

from collections.abc import Callable

from acp_agent.loop.messages import Json
from acp_agent.loop.tools import Action, Tool
from acp_agent.prompts import prompt
from acp_agent.tools.search_page import OFFSET, ResultPage, search_action, searched_path
from acp_agent.workspace.search.search import FileSearch

_PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}, "offset": OFFSET}}


def list_dir_tool(search: FileSearch, limit: Callable[[], int]) -> Tool:
    async def propose(arguments: Json) -> Action:
        folder = searched_path(search, arguments)

        async def find() -> str:
            listing = await search.list_folder(folder)
            note = f"\n[{listing.left_out} left out as ignored, hidden or secret.]" if listing.left_out else ""
            page = ResultPage(arguments, limit() - len(note))
            for name in listing.names:
                if not page.add(name):
                    break
            return page.text("Nothing to list." if note else "The folder is empty.") + note

        return search_action(f"List {search.roots.display(folder)}", folder, find)

    return Tool("list_dir", prompt("tools/list_dir"), _PARAMETERS, propose, kind="search")
