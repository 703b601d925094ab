"""What the user does during a run reaches it at the next turn: new messages, and the editor's pickers."""

from collections.abc import Awaitable, Callable, Sequence

from acp_agent.loop.hooks import Hooks, NextTurn, apply_next_turn
from acp_agent.loop.messages import Message, Note, UserMessage
from acp_agent.loop.state import Context, Run, Turn
from acp_agent.prompts import prompt
from acp_agent.session.conversation import Conversation
from acp_agent.session.inbox import Inbox, Prompt
from acp_agent.session.session import Session


class Steering(Hooks):
    """Goes last in the chain: nothing may be awaited between taking a message and adding it."""

    def __init__(
        self,
        inbox: Inbox,
        read: Callable[[Prompt], Awaitable[UserMessage | None]],
        *,
        one_at_a_time: bool,
        at_once: bool = False,
    ) -> None:
        """`read` gives None for a prompt that needs a turn of its own, such as a command.

        `at_once` also takes what is waiting before the first request.
        """
        self._at_once = at_once
        self._inbox = inbox
        self._read = read
        self._most = 1 if one_at_a_time else None

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        if run.last_turn is None and not self._at_once:
            return ()
        taken = {}
        for waiting in self._inbox.waiting()[: self._most]:
            if (message := await self._read(waiting)) is None:
                break  # those behind it keep their place
            taken[waiting] = message
        still_waiting = [waiting for waiting in self._inbox.waiting() if waiting in taken]
        for waiting in still_waiting:
            self._inbox.join(waiting)
        return [taken[waiting] for waiting in still_waiting]


class Pickers(Hooks):
    """Applies a choice when it changes, and so leaves alone what another policy has swapped."""

    def __init__(self, session: Session, prepare: Callable[[str], None]) -> None:
        self._session = session
        self._prepare = prepare
        self._applied = NextTurn(model=session.model, thinking=session.thinking)

    async def prepare_next_turn(self, run: Run, turn: Turn) -> NextTurn | None:
        return self._news()

    async def transform_context(self, run: Run, context: Context) -> Context:
        await apply_next_turn(run, self._news())  # a choice made while a gate or a fold was at work
        return context

    def _news(self) -> NextTurn | None:
        chosen = NextTurn(model=self._session.model, thinking=self._session.thinking)
        if chosen == self._applied:
            return None
        self._applied = chosen
        self._prepare(self._session.model)
        return chosen


class ModeNotes(Hooks):
    """Tells the model when read-only mode begins or ends. The other modes differ only in who is asked."""

    def __init__(self, session: Session, thread: Conversation) -> None:
        self._session = session
        self._thread = thread

    async def transform_context(self, run: Run, context: Context) -> Context:
        read_only = self._session.mode == "read-only"
        if read_only != self._thread.recall("told_read_only", False):
            self._thread.remember("told_read_only", read_only)
            await run.add(Note("mode", prompt("session/read_only" if read_only else "session/read_write")))
        return context
