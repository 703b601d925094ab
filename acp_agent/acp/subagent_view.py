"""Shows a sub-agent in an editor: as a child session if it supports those, and otherwise only as cards."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from acp_agent.acp.bridge import Bridge, stop_reason
from acp_agent.acp.rpc import INTERNAL_ERROR
from acp_agent.loop.events import AgentEnd, LoopEvent, MessageEnd, ToolEnd, ToolProposed, ToolStart, ToolUpdate
from acp_agent.loop.messages import Message, ToolCall, ToolMessage, UserMessage
from acp_agent.loop.outcomes import Failed
from acp_agent.session.events import PromptStarted
from acp_agent.tools.coordination import headline


class SubagentView:
    def __init__(self, parent: Bridge, card_id: str, title: str) -> None:
        self.open_calls: dict[str, ToolProposed] = {}
        self._parent = parent
        self._channel = parent.channel
        self._card_id = card_id
        self._title = title
        self._shown_in_parent: set[str] = set()  # the calls that have a card there
        self._child: Bridge | None = None
        if self._channel.client.subagents:
            self._child = Bridge(self._channel.child(card_id), replay=parent.is_replay)

    def start(self, task: str) -> None:
        """Must be called in the task that runs the sub-agent."""
        if self._child:
            self._child.channel.take_over_task()
            self._introduce(self._child, task, "running")
            self._update_card(content=[])
            self._child.show(PromptStarted())

    def show(self, event: LoopEvent) -> None:
        if self._child:
            self._child.show(event)
        match event:
            case ToolProposed(call, proposal):
                self.open_calls[call.id] = event
                if proposal.changes:  # editors find the edits to review on cards
                    self._give_card(call.id)
            case ToolStart(ToolCall(id=call_id)) | ToolUpdate(call_id) | ToolEnd(ToolMessage(call_id)):
                self._show_progress(call_id, event)
            case AgentEnd(Failed(error)):
                self._end(stopReason="error", error={"code": INTERNAL_ERROR, "message": str(error)})
            case AgentEnd(outcome):
                self._end(stopReason=stop_reason(outcome))

    def replay(self, card: ToolMessage, messages: Sequence[Message]) -> None:
        """Show a stored card with the messages of its sub-agent."""
        task, *rest = messages
        if self._child:
            self._introduce(self._child, task.text if isinstance(task, UserMessage) else "", "idle")
            for message in rest:
                self._child.show(MessageEnd(message))
        self._parent.show(MessageEnd(card))
        if not self._child:
            for call in (message for message in rest if isinstance(message, ToolMessage)):
                if call.result.changed_paths or (call.proposal and call.proposal.changes):
                    self._parent.show(MessageEnd(call))

    @contextmanager
    def asking_about(self, call_id: str) -> Iterator[None]:
        self._give_card(call_id)
        self._announce(state={"state": "requires_action"})
        yield
        self._announce(state={"state": "running"})

    def _show_progress(self, call_id: str, event: LoopEvent) -> None:
        if isinstance(event, ToolEnd) and event.message.result.changed_paths:
            self._give_card(call_id)
        if call_id in self._shown_in_parent:
            self._parent.show(event)
        if isinstance(event, ToolStart):  # cards start out collapsed, so only the title shows that work goes on
            self._update_card(title=f"{self._title} · {headline(event.proposal.title)}")
        elif isinstance(event, ToolEnd):
            self.open_calls.pop(call_id, None)

    def _give_card(self, call_id: str) -> None:
        """Give a call a card of its own, in an editor without child sessions."""
        if not self._child and call_id not in self._shown_in_parent:
            self._shown_in_parent.add(call_id)
            self._parent.show(self.open_calls[call_id])

    def _end(self, **ending: object) -> None:
        if self._child:
            self._child.channel.has_ended = True
        self._update_card(title=self._title)
        self._announce(state={"state": "idle", **ending})

    def _introduce(self, child: Bridge, task: str, state: str) -> None:
        self._announce(title=self._title, state={"state": state})
        route = {"senderSessionId": self._channel.session_id, "recipientSessionId": child.channel.session_id}
        content = [{"type": "text", "text": task}]
        child.channel.update("session_message", **route, messageId=self._card_id, content=content)

    def _update_card(self, **members: object) -> None:
        self._channel.update("tool_call_update", toolCallId=self._card_id, status="in_progress", **members)

    def _announce(self, **members: object) -> None:
        if self._child:
            self._channel.update("subagent_update", sessionId=self._child.channel.session_id, **members)
