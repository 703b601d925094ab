"""The `todo_write` tool. The list lives in the history, as the arguments of the latest call."""

from acp_agent.loop.events import PlanChanged, Todo
from acp_agent.loop.messages import Json, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.tools.arguments import STRING, list_of, object_of

MAX_TODOS = 100
MAX_TODO = 1000


def todo_write_tool() -> Tool:
    status = STRING | {"enum": ["pending", "in_progress", "completed"]}
    parameters = object_of({"todos": list_of(object_of({"content": STRING, "status": status}))})
    return Tool("todo_write", prompt("tools/todo_write"), parameters, _propose, kind="think")


async def _propose(arguments: Json) -> Action:
    todos = tuple(Todo(item["content"], item["status"]) for item in arguments["todos"])
    if len(todos) > MAX_TODOS:
        raise ToolError(f"The list takes at most {MAX_TODOS} items. Group the steps.")
    if not all(todo.content.strip() and len(todo.content) <= MAX_TODO for todo in todos):
        raise ToolError(f"Each item needs a `content` of 1 to {MAX_TODO} characters.")
    done = sum(todo.status == "completed" for todo in todos)
    progress = f"{done} of {len(todos)} done" if todos else "empty"

    async def run(invocation: Invocation) -> ToolResult:
        await invocation.emit(PlanChanged(todos))
        return ToolResult.of(f"Todo list updated: {progress}.")

    return Action(Proposal(f"Update the todo list ({progress})", "think"), run)
