"""The start of every request: the system prompt and the tools.

It is stored when a session first calls the model and reused from then on, also after a restart, so
that prompt caches hit and signed thinking stays valid. It changes only between prompts, and only
when the tools on offer, the folders or the client's own prompt have changed.
"""

import platform
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

from acp_agent.loop.messages import Json
from acp_agent.loop.tools import Tool
from acp_agent.prompts import prompt
from acp_agent.session.conversation import Conversation
from acp_agent.session.session import Session
from acp_agent.store.store import Prefix


async def settle_prefix(
    session: Session,
    thread: Conversation,
    tools: Sequence[Tool],
    shell: Path,
    sections: Callable[[], Awaitable[list[str]]],
) -> None:
    place, store = session.place, session.host.store
    stored = store.prefix(session.id)
    before = thread.recall("made_for", {})
    made_for = {
        "folders": [str(folder) for folder in (place.cwd, *place.additional_directories)],
        "client_prompt": place.system_prompt or before.get("client_prompt", ""),
    }
    if stored and made_for == before:
        system = stored.system
    else:
        parts = [_own_prompt(session, shell), *await sections(), made_for["client_prompt"]]
        system = "\n\n".join(str(part) for part in parts if part)
    tools = as_stored(tools, stored.tools if stored else [])
    prefix = Prefix(system, [_spec(tool) for tool in tools])
    if prefix != stored:
        store.set_prefix(session.id, prefix)
        thread.remember("made_for", made_for)
    thread.context.system, thread.context.tools = system, tools


def as_stored(tools: Sequence[Tool], specs: list[Json]) -> list[Tool]:
    """Known tools in their stored order and words, then new ones. A tool whose arguments changed is new."""
    offered = {tool.name: tool for tool in tools}
    known = []
    for spec in specs:
        if (tool := offered.get(spec["name"])) and tool.parameters == spec["parameters"]:
            del offered[tool.name]
            same = tool.description == spec["description"]
            known.append(tool if same else replace(tool, description=spec["description"]))
    return [*known, *offered.values()]


def _spec(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def _own_prompt(session: Session, shell: Path) -> str:
    others = ", ".join(map(str, session.place.additional_directories))
    return prompt(
        "session/system",
        cwd=f"{session.place.cwd} (also open: {others})" if others else session.place.cwd,
        os={"Darwin": "macOS"}.get(platform.system(), platform.system()),
        shell=shell.stem,
        date=date.today().isoformat(),
    )
