"""Shows sub-agents in an editor: as child sessions if it supports them, and otherwise only as cards."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from acp_agent.acp.bridge import Bridge
from acp_agent.acp.rpc.peer import INTERNAL_ERROR
from acp_agent.acp.stop_reasons import stop_reason
from acp_agent.loop.events import AgentEnd, LoopEvent, ToolEnd, ToolProposed, ToolStart, ToolUpdate
from acp_agent.loop.messages import Json
from acp_agent.loop.outcomes import Failed, Outcome
from acp_agent.session.events import PromptStarted, SubagentEvent, SubagentStarted
from acp_agent.tools.ask_user import headline

Send = Callable[[str, Json], None]  # to a session, by its id


@dataclass(slots=True)
class _ChildSession:
    card_id: str
    title: str
    session_id: str
    bridge: Bridge | None
    proposed: dict[str, ToolProposed] = field(default_factory=dict)  # its open calls
    shown_in_parent: set[str] = field(default_factory=set)  # those that also have a card in the parent


class SubagentView:
    def __init__(
        self, session_id: str, send: Send, parent: Bridge, child_bridge: Callable[[str], Bridge] | None
    ) -> None:
        """`child_bridge` is None for an editor without sub-agent sessions."""
        self._session_id = session_id
        self._send = send
        self._parent = parent
        self._child_bridge = child_bridge
        self._children: dict[str, _ChildSession] = {}

    def start(self, event: SubagentStarted) -> None:
        child_id = f"{self._session_id}-{event.card_id}"
        bridge = self._child_bridge(child_id) if self._child_bridge else None
        child = self._children[event.card_id] = _ChildSession(event.card_id, event.title, child_id, bridge)
        if child.bridge is None:
            return
        self._announce(child, title=event.title, state={"state": "running"})
        self._update_card(child, content=[])
        route = {"messageId": event.card_id, "senderSessionId": self._session_id, "recipientSessionId": child_id}
        content = [{"type": "text", "text": event.task}]
        self._send(child_id, {"sessionUpdate": "session_message", **route, "content": content})
        child.bridge.show(PromptStarted())

    def show(self, wrapped: SubagentEvent) -> None:
        child, event = self._children[wrapped.card_id], wrapped.event
        if child.bridge:
            # A terminal belongs to the parent's session, so a child's card cannot embed it.
            child.bridge.show(replace(event, terminal_id=None) if isinstance(event, ToolUpdate) else event)
        if _call_id(event) in child.shown_in_parent:
            self._parent.show(event)
        match event:
            case ToolProposed(call):
                child.proposed[call.id] = event
            case ToolStart(_, proposal):  # cards start out collapsed, so only the title shows that work goes on
                self._update_card(child, title=f"{child.title} · {headline(proposal.title)}")
            case ToolEnd(message):
                child.proposed.pop(message.call_id, None)
            case AgentEnd(outcome):
                self._update_card(child, title=child.title)
                self._announce(child, state={"state": "idle", **_final_state(outcome)})

    def with_link(self, update: Json) -> Json:
        """New content replaces the old, so each update of a sub-agent's card repeats the link to its session."""
        child = self._children.get(update.get("toolCallId", ""))
        if child is None:
            return update
        if update.get("status") in ("completed", "failed"):
            del self._children[update["toolCallId"]]
        if child.bridge is None or "content" not in update:
            return update
        return update | {"content": [{"type": "session", "sessionId": child.session_id}, *update["content"]]}

    @contextmanager
    def asking_about(self, call_id: str) -> Iterator[None]:
        """A sub-agent asks under its parent's session, so the call gets a card there first."""
        child = next((child for child in self._children.values() if call_id in child.proposed), None)
        if child is None:
            yield
            return
        if call_id not in child.shown_in_parent:
            child.shown_in_parent.add(call_id)
            self._parent.show(child.proposed[call_id])
        self._announce(child, state={"state": "requires_action"})
        yield
        self._announce(child, state={"state": "running"})

    def _update_card(self, child: _ChildSession, **members: object) -> None:
        update = {"sessionUpdate": "tool_call_update", "toolCallId": child.card_id, "status": "in_progress", **members}
        self._send(self._session_id, self.with_link(update))

    def _announce(self, child: _ChildSession, **members: object) -> None:
        if child.bridge:
            self._send(self._session_id, {"sessionUpdate": "subagent_update", "sessionId": child.session_id, **members})


def _call_id(event: LoopEvent) -> str | None:
    match event:
        case ToolStart(call):
            return call.id
        case ToolUpdate(call_id):
            return call_id
        case ToolEnd(message):
            return message.call_id
    return None


def _final_state(outcome: Outcome) -> Json:
    if isinstance(outcome, Failed):
        return {"stopReason": "error", "error": {"code": INTERNAL_ERROR, "message": str(outcome.error)}}
    return {"stopReason": stop_reason(outcome)}
