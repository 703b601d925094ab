"""The life of a prompt, from its arrival to its answer. Only this file changes a prompt's state.

Theory of operation
-------------------
A user may send a prompt at any moment: while the session loads, in the middle of a run, or just as a
run ends. To lose none of them, every prompt first takes a place in one queue, and then goes one of
three ways.

1. It reaches the front and becomes `current`. The session answers it with a run or a slash command.
2. While it waits, the current run takes it in as *steering* between two turns. It keeps its place in
   the queue, and is answered with that run's outcome. If the run ends a moment too early to take it,
   nothing is lost: the prompt simply goes the first way.
3. It is cancelled, while waiting or while current.

A prompt is *delivered* once its text is in the conversation. One that is cancelled before that is still
on the user's screen, and the next prompt may refer to it. So it is kept, and handed to the next run,
which tells the model that it was cancelled. One that has to wait is also stored, so that it is kept in
the same way if the process dies. Until it is current or steers, the user may *withdraw* it.

Each prompt has one cancel scope, which covers its waiting and its whole run. No flag is polled.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import anyio

if TYPE_CHECKING:
    from acp_agent.loop.messages import UserMessage
    from acp_agent.loop.outcomes import Outcome
    from acp_agent.store.store import Store

_COMMAND = re.compile(r"\s*/(\w[\w:-]*)(?:\s|$)")

# Gives None for a prompt that cannot join another's run, such as a slash command.
ReadPrompt: TypeAlias = "Callable[[Prompt], Awaitable[UserMessage | None]]"
AnswerPrompt: TypeAlias = "Callable[[Prompt], Awaitable[Outcome]]"


class Rejection(NamedTuple):
    """The user's no to the call at which a run paused."""

    call_id: str
    ends_run: bool


class Prompt(NamedTuple):
    blocks: list[dict[str, Any]]  # ACP content blocks; none resume a paused run
    rejection: Rejection | None = None
    id: str = ""  # that its message will have

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.blocks if block["type"] == "text")

    @property
    def attachments(self) -> list[dict[str, Any]]:
        return [block for block in self.blocks if block["type"] != "text"]

    @property
    def command(self) -> tuple[str, str] | None:
        """A slash command's name and the text after it. A path such as `/src/x.py` is no command."""
        match = _COMMAND.match(self.text) if self.blocks and self.blocks[0]["type"] == "text" else None
        return (match[1], self.text[match.end() :].strip()) if match else None


class _QueuedPrompt:
    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self.scope = anyio.CancelScope()
        self.answered = anyio.Event()
        self.is_delivered = False
        self.steered: _QueuedPrompt | None = None  # the prompt whose run took this one in
        self.outcome: Outcome | None = None


