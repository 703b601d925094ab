"""A session's conversation: the model's context, and the one way in which events reach the store and the user."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from acp_agent.loop.events import LoopEvent, MessageEnd, MessageUpdate, Notice, PlanChanged, Todo, ToolUpdate
from acp_agent.loop.messages import Aside, Note
from acp_agent.loop.state import Context
from acp_agent.session.events import SessionEvent
from acp_agent.session.frontend import Frontend
from acp_agent.session.inbox import Prompt
from acp_agent.store.errors import StoreError
from acp_agent.store.store import Store


class Conversation:
    def __init__(self, session_id: str, store: Store, frontend: Frontend) -> None:
        self.context = Context()
        self.todos: tuple[Todo, ...] = ()
        self.listeners: list[Callable[[LoopEvent], None]] = []
        self._id = session_id
        self._store = store
        self._frontend = frontend
        self._state: dict[str, Any] = {}
        self._is_unsaved = False

    def load(self) -> list[LoopEvent]:
        """Take up what the store holds, and return the whole thread."""
        self._store.mark_interrupted(self._id)
        self.context.messages = self._store.context(self._id)
        self._state = self._store.get(self._id).state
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
        """Show an event that is no part of the stored thread."""
        self._frontend.show(event)

    def warn(self, text: str) -> None:
        self.show(Notice(text, "warning"))

    def say(self, text: str) -> None:
        """Answer the user, unseen by the model."""
        self.record(MessageEnd(Aside("agent", text)))

    def recall(self, key: str, default: Any = None) -> Any:
        return self._state.get(key, default)

    def remember(self, key: str, value: Any) -> None:
        """Keep a small JSON value with the session."""
        if self._state.get(key) != value:
            self._state[key] = value
            with self.saving():
                self._store.update(self._id, state=self._state)

    def set_aside(self, prompt: Prompt) -> None:
        """Keep a prompt in the thread, unseen by the model."""
        prompt.heard = True
        self.record(MessageEnd(Aside("user", prompt.text)))

    def leave_note(self, note: Note) -> None:
        """Have the model read this ahead of the next prompt."""
        self.remember("notes", [*(self.recall("notes") or ()), [note.tag, note.text]])

    @property
    def notes(self) -> list[Note]:
        return [Note(tag, text) for tag, text in self.recall("notes") or ()]

    def take_notes(self) -> list[Note]:
        notes = self.notes
        self.remember("notes", None)
        return notes

    def begin_prompt(self) -> None:
        self._is_unsaved = False

    @contextmanager
    def saving(self) -> Iterator[None]:
        """A failed write does not end the turn: the store keeps the events and writes them with the next one."""
        try:
            yield
        except StoreError as error:
            if not self._is_unsaved:
                self._is_unsaved = True
                self.show(Notice(f"This turn is not being saved. {error}", "error"))
