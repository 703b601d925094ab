"""The `web_fetch` tool. Its work is in `web_download`, which is slow to import."""

from collections.abc import Callable
from importlib import import_module

from acp_agent.loop.messages import Json
from acp_agent.loop.tools import Action, Tool
from acp_agent.prompts import prompt
from acp_agent.tools.arguments import COUNT, STRING, object_of
from acp_agent.workspace.files.reader import in_thread


def web_fetch_tool(mask: Callable[[str], str] = str) -> Tool:
    async def propose(arguments: Json) -> Action:
        await in_thread(import_module, "acp_agent.tools.web_download")
        from acp_agent.tools.web_download import fetch_action

        return fetch_action(arguments["url"], int(arguments.get("offset", 0)), mask)

    parameters = object_of({"url": STRING}, offset=COUNT) | {"additionalProperties": False}
    return Tool("web_fetch", prompt("tools/web_fetch"), parameters, propose, kind="fetch")
