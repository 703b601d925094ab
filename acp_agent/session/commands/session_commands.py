"""Commands about the session itself."""

from acp_agent.loop.events import Compaction, LoopEvent
from acp_agent.permissions.grants import GrantsError
from acp_agent.session.commands.registry import CommandContext
from acp_agent.session.inbox import Prompt


async def status(context: CommandContext, prompt: Prompt, text: str) -> str:
    session, models = context.session, context.models
    window = models.compactor.window(session.model)
    rows = {
        "Model": f"{session.model}, thinking {session.thinking}",
        "Mode": session.mode,
        "Context": f"{models.used:,} of {window:,} tokens ({models.used / window:.0%})",
        "Cost": models.costs.describe_cost(),
        "Cache hits": models.costs.describe_cache(),
        "Goal": context.conversation.state.goal,
        "Project": "trusted" if session.config.trusted else "not trusted",
        "Session": session.id,
    }
    return "\n".join(f"- **{name}:** {value}" for name, value in rows.items() if value)


async def goal(context: CommandContext, prompt: Prompt, text: str) -> str:
    if not text:
        current = context.conversation.state.goal
        return f"The goal: {current}" if current else "There is no goal. Set one with `/goal TEXT`."
    clears = text.lower() in ("clear", "off", "stop", "none", "cancel", "reset")
    context.conversation.set_goal(None if clears else text)
    return "The goal is cleared." if clears else "The goal is set. It is checked whenever the agent stops."


async def code_review(context: CommandContext, prompt: Prompt, text: str) -> str:
    await context.prepare()
    return await context.reviewer.review_on_request(text)


async def compress(context: CommandContext, prompt: Prompt, text: str) -> str:
    shown = False

    async def emit(event: LoopEvent) -> None:
        nonlocal shown
        shown |= isinstance(event, Compaction)
        await context.conversation.emit(event)

    await context.prepare()
    line = await context.models.compactor.compress(context.conversation.context, context.session.model, emit, text)
    return "" if shown else line


async def permissions(context: CommandContext, prompt: Prompt, text: str) -> str:
    grants = context.workspace.grants
    try:
        listed = {str(number): grant for number, grant in enumerate(grants.all(), 1)}
        match text.split():
            case [] if not listed:
                return "Nothing is always allowed in this project."
            case []:
                rows = "\n".join(f"{number}. {grant.label}" for number, grant in listed.items())
                return f"Always allowed in this project:\n\n{rows}\n\n`/permissions revoke N` or `all` takes them back."
            case ["revoke", "all"]:
                grants.revoke_all()
                return "Revoked everything that was always allowed in this project."
            case ["revoke", number] if number in listed:
                grants.revoke(listed[number])
                return f"Revoked: {listed[number].label}"
    except GrantsError as error:
        return str(error)
    return "Use `/permissions` to see the numbered list, then `/permissions revoke N` or `/permissions revoke all`."


async def rename(context: CommandContext, prompt: Prompt, text: str) -> str:
    if not text:
        return "Give the new title: `/rename TITLE`."
    context.titles.set(text, "user")
    return f"Renamed to “{context.titles.title}”."
