"""A session's conversation: the model's context, and the one way in which events reach the store and the user."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import anyio

from acp_agent.extensions.folders import Unused
from acp_agent.loop import events
from acp_agent.loop.events import LoopEvent, MessageEnd, Notice, PlanChanged, Todo
from acp_agent.loop.hooks import Context
from acp_agent.loop.messages import Aside, AssistantMessage, Json, Message, Note, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.notices import GivenNotices
from acp_agent.permissions.approver import ApprovalRequest
from acp_agent.prompts import prompt
from acp_agent.session.base import SessionBase
from acp_agent.session.frontend import Frontend
from acp_agent.session.inbox import Prompt
from acp_agent.session.masking import Masking
from acp_agent.session.state import SessionState
from acp_agent.store.database import StoreError
from acp_agent.store.rewinds import PromptStart, StoredRewind
from acp_agent.store.store import LoadedSession

_STALE_AFTER_REWIND = ("goal", "code-review")  # tags of notes
# These describe the stored prefix, the files and the transcript, not the context.
_KEPT_BY_REWIND = ("made_for", "settled_files", "rewound")
_READING_KINDS = ("read", "search")  # such a call changes nothing, so only its end waits for the store


@dataclass(slots=True)
class StandaloneCard:
    proposal: Proposal
    call: ToolCall = field(default_factory=lambda: ToolCall("plan", {}))
    result: ToolResult = field(default_factory=lambda: ToolResult.of("Stopped before its end.", "interrupted"))


class Conversation:
    def __init__(self, session: SessionBase, frontend: Frontend) -> None:
        self.context = Context()
        self.masking = Masking(session)
        self.state = SessionState()  # change it with `update_state`
        self.todos: tuple[Todo, ...] = ()
        self.listeners: list[Callable[[LoopEvent], None]] = []
        self.session, self.frontend = session, frontend
        self._id, self._store = session.id, session.store
        self.show = frontend.show  # shows an event without storing it
        self._notices = GivenNotices()
        self._told_of_unsaved = False  # in this prompt
        self._early_notices: list[Notice] | None = []  # None once the session is announced
        self._prompt_start: PromptStart | None = None  # until the prompt's first message is stored

    async def load(self) -> LoadedSession:
        """Take the context, the state and the todos from the store."""
        loaded = await self._store.run(self._store.load, self._id)
        self.context.messages = loaded.context
        self.state = SessionState.from_json(dict(loaded.info.state))
        self.todos = loaded.todos
        return loaded

    async def emit(self, event: LoopEvent) -> None:
        """Commit an event, then show it. A busy store holds up only a call's start and end, and never a cancel."""
        must_save = self._queue(event)
        try:
            if must_save and isinstance(event, events.ToolStart | events.ToolEnd):
                await self.saved()
        finally:
            if must_save:
                await self.saved(briefly=True)
            self._publish(event)
        if isinstance(event, events.MessageUpdate | events.ToolUpdate):  # only these can outrun an editor
            await self.frontend.drain()

    def record(self, event: LoopEvent) -> None:
        """Show an event, and have it stored without waiting for that."""
        self._queue(event)
        self._publish(event)

    def keep_for_replay(self, event: LoopEvent) -> None:
        """Store what the user is told in another way."""
        self._queue(event)

    async def saved(self, *, briefly: bool = False) -> None:
        """A failed write does not end the run: the store keeps it, and tries it again with the next one."""
        try:
            await self._store.saved(self._id, briefly=briefly)
        except StoreError as error:
            if not self._told_of_unsaved:
                self._told_of_unsaved = True
                self.show(Notice(f"This conversation is not being saved. {error}", "error"))

    def notify(self, notice: Notice) -> None:
        """Show a notice, but not before `announce`, since an editor would drop it."""
        if self._early_notices is not None:
            self._early_notices.append(notice)
        elif not isinstance(notice.text, Unused) or self.session.home.is_first_time(notice.text):
            self.show(notice)

    def warn(self, *problems: str) -> None:
        for problem in problems:
            self.notify(Notice(problem, "warning"))

    def warn_once(self, problem: str) -> None:
        if self._notices.is_new(problem):
            self.warn(problem)

    def announce(self, *first_problems: str) -> None:
        """Call once the front end knows the session."""
        early, self._early_notices = self._early_notices or [], None
        self.warn(*first_problems)
        for notice in early:
            self.notify(notice)

    def say(self, text: str) -> None:
        """Answer the user, unseen by the model."""
        self.record(MessageEnd(Aside("agent", text)))

    def keep_from_model(self, typed: Prompt) -> None:
        """Store what the user typed, unseen by the model."""
        self.record(MessageEnd(Aside("user", typed.text, id=typed.id)))

    @asynccontextmanager
    async def card(self, proposal: Proposal) -> AsyncIterator[StandaloneCard]:
        """A tool card that belongs to no reply. Only its end is stored, so a crash leaves none that spins forever."""
        card = StandaloneCard(proposal)
        self.show(events.ToolProposed(card.call, proposal))
        try:
            yield card
        finally:
            message = ToolMessage(card.call.id, card.call.name, card.result, proposal=card.proposal)
            await self.emit(events.ToolEnd(message))

    async def confirm(self, command: str, question: Proposal) -> bool | None:
        """Ask for a slash command, so that no mode, rule or grant answers for the user. None if nobody answers."""
        if not self.frontend.can_ask:
            return None
        async with self.card(question) as card:
            answer = await self.frontend.approver(ApprovalRequest(replace(card.call, name=command), question))
            is_allowed = answer in ("allow", "always")
            card.proposal = Proposal(f"{question.title} {'Yes' if is_allowed else 'No'}.")
            card.result = ToolResult(())
        return None if answer in ("defer", "unattended") else is_allowed

    def update_state(self, **changes: Any) -> None:
        """Set these fields of the state, and store it if that changes it."""
        if any(getattr(self.state, name) != value for name, value in changes.items()):
            self.state = replace(self.state, **changes)
            self._store.update_soon(self._id, state=self.state.to_json())

    @property
    def goal(self) -> str | None:
        return self.state.goal

    def set_goal(self, goal: str | None) -> None:
        self.update_state(goal=goal)
        if goal:
            self.leave_note(Note("goal", prompt("session/goal", goal=goal)))

    def leave_note(self, note: Note) -> None:
        """Have the model read this before the next prompt."""
        self.update_state(notes=[*self.state.notes, [note.tag, self.masking.masker.mask(note.text)]])

    @property
    def notes(self) -> list[Note]:
        return [Note(tag, text) for tag, text in self.state.notes]

    def take_notes(self, tag: str | None = None) -> list[Note]:
        taken = [note for note in self.notes if tag in (None, note.tag)]
        self.update_state(notes=[note for note in self.state.notes if tag not in (None, note[0])])
        return taken

    def begin_prompt(self, typed: Prompt) -> None:
        """A prompt can be rewound once it has added to the context, unless it only resumes a run."""
        self._told_of_unsaved = False
        self._prompt_start = PromptStart(typed.text, time.time(), self._snapshot(), typed.id) if typed.blocks else None

    async def latest_prompts(self, count: int) -> list[PromptStart]:
        return await self._store.run(self._store.latest_prompts, self._id, count)

    async def last_rewind(self) -> StoredRewind | None:
        return await self._store.run(self._store.last_rewind, self._id)

    async def rewind(self, prompts: Sequence[PromptStart], undone_before: float) -> None:
        """Go back to the start of these, the latest prompts."""
        # The model has to hear of an undo even if it first did so in a prompt that is now gone.
        undos = [note for each in prompts[1:] for note in each.state.get("notes", []) if note[0] == "undo"]
        waiting = [note for note in self.state.notes if note[0] not in _STALE_AFTER_REWIND]
        notes = [*prompts[0].state.get("notes", []), *undos, *waiting]
        goal = self.state.goal
        with anyio.CancelScope(shield=True):  # or the store and this process would disagree
            snapshot = self._snapshot()
            messages = await self._store.run(self._store.rewind, self._id, len(prompts), undone_before, snapshot)
        rewound = [*self.state.rewound, *(each.message_id for each in prompts)]
        self._go_to(messages, prompts[0].state | {"notes": notes}, rewound)
        if goal and goal != self.state.goal:  # the user has set it since
            self.set_goal(goal)

    async def redo(self, rewind: StoredRewind) -> None:
        with anyio.CancelScope(shield=True):
            messages = await self._store.run(self._store.redo, self._id)
        self._go_to(messages, rewind.state, self.state.rewound[: -len(rewind.prompts)])

    def _snapshot(self) -> Json:
        """The state that belongs to a point in the conversation."""
        state = {name: value for name, value in self.state.to_json().items() if name not in _KEPT_BY_REWIND}
        return state | {"todos": [[todo.content, todo.status] for todo in self.todos]}

    def _go_to(self, messages: list[Message], snapshot: Json, rewound: list[str]) -> None:
        self.context.messages = messages
        kept = {name: getattr(self.state, name) for name in _KEPT_BY_REWIND}
        self.state = SessionState.from_json(snapshot | kept | {"rewound": rewound})
        self._store.update_soon(self._id, state=self.state.to_json())
        if (todos := tuple(Todo(*todo) for todo in snapshot["todos"])) != self.todos:
            self.record(PlanChanged(todos))

    def _queue(self, event: LoopEvent) -> bool:
        """Returns whether the event must be saved before it is shown."""
        if isinstance(event, events.MessageStart | events.MessageUpdate):  # the store keeps neither
            return False
        if self._prompt_start and isinstance(event, MessageEnd) and not isinstance(event.message, Aside):
            self._store.start_prompt(self._id, self._prompt_start)
            self._prompt_start = None
        # A cancelled prompt's last events share one commit, which the prompt's response waits for.
        urgent = not (_can_be_saved_later(event) or self.session.inbox.is_cancelled)
        return self._store.record(self._id, self.masking.masked(event), urgent=urgent) and urgent

    def _publish(self, event: LoopEvent) -> None:
        if isinstance(event, PlanChanged):
            self.todos = event.todos
        self.show(event)
        for listener in self.listeners:
            listener(event)


def _can_be_saved_later(event: LoopEvent) -> bool:
    """These are written within milliseconds. Waiting for that would slow each step and protect nothing."""
    match event:
        case events.ToolProposed() | MessageEnd(ToolMessage()):  # it has not started, or was saved when its call ended
            return True
        case events.ToolStart(_, proposal):
            return proposal.kind in _READING_KINDS
        case MessageEnd(AssistantMessage(calls=calls)) if calls:
            return all(call.kind in _READING_KINDS for call in calls)
    return False
