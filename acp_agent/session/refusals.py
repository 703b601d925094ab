"""A refused request leaves the context, as ACP promises. Sent again, it would get every later request refused too."""

from acp_agent.loop.events import Notice
from acp_agent.loop.messages import Note, ToolMessage, UserMessage
from acp_agent.loop.model import ModelError
from acp_agent.loop.outcomes import Failed, Outcome, Success
from acp_agent.loop.state import Context, Run
from acp_agent.prompts import prompt


async def withdraw_if_refused(run: Run, outcome: Outcome) -> None:
    match outcome:
        case Success("refusal"):
            reason = "The model refused."
        case Failed(ModelError(kind="refusal") as error):
            reason = str(error)
        case _:
            return
    said = {message.id for message in run.added if isinstance(message, UserMessage)}
    messages = run.context.messages
    start = next((index for index, message in enumerate(messages) if message.id in said), None)
    if start is not None:
        mode_notes = [each for each in messages[start:] if isinstance(each, Note) and each.tag == "mode"]
        await run.replace_context(Context(run.context.system, messages[:start] + mode_notes, run.context.tools))
        if any(isinstance(message, ToolMessage) for message in run.added):
            await run.add(Note("refused", prompt("session/refused")))
        reason += " Later prompts will be sent without this request."
    await run.emit(Notice(reason, "warning"))
