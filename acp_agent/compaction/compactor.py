"""The policy that keeps one conversation inside its model's context window."""

from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from enum import IntEnum
from math import inf
from typing import NamedTuple

import anyio

from acp_agent.compaction.notes import WARNING_TAG, SummaryRecord, typed_text
from acp_agent.compaction.pruning import drop_stale
from acp_agent.compaction.settings import CompactionSettings
from acp_agent.compaction.sizes import TokenEstimator, clip_result, result_size, size_of, text_size
from acp_agent.compaction.split import PROTECTED_SHARE, Split, current_prompt_ids, split
from acp_agent.compaction.summarizer import Summarizer, SummaryFailed, transcript
from acp_agent.loop.events import Compaction, Emit, HistoryReplaced, Notice, Todo
from acp_agent.loop.hooks import Context, Hooks, Run, Stop, Turn
from acp_agent.loop.messages import (
    AssistantMessage,
    Message,
    Note,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
    last_reply,
    new_id,
)
from acp_agent.loop.model import BYTES_PER_TOKEN, ModelError
from acp_agent.loop.outcomes import ToolLoopLimit
from acp_agent.prompts import prompt

MAX_SKILL_TOKENS = 48_000  # above the largest skill file, since half of a procedure is of no use
CAP_SLACK_BYTES = 512  # a tool that fitted its output to the cap may still add a line on how to get more
ADVICE = "Run /compress, pick a model with a larger window, or start a new session."
TIGHTEN_FACTOR = 3  # a tightened cap is the normal one divided by this
MIN_CAP_TOKENS = 256  # below this a result says nothing, and the model only asks again
USER_WORDS_SHARE = 0.2  # of the window; it applies only if the window is too small for the setting
CROWDED_SHARE = 0.6  # of the window; a prefix and one old prompt of this size leave no room to work
MIN_PRUNING_GAIN = 0.02  # of the window; less is not worth the prompt cache that a rewrite costs


class CompactionRequest(NamedTuple):
    window: int  # the model's, in tokens
    tail: float  # the share of the window that is kept for the latest turns
    hard: bool = False  # the last turn and old prompts may be shortened too
    may_truncate: bool = False
    too_large: bool = False  # shares apply to the present size if that is smaller than the window
    by_user: bool = False
    focus: str = ""
    pinned: Set[str] = frozenset()  # the ids of the prompt being worked on


class _PendingCompaction(NamedTuple):
    messages: list[Message]
    how: str
    summary: str = ""
    problem: str = ""


class Pressure(IntEnum):
    """How full the context is. Each level includes the measures of the levels below it."""

    NONE = 0
    TIGHTEN = 1
    WARN = 2
    COMPACT = 3
    DEEP_COMPACT = 4
    HARD_COMPACT = 5


def pressure_for(prompt_tokens: int | None, window: int, settings: CompactionSettings) -> Pressure:
    """`prompt_tokens` is the provider's own count; None means that it gave none."""
    if prompt_tokens is None:
        return Pressure.NONE
    thresholds = {
        Pressure.TIGHTEN: settings.tighten_at,
        Pressure.WARN: settings.warn_at,
        Pressure.COMPACT: settings.fold_at,
        Pressure.DEEP_COMPACT: settings.deep_fold_at,
        Pressure.HARD_COMPACT: settings.hard_fold_at,
    }
    reached = (level for level, threshold in thresholds.items() if prompt_tokens / window >= threshold)
    pressure = max(reached, default=Pressure.NONE)
    return pressure if settings.auto else min(pressure, Pressure.WARN)


