"""The `task` tool: a sub-agent does one job in a context of its own."""

from collections.abc import Awaitable, Callable

from acp_agent.loop.messages import Json, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.tools.arguments import STRING, object_of
from acp_agent.tools.ask_user import headline


def task_tool(delegate: Callable[[str, str, str, Invocation], Awaitable[ToolResult]]) -> Tool:
    """`delegate` gets the agent's name, which may be empty, a title and the question."""

    async def propose(arguments: Json) -> Action:
        if not (question := arguments["question"].strip()):
            raise ToolError("The `question` is empty. Say what the sub-agent should find out.")
        agent = arguments.get("agent", "").strip()
        title = headline(f"{agent or 'Task'}: {question}")
        return Action(Proposal(title, "think"), lambda invocation: delegate(agent, title, question, invocation))

    parameters = object_of({"question": STRING}, agent=STRING | {"description": "Only if any are listed"})
    return Tool("task", prompt("tools/task"), parameters, propose, kind="think")
