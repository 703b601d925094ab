"""The `grep`, `find_files` and `list_dir` tools, as the model is told of them.

Every request needs these definitions. The code that searches is loaded by the first call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from acp_agent.loop.messages import Json
from acp_agent.loop.tools import Action, Tool
from acp_agent.prompts import prompt

if TYPE_CHECKING:
    from acp_agent.workspace.search.search import FileSearch

MAX_CONTEXT = 20

_OFFSET = {"type": "integer", "minimum": 0}
_GREP_PARAMETERS = {
    "type": "object",
    "properties": {
        "pattern": {"type": "string"},
        "path": {"type": "string"},
        "glob": {"type": "string"},
        "ignore_case": {"type": "boolean"},
        "literal": {"type": "boolean"},
        "multiline": {"type": "boolean"},
        "context": {"type": "integer", "minimum": 0, "maximum": MAX_CONTEXT},
        "files_only": {"type": "boolean"},
        "offset": _OFFSET,
    },
    "required": ["pattern"],
}
_FIND_PARAMETERS = {
    "type": "object",
    "properties": {"pattern": {"type": "string"}, "path": {"type": "string"}, "offset": _OFFSET},
}
_LIST_PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}, "offset": _OFFSET}}


def grep_tool(search: Callable[[], FileSearch], limit: Callable[[], int]) -> Tool:
    async def propose(arguments: Json) -> Action:
        from acp_agent.tools.search import propose_grep

        return propose_grep(search(), arguments, limit)

    return Tool("grep", prompt("tools/grep"), _GREP_PARAMETERS, propose, kind="search")


def find_files_tool(search: Callable[[], FileSearch], limit: Callable[[], int]) -> Tool:
    async def propose(arguments: Json) -> Action:
        from acp_agent.tools.search import propose_find

        return propose_find(search(), arguments, limit)

    return Tool("find_files", prompt("tools/find_files"), _FIND_PARAMETERS, propose, kind="search")


def list_dir_tool(search: Callable[[], FileSearch], limit: Callable[[], int]) -> Tool:
    async def propose(arguments: Json) -> Action:
        from acp_agent.tools.search import propose_listing

        return propose_listing(search(), arguments, limit)

    return Tool("list_dir", prompt("tools/list_dir"), _LIST_PARAMETERS, propose, kind="search")