def result_cap(normal: int, pressure: Pressure, room: int, calls: int) -> int:
    """The most tokens for one result. It gets at most a quarter of the room left, and its batch at most half."""
    cap = normal // TIGHTEN_FACTOR if pressure >= Pressure.TIGHTEN else normal
    return max(MIN_CAP_TOKENS, min(cap, room // max(4, 2 * calls)))


class Compactor(Hooks):
    """Lives as long as its conversation. A sub-agent has its own context, so it needs its own Compactor.

    In a Chain it goes before policies that return a changed context or add remarks to results.
    """

    def __init__(
        self, summarizer: Summarizer, *, window: Callable[[str], int], target: int, todos: Callable[[], Sequence[Todo]]
    ) -> None:
        self._settings = settings = summarizer.settings
        self._summarizer = summarizer
        self._stated_window = window
        self._learned_windows: dict[str, int] = {}
        self._rate_limits: dict[str, int] = {}  # tokens a minute, which one request cannot exceed either
        self._target = target
        self._floor = 0  # the tokens that this prompt's last compaction could not free
        self._estimator = TokenEstimator()
        self._todos = todos
        self._batch: AssistantMessage | None = None
        self._skill_cap = MAX_SKILL_TOKENS
        self._read_cap, self._other_cap = settings.read_tokens, settings.result_tokens
        self._size_after_hard: int | None = None
        self._follows_hard = False  # the last request was exactly what a hard compaction had left
        self._still_full = False
        self._is_put_off = False  # the last turn was a final answer, so compaction waits for the next request

    def window(self, model: str) -> int:
        stated = self._stated_window(model)
        return min(stated, self._learned_windows.get(model, stated))

    def _limit(self, model: str) -> int:
        """The most tokens that the provider takes in one request."""
        window = self.window(model)
        return min(window, self._rate_limits.get(model, window))

    def _working_size(self, model: str) -> int:
        """What the thresholds are shares of. It grows past the target if the prompt itself needs more."""
        limit = self._limit(model)
        return min(limit, max(self._target, 2 * self._floor)) if self._settings.auto else limit

    def result_bytes(self, tool_name: str) -> int:
        """The cap on a result. It is constant within a batch of calls, so a tool and `after_tool_call` agree."""
        return {"read": self._read_cap, "skill": self._skill_cap}.get(tool_name, self._other_cap) * BYTES_PER_TOKEN

    def estimate(self, context: Context, model: str) -> int:
        """The size of the next request, in tokens."""
        self._estimator.follow(context, model)
        return self._estimator.tokens

    async def compress(self, context: Context, model: str, emit: Emit, focus: str = "") -> str:
        """Compact now, outside a run, even during the summarizer's cooldown. Returns a line for the user."""
        self._estimator.follow(context, model)
        tail = self._settings.deep_fold_tail
        request = CompactionRequest(self._limit(model), tail, hard=True, too_large=True, by_user=True, focus=focus)
        outcome = await self._rewrite(context, emit, request)
        return outcome.detail if outcome else self._summarizer.given_up or "There is nothing to compress yet."

    async def transform_context(self, run: Run, context: Context) -> Context:
        if run.last_turn is None:
            self._floor = 0
        was_put_off, self._is_put_off = self._is_put_off, False
        compacted = was_put_off and await self._relieve(run)
        window = self._working_size(run.model)
        if self.estimate(run.context, run.model) / window >= self._settings.estimate_fold_at and self._settings.auto:
            compacted |= await self._compact(run, CompactionRequest(window, self._settings.deep_fold_tail, hard=True))
        return run.context if compacted else context

    async def amend_reply(self, run: Run, reply: AssistantMessage) -> AssistantMessage:
        self._estimator.report(reply.usage.input if reply.usage else None)
        self._follows_hard, self._size_after_hard = self._estimator.size == self._size_after_hard, None
        return reply

    async def before_tool_call(self, run: Run, call: ToolCall) -> None:
        reply = last_reply(run.context.messages)
        if reply is None or reply is self._batch:
            return
        self._batch = reply
        pressure = self._pressure(run)
        room, calls = self._limit(run.model) - self._estimator.tokens, len(reply.calls)
        self._read_cap = result_cap(self._settings.read_tokens, pressure, room, calls)
        self._skill_cap = result_cap(MAX_SKILL_TOKENS, Pressure.NONE, room, calls)
        self._other_cap = result_cap(self._settings.result_tokens, pressure, room, calls)

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        cap = self.result_bytes(message.name)
        if result_size(message.result) <= cap + CAP_SLACK_BYTES:
            return None
        return clip_result(message.result, cap, "ask for less at a time to see them")

    async def prepare_next_turn(self, run: Run, turn: Turn) -> None:
        settings, limit = self._settings, self._limit(run.model)
        self._estimator.follow(run.context, run.model)
        is_full = pressure_for(self._estimator.reported, limit, settings) is Pressure.HARD_COMPACT
        self._is_put_off = not turn.continues
        if turn.continues:
            await self._relieve(run)
        # The size after compaction is first estimated, and then counted by the provider.
        left_too_much = self._follows_hard or self._estimator.tokens / limit >= settings.hard_fold_at
        self._still_full = is_full and left_too_much

    async def _relieve(self, run: Run) -> bool:
        """Compact as far as the provider's last count calls for."""
        settings, window = self._settings, self._working_size(run.model)
        match self._pressure(run):
            case Pressure.COMPACT:
                return await self._compact(run, CompactionRequest(window, settings.fold_tail, may_truncate=True))
            case Pressure.DEEP_COMPACT:
                return await self._compact(run, CompactionRequest(window, settings.deep_fold_tail))
            case Pressure.HARD_COMPACT:
                compacted = await self._compact(run, CompactionRequest(window, settings.hard_fold_tail, hard=True))
                self._size_after_hard = self._estimator.size
                return compacted
        return False

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        if not (self._still_full and turn.continues):
            return None
        reason = f"Stopped because the context is nearly full and compaction freed too little. {ADVICE}"
        return Stop(ToolLoopLimit(reason), Note("context-full", prompt("compaction/full")))

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        if run.finishing or self._pressure(run) < Pressure.WARN or self._estimator.warned:
            return ()
        for_user = "" if self._settings.auto else "The context is running short; /compress makes room."
        return [Note(WARNING_TAG, prompt("compaction/warning"), summary=for_user)]

    async def recover_from_error(self, run: Run, error: ModelError) -> Context | None:
        if error.kind != "overflow":
            return None
        named = error.window if error.window and error.window > 0 else None
        if named and error.exceeded == "window":
            self._learned_windows[run.model] = named
        refused, working = self.estimate(run.context, run.model), self._working_size(run.model)
        window, tail = min(named or working, working), self._settings.deep_fold_tail
        request = CompactionRequest(window, tail, hard=True, too_large=True)
        if not (self._settings.auto and await self._compact(run, request)):
            if error.exceeded == "rate_limit":
                return None  # a fallback model may take it
            why = "compaction cannot make it smaller" if self._settings.auto else "automatic compaction is off"
            if error.exceeded == "bytes":
                message = f"{error} Send fewer or smaller images, run /compress or start a new session: {why}."
                raise ModelError("overflow", message, exceeded="bytes") from error
            advice = f"The conversation does not fit the model's context window, and {why}. {ADVICE}"
            raise ModelError("overflow", f"{advice} If the last message was very long, send less. ({error})") from error
        if named and error.exceeded == "rate_limit":
            self._rate_limits[run.model] = named
        # The refused size is an upper bound on the window. It is ignored if it would leave no room to work.
        elif not named and error.exceeded == "window" and self._estimator.tokens < refused * self._settings.tighten_at:
            self._learned_windows[run.model] = min(refused, self.window(run.model))
        return run.context

    def _pressure(self, run: Run) -> Pressure:
        self._estimator.follow(run.context, run.model)
        return pressure_for(self._estimator.reported, self._working_size(run.model), self._settings)

    async def _compact(self, run: Run, request: CompactionRequest) -> bool:
        pinned = current_prompt_ids(run.context.messages, run.added)
        outcome = await self._rewrite(run.context, run.emit, request._replace(pinned=pinned))
        self._floor = self._estimator.tokens
        return outcome is not None and outcome.status == "completed"

    async def _rewrite(self, context: Context, emit: Emit, request: CompactionRequest) -> Compaction | None:
        """One compaction, by the cheapest method that will do. Returns its closing event, or None if none would.

        The estimator must be up to date. The history is replaced in one step at the very end, and only by a smaller
        one, so a cancel or a failure at any point loses nothing.
        """
        history = list(context.messages)
        size = size_of(history)
        stated = self._estimator.size_for(request.window)
        window = min(stated, self._estimator.size) if request.too_large else stated
        prefix = self._estimator.size - size
        room = _room_for_a_prompt(stated if request.by_user else window, prefix) if request.hard else inf
        parts = split(history, request.pinned, window, request.tail, hard=request.hard, room=room)

        summarizes = bool(parts.compacted) and self._summarizer.is_usable(by_user=request.by_user)
        draft = _PendingCompaction(parts.pruned(), "Pruned old tool output")
        if request.may_truncate and parts.truncation_gain >= (gain := window * self._settings.snip_gain):
            draft, summarizes = _PendingCompaction(parts.truncated(gain), "Truncated oversized tool output"), False
        if not summarizes and size - size_of(draft.messages) <= (0 if request.hard else window * MIN_PRUNING_GAIN):
            return None

        outcome = Compaction(new_id(), "cancelled")
        try:
            await emit(Compaction(outcome.id, "in_progress"))
            if summarizes:
                draft = await self._summarized(parts, request, draft, size, emit)
            with anyio.CancelScope(shield=True):
                if size_of(draft.messages) < size:
                    outcome = self._apply(context, draft, len(history), outcome.id)
                    await emit(HistoryReplaced(tuple(context.messages)))
                else:
                    outcome = Compaction(outcome.id, "failed", draft.problem or "A summary would not be any shorter.")
        except Exception as error:
            outcome = Compaction(outcome.id, "failed", str(error))
            raise
        finally:
            with anyio.CancelScope(shield=True):
                await emit(outcome)
        return outcome

    async def _summarized(
        self, parts: Split, request: CompactionRequest, pruned: _PendingCompaction, size: int, emit: Emit
    ) -> _PendingCompaction:
        summarizer = self._summarizer
        record, compacted = SummaryRecord.within(parts.middle), list(await summarizer.visible(parts.compacted))
        pinned = [each for each in (*parts.head, *parts.middle, *parts.tail) if each.id in parts.pinned]
        prompts = [typed_text(each) for each in await summarizer.visible(pinned) if isinstance(each, UserMessage)]
        try:
            summary = await summarizer.summarize(
                transcript([*(() if record.summary else await summarizer.visible(parts.head)), *compacted]),
                kept=transcript(await summarizer.visible(drop_stale(parts.tail))),
                earlier=record.summary,
                request="\n\n".join(prompts),
                focus=request.focus,
                window=request.window,
            )
        except SummaryFailed as failure:
            if summarizer.given_up:
                await emit(Notice(summarizer.given_up, "warning"))
            return _PendingCompaction(pruned.messages, pruned.how, problem=f"No summary was made. {failure}")
        if compacted and isinstance(first := compacted[0], UserMessage) and first.id == parts.first_prompt_id:
            record, compacted = replace(record, first=typed_text(first)), compacted[1:]
        if text_size(record.first) > parts.room:
            record = replace(record, first="", omitted=record.omitted + 1)
        budget = min(self._settings.user_characters, int(request.window * BYTES_PER_TOKEN * USER_WORDS_SHARE))
        messages = parts.with_summary(record.updated(compacted, summary, budget).note(self._todos()))
        return _PendingCompaction(messages, "Summarized earlier turns", summary) if size_of(messages) < size else pruned

    def _apply(self, context: Context, draft: _PendingCompaction, replaced: int, compaction_id: str) -> Compaction:
        before, arrived_meanwhile = self._estimator.tokens, context.messages[replaced:]
        context.messages = [*draft.messages, *arrived_meanwhile]
        self._estimator.rewritten(context)
        detail = f"{draft.how}: about {before:,} tokens down to {self._estimator.tokens:,}. {draft.problem}".strip()
        return Compaction(compaction_id, "completed", detail, draft.summary, self._estimator.tokens)


def _room_for_a_prompt(window: int, prefix: int) -> float:
    return max(window * CROWDED_SHARE - prefix, window * PROTECTED_SHARE)
