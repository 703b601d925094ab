"""Which call is which, whether one changed anything, and the guard against a call that the model keeps making."""

import hashlib
import json
from collections import deque

from acp_agent.guards.settings import GuardSettings
from acp_agent.loop.hooks import Hooks, Run, Stop, Turn
from acp_agent.loop.messages import AssistantMessage, Json, ToolCall, ToolMessage, ToolResult, last_reply
from acp_agent.loop.outcomes import ToolLoopLimit
from acp_agent.prompts import prompt

JOB_TOOL = "job"


def fingerprint(name: str, arguments: Json) -> str:
    """Equal for calls that differ only in the order of their keys."""
    canonical = json.dumps([name, arguments], sort_keys=True, default=repr)
    return hashlib.sha256(canonical.encode()).hexdigest()


class ChangeDetector:
    """Says whether a call was a successful change. Show it each call once."""

    def __init__(self) -> None:
        self._presumed: set[str] = set()

    def changed(self, message: ToolMessage) -> bool:
        result, proposal = message.result, message.proposal
        if result.is_error:
            return False
        if result.changes:
            return any(change.old != change.new for change in result.changes)
        if proposal is None or proposal.changes:
            return False
        is_change = result.changed_files or proposal.kind in ("edit", "delete", "move")
        if not (is_change or (proposal.analysis and proposal.analysis.installs)):
            return False
        # A command may write something new each time. It counts as a change only once, so repeating it is not progress.
        call = fingerprint(message.name, message.arguments)
        is_new = call not in self._presumed
        self._presumed.add(call)
        return is_new


class Repeats(Hooks):
    """Suppresses a call that the model keeps making, and ends a run that makes nothing else."""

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
