"""Builds the system prompt. With the tools it forms the prefix, with which every request starts.

The prefix is stored when a session first calls the model and reused from then on, also after a restart, so
that prompt caches hit and signed thinking stays valid. It changes only between prompts, and only
when the tools on offer, the folders or the client's own prompt have changed.
"""

import hashlib
import json
import platform
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

from acp_agent.compaction.pruning import drop_thinking
from acp_agent.loop.events import HistoryReplaced
from acp_agent.loop.messages import Json
from acp_agent.loop.tools import Tool
from acp_agent.prompts import prompt
from acp_agent.session.base import SessionBase
from acp_agent.session.conversation import Conversation
from acp_agent.store.store import Prefix


async def fix_prefix(
    session: SessionBase,
    conversation: Conversation,
    tools: Sequence[Tool],
    shell: Path,
    sections: Callable[[], Awaitable[list[str]]],
) -> str:
    """Returns a digest of the prefix."""
    spec, store = session.spec, session.store
    stored = await store.run(store.prefix, session.id)
    before = conversation.state.made_for
    made_for = {
        "folders": [str(folder) for folder in (spec.cwd, *spec.additional_directories)],
        "client_prompt": spec.system_prompt or before.get("client_prompt", ""),
    }
    if stored and made_for == before:
        system = stored.system
    else:
        parts = [_own_prompt(session, shell), *await sections(), made_for["client_prompt"]]
        system = "\n\n".join(str(part) for part in parts if part)
    tools = _as_stored(tools, stored.tools if stored else [])
    prefix = Prefix(system, [_definition(tool) for tool in tools])
    if prefix != stored:
        store.set_prefix(session.id, prefix)
        with conversation.changing_state() as state:
            state.made_for = made_for
    conversation.context.system, conversation.context.tools = system, tools
    return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()[:16]


def drop_stale_thinking(conversation: Conversation, digest: str) -> None:
    """A provider refuses thinking that was signed for another prefix. A rewind can bring such thinking back."""
    context = conversation.context
    is_stale = conversation.state.signed_for not in ("", digest)
    if is_stale and (kept := [drop_thinking(message) for message in context.messages]) != context.messages:
        context.messages = kept
        conversation.record(HistoryReplaced(tuple(kept)))
    with conversation.changing_state() as state:
        state.signed_for = digest


def _as_stored(tools: Sequence[Tool], specs: list[Json]) -> list[Tool]:
    """Known tools in their stored order and words, then new ones. A tool whose arguments changed is new."""
    offered = {tool.name: tool for tool in tools}
    known = []
    for spec in specs:
        if (tool := offered.get(spec["name"])) and tool.parameters == spec["parameters"]:
            del offered[tool.name]
            same = tool.description == spec["description"]
            known.append(tool if same else replace(tool, description=spec["description"]))
    return [*known, *offered.values()]


def _definition(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def _own_prompt(session: SessionBase, shell: Path) -> str:
    others = ", ".join(map(str, session.spec.additional_directories))
    return prompt(
        "session/system",
        cwd=f"{session.spec.cwd} (also open: {others})" if others else session.spec.cwd,
        os={"Darwin": "macOS"}.get(platform.system(), platform.system()),
        shell=shell.stem,
        date=date.today().isoformat(),
    )
