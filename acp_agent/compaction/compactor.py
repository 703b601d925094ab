"""The policy that keeps one conversation inside its model's context window."""

from collections.abc import Sequence, Set
from math import inf
from typing import NamedTuple

import anyio

from acp_agent.compaction.history import PROTECTED_SHARE, WARNING_TAG, current_prompt_ids, is_warning, split
from acp_agent.compaction.settings import CompactionSettings
from acp_agent.compaction.sizes import TokenEstimator, clip_result, result_size, size_of
from acp_agent.compaction.summarizer import CompactionHost, Summarizer, SummaryFailed
from acp_agent.loop.events import Compaction, Emit, HistoryReplaced, Notice
from acp_agent.loop.hooks import Context, Hooks, Run, Stop, Turn
from acp_agent.loop.messages import AssistantMessage, Note, ToolCall, ToolMessage, ToolResult, last_reply, new_id
from acp_agent.loop.model import BYTES_PER_TOKEN, ModelError
from acp_agent.loop.outcomes import ToolLoopLimit
from acp_agent.prompts import prompt

MAX_SKILL_TOKENS = 48_000  # above the largest skill file, since half of a procedure is of no use
CAP_SLACK_BYTES = 512  # a tool that fitted its output to the cap may still add a line on how to get more
ADVICE = "Run /compress, pick a model with a larger window, or start a new session."
TIGHTEN_FACTOR = 3  # a tightened cap is the normal one divided by this
MIN_CAP_TOKENS = 256  # below this a result says nothing, and the model only asks again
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


