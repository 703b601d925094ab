"""Commands about the session itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

from acp_agent.loop.events import Compaction, LoopEvent
from acp_agent.loop.messages import Note
from acp_agent.permissions.grants import GrantsError
from acp_agent.prompts import prompt as prompt_text
from acp_agent.session.inbox import Prompt

if TYPE_CHECKING:
    from acp_agent.session.runtime import Runtime

NO_JUDGE = (
    'A goal needs a judge. Set `critic_model = "provider/model"` in config.toml, or ACP_AGENT_CRITIC_MODEL, '
    "and start a new session."
)


async def list_commands(runtime: Runtime, prompt: Prompt, text: str) -> str:
    usages = ((f"/{name} [{hint}]" if hint else f"/{name}", what) for name, what, hint in runtime.commands.listing())
    return "\n".join(f"- `{usage}`: {what}" for usage, what in usages)


async def status(runtime: Runtime, prompt: Prompt, text: str) -> str:
    session, models = runtime.session, runtime.models
    window = models.compactor.window(session.model)
    rows = {
        "Model": f"{session.model}, thinking {session.thinking}",
        "Mode": session.mode,
        "Context": f"{models.used:,} of {window:,} tokens ({models.used / window:.0%})",
        "Cost": "unknown" if models.cost is None else f"${models.cost:.4f}",
        "Goal": runtime.thread.recall("goal"),
        "Project": "trusted" if session.config.trusted else "not trusted",
        "Session": session.id,
    }
    return "\n".join(f"- **{name}:** {value}" for name, value in rows.items() if value)


async def goal(runtime: Runtime, prompt: Prompt, text: str) -> str:
    if text == "clear":
        runtime.thread.remember("goal", None)
        return "The goal is cleared."
    if not text:
        current = runtime.thread.recall("goal")
        return f"The goal: {current}" if current else "There is no goal. Set one with `/goal TEXT`."
    return "The goal is set. It is checked whenever the agent stops." if set_goal(runtime, text) else NO_JUDGE


def set_goal(runtime: Runtime, text: str) -> bool:
    """False when there is no judge."""
    if runtime.models.judge:
        runtime.thread.remember("goal", text)
        runtime.thread.leave_note(Note("goal", prompt_text("session/goal", goal=text)))
    return runtime.models.judge is not None


async def compress(runtime: Runtime, prompt: Prompt, text: str) -> str:
    shown = False

    async def emit(event: LoopEvent) -> None:
        nonlocal shown
        shown |= isinstance(event, Compaction)
        await runtime.thread.emit(event)

    await runtime.prepare()
    line = await runtime.models.compactor.compress(runtime.thread.context, runtime.session.model, emit, text)
    return "" if shown else line


async def permissions(runtime: Runtime, prompt: Prompt, text: str) -> str:
    grants = runtime.bench.grants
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


async def rename(runtime: Runtime, prompt: Prompt, text: str) -> str:
    if not text:
        return "Give the new title: `/rename TITLE`."
    runtime.titles.set(text, "user")
    return f"Renamed to “{runtime.titles.title}”."
