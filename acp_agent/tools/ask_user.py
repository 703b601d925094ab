"""The `ask_user` tool: one structured question, shown as a form."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

from acp_agent.loop.messages import Json, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.tools import Action, Invocation, Tool, ToolError
from acp_agent.prompts import prompt
from acp_agent.shortening import shorten
from acp_agent.tools.arguments import FLAG, STRING, list_of, object_of

MAX_OPTIONS = 12
MAX_TITLE = 80


@dataclass(frozen=True, slots=True)
class Question:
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