class Inbox:
    def __init__(self, store: Store, session_id: str) -> None:
        self._store, self._session_id = store, session_id
        self._current: _QueuedPrompt | None = None
        self._queue: list[_QueuedPrompt] = []
        self._stored: set[str] = set()  # the ids of the prompts that another process may take over
        self._as_stored: Callable[[Any], Any] | None = None
        self.undelivered: dict[str, Prompt] = {}

    @property
    def current(self) -> Prompt | None:
        return self._current.prompt if self._current else None

    @property
    def busy(self) -> bool:
        return any(not queued.scope.cancel_called for queued in self._queue)

    @property
    def is_cancelled(self) -> bool:
        """Whether the current prompt is about to end for that reason."""
        return self._current is not None and self._current.scope.cancel_called

    def submit(self, prompt: Prompt, answer: AnswerPrompt) -> Awaitable[Outcome | None]:
        """The prompt takes its place at once, and the result must be awaited. That is None if it was cancelled."""
        self._queue.append(queued := _QueuedPrompt(prompt))
        if self._as_stored:
            self.store_waiting(self._as_stored)
        return self._wait_and_answer(queued, answer)

    def store_waiting(self, as_stored: Callable[[Any], Any]) -> None:
        """From now on, store the prompts that have to wait. `as_stored` masks a block, so none is stored before."""
        self._as_stored = as_stored
        for prompt in (queued.prompt for queued in self._queue[1:] if not queued.is_delivered):
            if prompt.blocks and prompt.id not in self._stored:
                self._store.keep_unsent(self._session_id, prompt.id, list(map(as_stored, prompt.blocks)))
                self._stored.add(prompt.id)

    def restore(self, unsent: dict[str, list[Any]]) -> None:
        """Take over the prompts that another process left, and forget those that it has taken over."""
        own = {queued.prompt.id for queued in self._queue}
        left = {name: Prompt(blocks, id=name) for name, blocks in unsent.items() if name not in own}
        taken = self._stored.difference(unsent)
        self.undelivered = left | {name: each for name, each in self.undelivered.items() if name not in taken}
        self._stored.update(unsent)

    def withdraw(self, prompt_id: str) -> bool:
        """False if it is too late."""
        waiting = [each for each in self._queue if each is not self._current and not each.steered]
        if queued := next((each for each in waiting if each.prompt.id == prompt_id), None):
            queued.scope.cancel()
            queued.is_delivered = True  # so that it is not kept
        elif not self.undelivered.pop(prompt_id, None):
            return False
        self._store.drop_unsent(self._session_id, prompt_id)
        return True

    def mark_delivered(self, message_id: str) -> None:
        if self._current and self._current.prompt.id == message_id:
            self._current.is_delivered = True

    async def take_steering(self, read: ReadPrompt, limit: int | None) -> list[UserMessage]:
        """Join waiting prompts to the current run. The caller must add the messages before it awaits anything."""
        messages = {}
        for queued in self.waiting()[:limit]:
            if (message := await read(queued.prompt)) is None:
                break  # those behind it keep their place
            messages[queued] = message
        joining = [queued for queued in self.waiting() if queued in messages]  # a cancel may have come meanwhile
        for queued in joining:
            queued.steered = self._current
            queued.is_delivered = True
        return [messages[queued] for queued in joining]

    async def take_cancelled(self, read: ReadPrompt) -> list[UserMessage]:
        """The prompts that were cancelled undelivered. The caller must add them before it awaits anything."""
        messages = {prompt.id: await read(prompt) for prompt in list(self.undelivered.values())}
        return [message for prompt_id, message in messages.items() if self.withdraw(prompt_id) and message]

    def cancel(self) -> None:
        for queued in self._queue:
            queued.scope.cancel()

    def cancel_current(self) -> None:
        if self._current:
            self._current.scope.cancel()

    async def wait_until_idle(self) -> None:
        while self._queue:
            await self._queue[0].answered.wait()

    async def _wait_and_answer(self, queued: _QueuedPrompt, answer: AnswerPrompt) -> Outcome | None:
        try:
            with queued.scope:
                while self._queue[0] is not queued:
                    await self._queue[0].answered.wait()
                await anyio.lowlevel.checkpoint_if_cancelled()
                if queued.steered:
                    return queued.steered.outcome
                self._current = queued
                outcome = await answer(queued.prompt)
                queued.outcome = None if queued.scope.cancel_called else outcome
            return queued.outcome
        finally:
            self._queue.remove(queued)
            queued.answered.set()
            if self._current is queued:
                self._current = None
            if queued.scope.cancel_called and not queued.is_delivered:
                self.undelivered[queued.prompt.id] = queued.prompt
            elif queued.prompt.id in self._stored and not queued.is_delivered:  # it was refused
                self._store.drop_unsent(self._session_id, queued.prompt.id)

    def waiting(self) -> list[_QueuedPrompt]:
        """The prompts that may steer the current run; none once that run is cancelled."""
        if self._current is None or self.is_cancelled:
            return []
        others = (queued for queued in self._queue if queued is not self._current)
        return [queued for queued in others if not queued.steered and not queued.scope.cancel_called]
