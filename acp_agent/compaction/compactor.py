"""The policy that keeps one conversation inside its model's window."""

import time
from collections.abc import Callable, Sequence

from acp_agent.compaction import notes
from acp_agent.compaction.clipping import clip_result, result_size
from acp_agent.compaction.decision import Pressure, decide, result_cap
from acp_agent.compaction.settings import CompactionSettings
from acp_agent.compaction.sizes import BYTES_PER_TOKEN, TokenEstimator
from acp_agent.compaction.split import request_ids
from acp_agent.compaction.steps import CompactionRequest, CompactionSteps, CompactionTarget
from acp_agent.compaction.summarizer import Summarizer
from acp_agent.loop.events import Emit, HistoryReplaced, Todo
from acp_agent.loop.hooks import Hooks, Stop
from acp_agent.loop.messages import AssistantMessage, Message, ToolCall, ToolMessage, ToolResult, last_reply
from acp_agent.loop.model import Complete, ModelError
from acp_agent.loop.outcomes import ToolLoopLimit
from acp_agent.loop.state import Context, Run, Turn

CAP_SLACK_BYTES = 512  # a tool that fitted its output to the cap may still add a line on how to get more
WAYS_OUT = "Run /compress, pick a model with a larger window, or start a new session."


class Compactor(Hooks):
    """Lives as long as its conversation, across runs. A fork has its own context, so it needs its own Compactor.

    In a Chain it goes before policies that return a changed context or add remarks to results.
    """

    def __init__(
        self,
        settings: CompactionSettings,
        *,
        window: Callable[[str], int],
        summarize: Complete | None,
        summarizer_window: Callable[[], int],
        todos: Callable[[], Sequence[Todo]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings = settings
        self._stated_window = window
        self._learned_windows: dict[str, int] = {}
        self._meter = TokenEstimator()
        summarizer = Summarizer(settings, summarize, summarizer_window, clock) if summarize else None
        self._folder = CompactionSteps(settings, self._meter, summarizer, todos)
        self._batch: AssistantMessage | None = None
        self._read_cap, self._other_cap = settings.read_tokens, settings.result_tokens
        self._hard_folded_size: int | None = None
        self._follows_hard_fold = False  # the last request held just what a hard fold had left
        self._still_full = False

    def window(self, model: str) -> int:
        stated = self._stated_window(model)
        return min(stated, self._learned_windows.get(model, stated))

    def result_bytes(self, tool_name: str) -> int:
        """The cap on a result. It holds still through a batch of calls, so that a tool and the backstop agree."""
        return (self._read_cap if tool_name == "read" else self._other_cap) * BYTES_PER_TOKEN

    def estimate(self, context: Context, model: str) -> int:
        """The size of the next request, in tokens."""
        self._meter.follow(context, model)
        return self._meter.tokens

    async def compress(self, context: Context, model: str, emit: Emit, focus: str = "") -> str:
        """Fold now, outside a run, even while the summarizer is resting. Returns a line for the user."""

        async def replace(folded: Context) -> None:
            context.messages = folded.messages
            await emit(HistoryReplaced(tuple(folded.messages)))

        self._meter.follow(context, model)
        tail = self._settings.deep_fold_tail
        order = CompactionRequest(self.window(model), tail, hard=True, too_large=True, by_user=True, focus=focus)
        ending = await self._folder.fold(CompactionTarget(context, frozenset(), replace, emit), order)
        return ending.detail if ending else self._folder.given_up_notice or "There is nothing to compress yet."

    async def transform_context(self, run: Run, context: Context) -> Context:
        window = self.window(run.model)
        if self.estimate(run.context, run.model) / window < self._settings.estimate_fold_at or not self._settings.auto:
            return context
        folded = await self._fold(run, CompactionRequest(window, self._settings.deep_fold_tail, hard=True))
        return run.context if folded else context

    async def amend_reply(self, run: Run, reply: AssistantMessage) -> AssistantMessage:
        self._meter.report(reply.usage.input if reply.usage else None)
        self._follows_hard_fold, self._hard_folded_size = self._meter.size == self._hard_folded_size, None
        return reply

    async def before_tool_call(self, run: Run, call: ToolCall) -> None:
        reply = last_reply(run.context.messages)
        if reply is None or reply is self._batch:
            return
        self._batch = reply
        pressure = self._pressure(run)
        room, calls = self.window(run.model) - self._meter.tokens, len(reply.calls)
        self._read_cap = result_cap(self._settings.read_tokens, pressure, room, calls)
        self._other_cap = result_cap(self._settings.result_tokens, pressure, room, calls)

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        cap = self.result_bytes(message.name)
        if result_size(message.result) <= cap + CAP_SLACK_BYTES:
            return None
        return clip_result(message.result, cap, "ask for less at a time to see them")

    async def prepare_next_turn(self, run: Run, turn: Turn) -> None:
        settings, window = self._settings, self.window(run.model)
        match pressure := self._pressure(run):
            case Pressure.FOLD:
                await self._fold(run, CompactionRequest(window, settings.fold_tail, may_snip=True))
            case Pressure.DEEP_FOLD:
                await self._fold(run, CompactionRequest(window, settings.deep_fold_tail))
            case Pressure.HARD_FOLD:
                await self._fold(run, CompactionRequest(window, settings.hard_fold_tail, hard=True))
                self._hard_folded_size = self._meter.size
        # What a fold leaves is first estimated, and then counted by the provider.
        left_too_much = self._follows_hard_fold or self._meter.tokens / window >= settings.hard_fold_at
        self._still_full = pressure is Pressure.HARD_FOLD and left_too_much

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        if not (self._still_full and turn.continues):
            return None
        reason = f"Stopped because the context is nearly full and folding freed too little. {WAYS_OUT}"
        return Stop(ToolLoopLimit(reason), notes.last_request())

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        if run.finishing or self._pressure(run) < Pressure.WARN or self._meter.warned:
            return ()
        return [notes.warning("" if self._settings.auto else "The context is running short; /compress makes room.")]

    async def recover_from_error(self, run: Run, error: ModelError) -> Context | None:
        if error.kind != "overflow":
            return None
        if error.window and error.window > 0:
            self._learned_windows[run.model] = error.window
        refused = self.estimate(run.context, run.model)
        order = CompactionRequest(self.window(run.model), self._settings.deep_fold_tail, hard=True, too_large=True)
        if not (self._settings.auto and await self._fold(run, order)):
            why = "folding cannot make it smaller" if self._settings.auto else "automatic folding is off"
            advice = f"The conversation does not fit the model's context window, and {why}. {WAYS_OUT}"
            raise ModelError("overflow", f"{advice} If the last message was very long, send less. ({error})") from error
        # An error that names no window still bounds it. A bound with no room to work under it is not believed.
        if not error.window and self._meter.tokens < refused * self._settings.tighten_at:
            self._learned_windows[run.model] = min(refused, order.window)
        return run.context

    def _pressure(self, run: Run) -> Pressure:
        self._meter.follow(run.context, run.model)
        return decide(self._meter.reported, self.window(run.model), self._settings)

    async def _fold(self, run: Run, order: CompactionRequest) -> bool:
        pinned = request_ids(run.context.messages, run.added)
        ending = await self._folder.fold(CompactionTarget(run.context, pinned, run.replace_context, run.emit), order)
        return ending is not None and ending.status == "completed"
