"""Suppresses a call that the model keeps making, and ends a run that makes nothing else."""

from collections import deque

from acp_agent.guards.calls import JOB_TOOL, ChangeDetector, fingerprint
from acp_agent.guards.settings import GuardSettings
from acp_agent.loop.hooks import Hooks, Stop
from acp_agent.loop.messages import AssistantMessage, ToolCall, ToolMessage, ToolResult, last_reply
from acp_agent.loop.outcomes import ToolLoopLimit
from acp_agent.loop.state import Run, Turn
from acp_agent.prompts import prompt


class Repeats(Hooks):
    def __init__(self, settings: GuardSettings) -> None:
        self._settings = settings
        self._changes = ChangeDetector()
        self._earlier: deque[str] = deque(maxlen=settings.repeat_window - 1)  # the call being judged fills the window
        self._suppressed: set[str] = set()  # ids, in this turn
        self._calls_under_watch = 0  # within this many calls, another wholly suppressed turn ends the run
        self._stuck = False

    async def before_tool_call(self, run: Run, call: ToolCall) -> ToolResult | None:
        if call.name == JOB_TOOL:
            return None
        key = fingerprint(call.name, call.arguments)
        times = self._earlier.count(key) + 1
        self._earlier.append(key)
        if times < self._settings.repeat_limit:
            self._calls_under_watch = max(0, self._calls_under_watch - 1)
            return None
        self._suppressed.add(call.id)
        if not self._whole_turn_is_suppressed(run):
            return ToolResult.of(prompt("guards/repeat"), "blocked")
        self._stuck, self._calls_under_watch = self._calls_under_watch > 0, self._settings.repeat_window
        return ToolResult.of(prompt("guards/repeat" if self._stuck else "guards/rethink"), "blocked")

    async def after_tool_call(self, run: Run, message: ToolMessage) -> None:
        if self._changes.changed(message):
            self._forget()
            self._earlier.append(fingerprint(message.name, message.arguments))

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        self._suppressed.clear()
        if not self._stuck:
            return None
        names = ", ".join(dict.fromkeys(f"`{message.name}`" for message in turn.results))
        reason = f"Stopped: the model kept repeating the same {names} call. Tell it what to try instead."
        return Stop(ToolLoopLimit(reason))

    async def amend_reply(self, run: Run, reply: AssistantMessage) -> AssistantMessage:
        if run.turns == 1:  # the user has just sent a prompt, perhaps to say "run it again"
            self._forget()
        return reply

    def _whole_turn_is_suppressed(self, run: Run) -> bool:
        reply = last_reply(run.context.messages)
        return reply is not None and all(call.id in self._suppressed for call in reply.calls)

    def _forget(self) -> None:
        self._earlier.clear()
        self._calls_under_watch = 0
