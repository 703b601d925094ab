"""The tools with which a model organizes its work: a question to the user, a job for a sub-agent, and a todo list."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeAlias

from acp_agent.loop.events import PlanChanged, Todo
from acp_agent.loop.messages import Json, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.shortening import shorten
from acp_agent.tools.arguments import FLAG, STRING, list_of, object_of

MAX_OPTIONS = 12
MAX_TITLE = 80
MAX_TODOS = 100
MAX_TODO = 1000


class Question(NamedTuple):
    """Whatever the options, the user may answer in their own words."""

    text: str
    options: tuple[str, ...] = ()
    multiple: bool = False
    call_id: str | None = None  # of the card that it belongs to


class NotAsked(Exception):
    """The question could not be shown."""


# Gives the chosen options, then what the user wrote, or nothing if they gave no answer. Raises NotAsked.
Asker: TypeAlias = Callable[[Question], Awaitable[list[str]]]


def ask_user_tool(ask: Asker) -> Tool:
    async def propose(arguments: Json) -> Action:
        text = arguments["question"].strip()
        options = tuple(dict.fromkeys(filter(None, map(str.strip, arguments.get("options", ())))))
        if not text or len(options) > MAX_OPTIONS:
            raise ToolError(f"Give a `question`, and at most {MAX_OPTIONS} `options`.")

        async def run(invocation: Invocation) -> ToolResult:
            try:
                with invocation.waiting_for_person():
                    answers = await ask(Question(text, options, arguments.get("multiple", False), invocation.call.id))
            except NotAsked as error:
                raise ToolError(f"The question could not be shown ({error}). Ask it in your reply.") from error
            said = ["The user answered:", *answers] if answers else [prompt("tools/ask_user_declined")]
            return ToolResult.of("\n".join(said))

        return Action(Proposal(f"Ask: {headline(text)}", "think"), run)

    parameters = object_of({"question": STRING}, options=list_of(STRING), multiple=FLAG)
    return Tool("ask_user", prompt("tools/ask_user"), parameters, propose, kind="think", sequential=True)


def headline(text: str) -> str:
    return shorten(text, MAX_TITLE)


def task_tool(delegate: Callable[[str, str, str, Invocation], Awaitable[ToolResult]]) -> Tool:
    """A sub-agent has a context of its own. `delegate` gets its name, which may be empty, a title and the question."""

    async def propose(arguments: Json) -> Action:
        if not (question := arguments["question"].strip()):
            raise ToolError("The `question` is empty. Say what the sub-agent should find out.")
        agent = arguments.get("agent", "").strip()
        title = headline(f"{agent or 'Task'}: {question}")
        return Action(Proposal(title, "think"), lambda invocation: delegate(agent, title, question, invocation))

    parameters = object_of({"question": STRING}, agent=STRING | {"description": "Only if any are listed"})
    return Tool("task", prompt("tools/task"), parameters, propose, kind="think")


def todo_write_tool() -> Tool:
    """The list lives in the history, as the arguments of the latest call."""
    status = STRING | {"enum": ["pending", "in_progress", "completed"]}
    parameters = object_of({"todos": list_of(object_of({"content": STRING, "status": status}))})
    return Tool("todo_write", prompt("tools/todo_write"), parameters, _propose_todos, kind="think")


async def _propose_todos(arguments: Json) -> Action:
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
