"""Carries out one fold, cheapest means first, and tells the user.

The history is replaced in one step at the very end, and only by a smaller one, so a cancel or a failure
at any point loses nothing.
"""

from collections.abc import Awaitable, Callable, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from math import inf

import anyio

from acp_agent.compaction.notes import Memory, own_words
from acp_agent.compaction.settings import CompactionSettings
from acp_agent.compaction.sizes import BYTES_PER_TOKEN, TokenEstimator, size_of
from acp_agent.compaction.split import PROTECTED_SHARE, Split, split
from acp_agent.compaction.summarizer import Summarizer, SummaryFailed
from acp_agent.compaction.summary import transcript
from acp_agent.loop.events import Compaction, Emit, Notice, Todo
from acp_agent.loop.messages import Message, UserMessage, new_id
from acp_agent.loop.state import Context

USER_WORDS_SHARE = 0.2  # of the window; binds only where the window is too small for the setting
CROWDED_SHARE = 0.6  # of the window; a prefix and one old request of this size leave no room to work
MIN_PRUNING_GAIN = 0.02  # of the window; less is not worth the prompt cache that a rewrite costs


@dataclass(frozen=True, slots=True)
class CompactionRequest:
    window: int  # the model's, in tokens
    tail: float
    _: KW_ONLY
    hard: bool = False
    may_snip: bool = False
    too_large: bool = False  # whatever the window is said to be, so shares are taken of the present size
    by_user: bool = False
    focus: str = ""


@dataclass(frozen=True, slots=True)
class CompactionTarget:
    """The history to fold, and the ways to change it and to tell of that."""

    context: Context
    pinned: Set[str]
    replace: Callable[[Context], Awaitable[None]]
    emit: Emit


@dataclass(frozen=True, slots=True)
class _PendingCompaction:
    messages: list[Message]
    how: str
    summary: str = ""
    trouble: str = ""


class CompactionSteps:
    def __init__(
        self,
        settings: CompactionSettings,
        meter: TokenEstimator,
        summarizer: Summarizer | None,
        todos: Callable[[], Sequence[Todo]],
    ) -> None:
        self._settings = settings
        self._meter = meter
        self._summarizer = summarizer
        self._todos = todos

    async def fold(self, subject: CompactionTarget, order: CompactionRequest) -> Compaction | None:
        """Returns the closing event, or None if there was nothing to try. The meter must be up to date."""
        history = list(subject.context.messages)
        size = size_of(history)
        stated = self._meter.size_for(order.window)
        window = min(stated, self._meter.size) if order.too_large else stated
        room = _room_for_a_request(stated if order.by_user else window, self._meter.size - size) if order.hard else inf
        parts = split(history, subject.pinned, window, order.tail, hard=order.hard, room=room)

        summarizer = self._summarizer
        if not (summarizer and not summarizer.given_up and (order.by_user or not summarizer.resting) and parts.folded):
            summarizer = None
        draft = _PendingCompaction(parts.pruned(), "Pruned old tool output")
        if order.may_snip and parts.snip_gain >= window * self._settings.snip_gain:
            draft, summarizer = _PendingCompaction(parts.snipped(), "Snipped oversized tool output"), None
        if not summarizer and size - size_of(draft.messages) <= (0 if order.hard else window * MIN_PRUNING_GAIN):
            return None

        ending = Compaction(new_id(), "cancelled")
        try:
            await subject.emit(Compaction(ending.id, "in_progress"))
            if summarizer:
                draft = await self._summarized(summarizer, parts, order, draft, size, subject.emit)
            with anyio.CancelScope(shield=True):
                if size_of(draft.messages) < size:
                    ending = await self._install(subject, draft, len(history), ending.id)
                else:
                    ending = Compaction(ending.id, "failed", draft.trouble or "A summary would not be any shorter.")
        except Exception as error:
            ending = Compaction(ending.id, "failed", str(error))
            raise
        finally:
            with anyio.CancelScope(shield=True):
                await subject.emit(ending)
        return ending

    async def _summarized(
        self,
        summarizer: Summarizer,
        parts: Split,
        order: CompactionRequest,
        pruned: _PendingCompaction,
        size: int,
        emit: Emit,
    ) -> _PendingCompaction:
        memory, folded = Memory.within(parts.middle), parts.folded
        everything = (*parts.head, *parts.middle, *parts.tail)
        request = [own_words(each) for each in everything if isinstance(each, UserMessage) and each.id in parts.pinned]
        try:
            summary = await summarizer.summarize(
                transcript([*(() if memory.summary else parts.head), *folded]),
                earlier=memory.summary,
                request="\n\n".join(request),
                focus=order.focus,
                window=order.window,
            )
        except SummaryFailed as failure:
            if summarizer.given_up:
                await emit(Notice(self.given_up_notice, "warning"))
            return _PendingCompaction(pruned.messages, pruned.how, trouble=f"No summary was made. {failure}")
        budget = min(self._settings.user_characters, int(order.window * BYTES_PER_TOKEN * USER_WORDS_SHARE))
        messages = parts.around(memory.after_folding(folded, summary, budget).block(self._todos()))
        return _PendingCompaction(messages, "Summarized earlier turns", summary) if size_of(messages) < size else pruned

    async def _install(
        self, subject: CompactionTarget, draft: _PendingCompaction, replaced: int, fold_id: str
    ) -> Compaction:
        context, before = subject.context, self._meter.tokens
        arrived_meanwhile = context.messages[replaced:]
        await subject.replace(Context(context.system, [*draft.messages, *arrived_meanwhile], context.tools))
        self._meter.rewritten(context)
        detail = f"{draft.how}: about {before:,} tokens down to {self._meter.tokens:,}. {draft.trouble}".strip()
        return Compaction(fold_id, "completed", detail, draft.summary, self._meter.tokens)

    @property
    def given_up_notice(self) -> str:
        """Empty while summaries are still tried."""
        if not (self._summarizer and self._summarizer.given_up):
            return ""
        return (
            f"Summarizing failed {self._settings.max_failures} times running, so this session now only prunes old "
            "tool output and may run out of room. Check `summary_model`, then load the session again."
        )


def _room_for_a_request(window: int, prefix: int) -> float:
    return max(window * CROWDED_SHARE - prefix, window * PROTECTED_SHARE)
