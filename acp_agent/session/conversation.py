"""A session's conversation: the model's context, and the one way in which events reach the store and the user."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from acp_agent.loop.events import (
    LoopEvent,
    MessageEnd,
    MessageUpdate,
    Notice,
    PlanChanged,
    Todo,
    ToolEnd,
    ToolProposed,
    ToolUpdate,
)
from acp_agent.loop.messages import Aside, Note, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.state import Context
from acp_agent.prompts import prompt
from acp_agent.session.events import SessionEvent
from acp_agent.session.frontend import Frontend
from acp_agent.session.state import SessionState
from acp_agent.store.errors import StoreError
from acp_agent.store.store import Store


@dataclass(slots=True)
class StandaloneCard:
    proposal: Proposal
    call: ToolCall = field(default_factory=lambda: ToolCall("plan", {}))
    result: ToolResult = field(default_factory=lambda: ToolResult.of("Stopped before its end.", "interrupted"))


class Conversation:
    def __init__(self, session_id: str, store: Store, frontend: Frontend) -> None:
        self.context = Context()
        self.state = SessionState()  # change it inside `changing_state`
        self.todos: tuple[Todo, ...] = ()
        self.listeners: list[Callable[[LoopEvent], None]] = []
        self._id = session_id
        self._store = store
        self._frontend = frontend
        self._has_reported_failure = False

    def load(self) -> list[LoopEvent]:
        """Load the context and the state from the store, and return the whole transcript."""
        self._store.mark_interrupted(self._id)
        self.context.messages = self._store.context(self._id)
        self.state = SessionState.from_json(self._store.get(self._id).state)
        transcript = self._store.transcript(self._id)
        self.todos = next((event.todos for event in reversed(transcript) if isinstance(event, PlanChanged)), ())
        return transcript

    async def emit(self, event: LoopEvent) -> None:
        self.record(event)
        if isinstance(event, MessageUpdate | ToolUpdate):  # only these can come faster than an editor reads
            await self._frontend.drain()

    def record(self, event: LoopEvent) -> None:
        """Store an event, then show it."""
        if not isinstance(event, MessageUpdate):
            with self.saving():
                self._store.record(self._id, event)
        if isinstance(event, PlanChanged):
            self.todos = event.todos
        self._frontend.show(event)
        for listener in self.listeners:
            listener(event)

    def show(self, event: SessionEvent) -> None:
        """Show an event without storing it."""
        self._frontend.show(event)

    def warn(self, text: str) -> None:
        self.show(Notice(text, "warning"))

    def say(self, text: str) -> None:
        """Answer the user, unseen by the model."""
        self.record(MessageEnd(Aside("agent", text)))

    def keep_from_model(self, user_text: str) -> None:
        """Store what the user typed, unseen by the model."""
        self.record(MessageEnd(Aside("user", user_text)))

    @contextmanager
    def card(self, proposal: Proposal) -> Iterator[StandaloneCard]:
        """A tool card that belongs to no reply. Only its end is stored, so a crash leaves none that spins forever."""
        card = StandaloneCard(proposal)
        self.show(ToolProposed(card.call, proposal))
        try:
            yield card
        finally:
            self.record(ToolEnd(ToolMessage(card.call.id, card.call.name, card.result, proposal=card.proposal)))

    @contextmanager
    def changing_state(self) -> Iterator[SessionState]:
        before = self.state.to_json()
        yield self.state
        if (after := self.state.to_json()) != before:
            with self.saving():
                self._store.update(self._id, state=after)

    def set_goal(self, goal: str | None) -> None:
        with self.changing_state() as state:
            state.goal = goal
        if goal:
            self.leave_note(Note("goal", prompt("session/goal", goal=goal)))

    def leave_note(self, note: Note) -> None:
        """Have the model read this before the next prompt."""
        with self.changing_state() as state:
            state.notes.append([note.tag, note.text])

    @property
    def notes(self) -> list[Note]:
        return [Note(tag, text) for tag, text in self.state.notes]

    def take_notes(self) -> list[Note]:
        with self.changing_state() as state:
            notes, state.notes = self.notes, []
        return notes

    def begin_prompt(self) -> None:
        self._has_reported_failure = False

    @contextmanager
    def saving(self) -> Iterator[None]:
        """A failed write does not end the run: the store keeps the events and writes them with the next one."""
        try:
            yield
        except StoreError as error:
            if not self._has_reported_failure:
                self._has_reported_failure = True
                self.show(Notice(f"This conversation is not being saved. {error}", "error"))
