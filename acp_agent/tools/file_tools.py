"""The `read`, `edit`, `write` and `apply_patch` tools, as the model is told of them.

Every request needs these definitions. The code that carries out a call is loaded by the first call.
"""

from collections.abc import Callable, Sequence

from acp_agent.loop.messages import Json, Message
from acp_agent.loop.tools import Action, Tool
from acp_agent.prompts import prompt
from acp_agent.workspace.files.files import Files

_READ_PARAMETERS = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "offset": {"type": "integer", "minimum": 0},
        "limit": {"type": "integer", "minimum": 0},
        "column": {"type": "integer", "minimum": 0},
    },
    "required": ["path"],
}
_REPLACEMENT = {"old_text": {"type": "string"}, "new_text": {"type": "string"}, "replace_all": {"type": "boolean"}}
_EDIT_PARAMETERS = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        **_REPLACEMENT,
        "edits": {
            "type": "array",
            "items": {"type": "object", "properties": _REPLACEMENT, "required": ["old_text", "new_text"]},
        },
    },
    "required": ["path"],
}
_WRITE_PARAMETERS = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "content": {"type": "string"}},
    "required": ["path", "content"],
}
_PATCH_PARAMETERS = {"type": "object", "properties": {"patch": {"type": "string"}}, "required": ["patch"]}


def read_tool(files: Files, limit: Callable[[], int]) -> Tool:
    async def propose(arguments: Json) -> Action:
        from acp_agent.tools.read import propose_read

        return propose_read(files, arguments, limit)

    return Tool("read", prompt("tools/read"), _READ_PARAMETERS, propose, kind="read")


def edit_tool(files: Files) -> Tool:
    async def propose(arguments: Json) -> Action:
        from acp_agent.tools.edit import propose_edit

        return await propose_edit(files, arguments)

    return Tool("edit", prompt("tools/edit"), _EDIT_PARAMETERS, propose, kind="edit", sequential=True)


def write_tool(files: Files, history: Callable[[], Sequence[Message]]) -> Tool:
    """`history` gives the messages in the context of the model that calls the tool."""

    async def propose(arguments: Json) -> Action:
        from acp_agent.tools.write import propose_write

        return await propose_write(files, arguments, list(history()))

    return Tool("write", prompt("tools/write"), _WRITE_PARAMETERS, propose, kind="edit", sequential=True)


def apply_patch_tool(files: Files) -> Tool:
    async def propose(arguments: Json) -> Action:
        from acp_agent.tools.apply_patch import propose_patch

        return await propose_patch(files, arguments)

    return Tool("apply_patch", prompt("tools/apply_patch"), _PATCH_PARAMETERS, propose, kind="edit", sequential=True)