class Compactor(Hooks):
    """Lives as long as its conversation. A sub-agent has its own context, so it needs its own Compactor.

    In a Chain it goes before policies that return a changed context or add remarks to results.
    """

    def __init__(self, settings: CompactionSettings, target: int, host: CompactionHost) -> None:
        self._settings = settings
        self._target = target
        self._host = host
        self._summarizer = Summarizer(settings, host)
        self._estimator = TokenEstimator()
        self._learned_windows: dict[str, int] = {}
        self._rate_limits: dict[str, int] = {}  # tokens a minute, which one request cannot exceed either
        self._floor = 0  # the tokens that this prompt's last compaction could not free
        self._batch: AssistantMessage | None = None
        self._is_tight, self._room_per_result = False, inf  # for that batch of calls
        self._was_hard = False  # the last request followed a hard compaction
        self._is_put_off = False  # the last turn was a final answer, so compaction waits for the next request

    def window(self, model: str) -> int:
        stated = self._host.stated_window(model)
        return min(stated, self._learned_windows.get(model, stated))

    def _limit(self, model: str) -> int:
        """The most tokens that the provider takes in one request."""
        window = self.window(model)
        return min(window, self._rate_limits.get(model, window))

    def _working_size(self, model: str) -> int:
        """What the thresholds are shares of. It grows past the target if the prompt itself needs more."""
        limit = self._limit(model)
        return min(limit, max(self._target, 2 * self._floor)) if self._settings.auto else limit

    def _fullness(self, run: Run) -> float:
        """The share of the working size that the last request took, by the provider's own count."""
        self._estimator.follow(run.context, run.model)
        return (self._estimator.reported or 0) / self._working_size(run.model)

    def result_bytes(self, tool_name: str) -> int:
        """The cap on a result. It is constant within a batch of calls, so a tool and `after_tool_call` agree."""
        cap = self._settings.read_tokens if tool_name == "read" else self._settings.result_tokens
        cap = MAX_SKILL_TOKENS if tool_name == "skill" else cap // (TIGHTEN_FACTOR if self._is_tight else 1)
        return int(max(MIN_CAP_TOKENS, min(cap, self._room_per_result))) * BYTES_PER_TOKEN

    def estimate(self, context: Context, model: str) -> int:
        """The size of the next request, in tokens."""
        self._estimator.follow(context, model)
        return self._estimator.tokens

    async def compress(self, context: Context, model: str, emit: Emit, focus: str = "") -> str:
        """Compact now, outside a run, even during the summarizer's cooldown. Returns why not, if no event tells."""
        self._estimator.follow(context, model)
        tail = self._settings.deep_fold_tail
        request = CompactionRequest(self._limit(model), tail, hard=True, too_large=True, by_user=True, focus=focus)
        if await self._rewrite(context, emit, request, set()):
            return ""
        return self._summarizer.given_up or "There is nothing to compress yet."

    async def transform_context(self, run: Run, context: Context) -> Context:
        if run.last_turn is None:
            self._floor, self._was_hard = 0, False
        was_put_off, self._is_put_off = self._is_put_off, False
        compacted = was_put_off and await self._relieve(run)
        window = self._working_size(run.model)
        if self.estimate(run.context, run.model) / window >= self._settings.estimate_fold_at and self._settings.auto:
            compacted |= await self._compact(run, CompactionRequest(window, self._settings.deep_fold_tail, hard=True))
        return run.context if compacted else context

    async def amend_reply(self, run: Run, reply: AssistantMessage) -> AssistantMessage:
        self._estimator.report(reply.usage.input if reply.usage else None)
        return reply

    async def before_tool_call(self, run: Run, call: ToolCall) -> None:
        """One result gets at most a quarter of the room left, and its batch at most half."""
        settings = self._settings
        reply = last_reply(run.context.messages)
        if reply and reply is not self._batch:
            self._batch = reply
            self._is_tight = self._fullness(run) >= min(settings.tighten_at, settings.warn_at, settings.fold_at)
            self._room_per_result = (self._limit(run.model) - self._estimator.tokens) // max(4, 2 * len(reply.calls))

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        cap = self.result_bytes(message.name)
        if result_size(message.result) <= cap + CAP_SLACK_BYTES:
            return None
        return clip_result(message.result, cap, "ask for less at a time to see them")

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        """Compacts, and stops the run only if that does not help."""
        self._is_put_off = not turn.continues
        if self._is_put_off:
            return None
        self._estimator.follow(run.context, run.model)
        full = self._settings.hard_fold_at * self._limit(run.model) if self._settings.auto else inf
        counted, followed_hard = self._estimator.reported or 0, self._was_hard
        await self._relieve(run)
        # The size after compaction is first estimated, and then counted by the provider.
        if counted < full or (self._estimator.tokens < full and not followed_hard):
            return None
        reason = f"Stopped because the context is nearly full and compaction freed too little. {ADVICE}"
        return Stop(ToolLoopLimit(reason), Note("context-full", prompt("compaction/full")))

    async def _relieve(self, run: Run) -> bool:
        """Compact as far as the provider's last count calls for."""
        settings = self._settings
        fullness = self._fullness(run)
        window = self._working_size(run.model)
        self._was_hard = fullness >= settings.hard_fold_at
        if not settings.auto or fullness < settings.fold_at:
            return False
        if fullness < settings.deep_fold_at:
            return await self._compact(run, CompactionRequest(window, settings.fold_tail, may_truncate=True))
        tail = settings.hard_fold_tail if self._was_hard else settings.deep_fold_tail
        return await self._compact(run, CompactionRequest(window, tail, hard=self._was_hard))

    async def get_steering_messages(self, run: Run) -> Sequence[Note]:
        is_short = self._fullness(run) >= min(self._settings.warn_at, self._settings.fold_at)
        if run.finishing or not is_short or any(map(is_warning, run.context.messages)):
            return ()
        for_user = "" if self._settings.auto else "The context is running short; /compress makes room."
        return [Note(WARNING_TAG, prompt("compaction/warning"), summary=for_user)]

    async def recover_from_error(self, run: Run, error: ModelError) -> Context | None:
        if error.kind != "overflow":
            return None
        named = error.window if error.window and error.window > 0 else None
        if named and error.exceeded == "window":
            self._learned_windows[run.model] = named
        refused = self.estimate(run.context, run.model)
        working = self._working_size(run.model)
        window = min(named or working, working)
        request = CompactionRequest(window, self._settings.deep_fold_tail, hard=True, too_large=True)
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

    async def _compact(self, run: Run, request: CompactionRequest) -> bool:
        pinned = current_prompt_ids(run.context.messages, run.added)
        outcome = await self._rewrite(run.context, run.emit, request, pinned)
        self._floor = self._estimator.tokens
        return outcome is not None and outcome.status == "completed"

    async def _rewrite(
        self, context: Context, emit: Emit, request: CompactionRequest, pinned: Set[str]
    ) -> Compaction | None:
        """One compaction, by the cheapest method that will do. Returns its closing event, or None if none would.

        The estimator must be up to date. The history is replaced in one step at the very end, and only by a smaller
        one, so a cancel or a failure at any point loses nothing.
        """
        estimator = self._estimator
        history = list(context.messages)
        size = size_of(history)
        stated = request.window * estimator.size // estimator.tokens  # in bytes
        window = min(stated, estimator.size) if request.too_large else stated
        whole = stated if request.by_user else window
        room = max(whole * CROWDED_SHARE - estimator.prefix_size, whole * PROTECTED_SHARE) if request.hard else inf
        parts = split(history, pinned, window, request.tail, hard=request.hard, room=room)

        truncated = parts.truncated(window * self._settings.snip_gain) if request.may_truncate else None
        messages = truncated or parts.pruned()
        how = "Truncated oversized tool output" if truncated else "Pruned old tool output"
        summary = problem = ""
        summarizes = not truncated and parts.compacted and self._summarizer.is_usable(by_user=request.by_user)
        if not summarizes and size - size_of(messages) <= (0 if request.hard else window * MIN_PRUNING_GAIN):
            return None

        outcome = Compaction(new_id(), "cancelled")
        try:
            await emit(Compaction(outcome.id, "in_progress"))
            try:
                if summarizes:
                    record = await self._summarizer.summarize(parts, request.window, request.focus)
                    if size_of(summarized := parts.with_summary(record.note(self._host.todos))) < size:
                        messages, summary = summarized, record.summary
                        how = "Summarized earlier turns"
            except SummaryFailed as failure:
                problem = f"No summary was made. {failure}"
                if self._summarizer.given_up:
                    await emit(Notice(self._summarizer.given_up, "warning"))
            if size_of(messages) < size:
                before = estimator.tokens
                arrived_meanwhile = context.messages[len(history) :]
                context.messages = [*messages, *arrived_meanwhile]
                estimator.rewritten(context)
                detail = f"{how}: about {before:,} tokens down to {estimator.tokens:,}. {problem}".strip()
                outcome = Compaction(outcome.id, "completed", detail, summary, estimator.tokens)
            else:
                outcome = Compaction(outcome.id, "failed", problem or "A summary would not be any shorter.")
        except Exception as error:
            outcome = Compaction(outcome.id, "failed", str(error))
            raise
        finally:
            with anyio.CancelScope(shield=True):
                if outcome.status == "completed":
                    await emit(HistoryReplaced(tuple(context.messages)))
                await emit(outcome)
        return outcome
