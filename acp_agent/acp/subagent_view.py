"""Shows forks in an editor: as sub-agent sessions where it has them, and else by their cards alone."""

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
class _Subagent:
    card_id: str
    title: str
    session_id: str
    bridge: Bridge | None
    proposed: dict[str, ToolProposed] = field(default_factory=dict)  # its open calls
    surfaced: set[str] = field(default_factory=set)  # those that also have a card in the parent


class SubagentView:
    def __init__(
        self, session_id: str, send: Send, parent: Bridge, child_bridge: Callable[[str], Bridge] | None
    ) -> None:
        """`child_bridge` is None for an editor without sub-agent sessions."""
        self._session_id = session_id
        self._send = send
        self._parent = parent
        self._child_bridge = child_bridge
        self._forks: dict[str, _Subagent] = {}

    def start(self, event: SubagentStarted) -> None:
        child = f"{self._session_id}-{event.card_id}"
        bridge = self._child_bridge(child) if self._child_bridge else None
        fork = self._forks[event.card_id] = _Subagent(event.card_id, event.title, child, bridge)
        if fork.bridge is None:
            return
        self._announce(fork, title=event.title, state={"state": "running"})
        self._update_card(fork, content=[])
        route = {"messageId": event.card_id, "senderSessionId": self._session_id, "recipientSessionId": child}
        content = [{"type": "text", "text": event.task}]
        self._send(child, {"sessionUpdate": "session_message", **route, "content": content})
        fork.bridge.show(PromptStarted())

    def show(self, news: SubagentEvent) -> None:
        fork, event = self._forks[news.card_id], news.event
        if fork.bridge:
            # A terminal belongs to the parent's session, so a child's card cannot embed it.
            fork.bridge.show(replace(event, terminal_id=None) if isinstance(event, ToolUpdate) else event)
        if _call_id(event) in fork.surfaced:
            self._parent.show(event)
        match event:
            case ToolProposed(call):
                fork.proposed[call.id] = event
            case ToolStart(_, proposal):  # cards start out folded, so only the title shows that work goes on
                self._update_card(fork, title=f"{fork.title} · {headline(proposal.title)}")
            case ToolEnd(message):
                fork.proposed.pop(message.call_id, None)
            case AgentEnd(outcome):
                self._update_card(fork, title=fork.title)
                self._announce(fork, state={"state": "idle", **_ending(outcome)})

    def linked(self, update: Json) -> Json:
        """New content replaces the old, so each update of a fork's card repeats the link to its session."""
        fork = self._forks.get(update.get("toolCallId", ""))
        if fork is None:
            return update
        if update.get("status") in ("completed", "failed"):
            del self._forks[update["toolCallId"]]
        if fork.bridge is None or "content" not in update:
            return update
        return update | {"content": [{"type": "session", "sessionId": fork.session_id}, *update["content"]]}

    @contextmanager
    def asking_about(self, call_id: str) -> Iterator[None]:
        """A fork asks under its parent's session, so the call gets a card there first."""
        fork = next((fork for fork in self._forks.values() if call_id in fork.proposed), None)
        if fork is None:
            yield
            return
        if call_id not in fork.surfaced:
            fork.surfaced.add(call_id)
            self._parent.show(fork.proposed[call_id])
        self._announce(fork, state={"state": "requires_action"})
        yield
        self._announce(fork, state={"state": "running"})

    def _update_card(self, fork: _Subagent, **members: object) -> None:
        update = {"sessionUpdate": "tool_call_update", "toolCallId": fork.card_id, "status": "in_progress", **members}
        self._send(self._session_id, self.linked(update))

    def _announce(self, fork: _Subagent, **members: object) -> None:
        if fork.bridge:
            self._send(self._session_id, {"sessionUpdate": "subagent_update", "sessionId": fork.session_id, **members})


def _call_id(event: LoopEvent) -> str | None:
    match event:
        case ToolStart(call):
            return call.id
        case ToolUpdate(call_id):
            return call_id
        case ToolEnd(message):
            return message.call_id
    return None


def _ending(outcome: Outcome) -> Json:
    if isinstance(outcome, Failed):
        return {"stopReason": "error", "error": {"code": INTERNAL_ERROR, "message": str(outcome.error)}}
    return {"stopReason": stop_reason(outcome)}
