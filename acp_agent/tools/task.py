"""The `task` tool: a read-only sub-agent answers one question in a context of its own."""

from collections.abc import Awaitable, Callable

from acp_agent.loop.messages import Json, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.tools.ask_user import headline

_PARAMETERS = {"type": "object", "properties": {"question": {"type": "string"}}, "required": ["question"]}


def task_tool(delegate: Callable[[str, str, Invocation], Awaitable[ToolResult]]) -> Tool:
    """`delegate` gets a title and the question."""

    async def propose(arguments: Json) -> Action:
        if not (question := arguments["question"].strip()):
            raise ToolError("The `question` is empty. Say what the sub-agent should find out.")
        title = f"Task: {headline(question)}"
        return Action(Proposal(title, "think"), lambda invocation: delegate(title, question, invocation))

    return Tool("task", prompt("tools/task"), _PARAMETERS, propose, kind="think")
