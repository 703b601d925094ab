"""Guards against failing calls and empty replies: they warn, ask for the cause, block a tool or halt the run."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from acp_agent.guards.calls import JOB_TOOL, ChangeDetector, fingerprint
from acp_agent.guards.safe_state import SafeState
from acp_agent.guards.settings import GuardSettings
from acp_agent.loop.events import Notice
from acp_agent.loop.hooks import Hooks, Run, Stop, Turn
from acp_agent.loop.messages import Message, Note, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.outcomes import ToolLoopLimit
from acp_agent.prompts import prompt

MAX_LISTED = 8
MAX_LINE = 200


class Adviser(Hooks):
    """The base of guards that judge a finished batch and then advise the model."""

    def __init__(self) -> None:
        self._advice: list[Note] = []

    def advise(self, note: Note) -> None:
        self._advice.append(note)

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        advice, self._advice = self._advice, []
        return () if run.finishing else advice  # advice is not worth a request of its own


def has_failed(message: ToolMessage) -> bool:
    """A call that was rejected or denied, or that was suppressed or never started, has not failed."""
    if message.name == JOB_TOOL and message.result.exit_code is not None:
        return False  # the job failed, but checking on it did not
    return message.result.status in ("error", "timeout", "invalid")


@dataclass(slots=True)
class _FailureCount:
    """One tool's failures since the last successful change."""

    by_call: Counter[str] = field(default_factory=Counter)
    in_a_row: int = 0  # since the tool last worked
    toward_halt: int = 0  # the same, less new commands that merely exited non-zero


class Failures(Adviser):
    def __init__(self, settings: GuardSettings) -> None:
        super().__init__()
        self._settings = settings
        self._changes = ChangeDetector()
        self._counts: defaultdict[str, _FailureCount] = defaultdict(_FailureCount)
        self._warned: set[str] = set()  # calls and tools
        self._blocked: set[str] = set()
        self._rejections = 0
        self._halt: Stop | None = None

    async def before_tool_call(self, run: Run, call: ToolCall) -> ToolResult | None:
        if call.name in self._blocked:
            return ToolResult.of(f"[failures] {self._blocked_text(call.name)}", "blocked")
        return None

    async def prepare_next_turn(self, run: Run, turn: Turn) -> None:
        failed: dict[str, str] = {}  # the tool of each call
        for message in turn.results:
            if call := self._record(message):
                failed[call] = message.name
        for tool in dict.fromkeys(failed.values()):
            self._judge(tool, [call for call, name in failed.items() if name == tool])
        self._count_rejections(turn)

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        return self._halt

    def _record(self, message: ToolMessage) -> str | None:
        """Returns the call's fingerprint if it failed."""
        call, count = fingerprint(message.name, message.arguments), self._counts[message.name]
        if self._changes.changed(message):
            self._counts.clear()
            self._warned.clear()
        elif not message.result.is_error:
            count.in_a_row = count.toward_halt = count.by_call[call] = 0
            self._warned -= {call, message.name}
        elif has_failed(message) or (message.result.status == "blocked" and message.name in self._blocked):
            count.toward_halt += message.result.exit_code is None or count.by_call[call] > 0
            count.in_a_row += 1
            count.by_call[call] += 1
            return call
        return None

    def _judge(self, tool: str, calls: list[str]) -> None:
        settings, count = self._settings, self._counts[tool]
        worst = max(calls, key=lambda call: count.by_call[call])
        times = count.by_call[worst]
        if count.toward_halt >= settings.halt_same_tool:
            reason = f"Stopped: `{tool}` failed {count.in_a_row} times in a row. Tell the model what to try instead."
            self._halt = Stop(ToolLoopLimit(reason))
        elif tool in self._blocked:
            return
        elif times >= settings.block_same_call:
            self._blocked.add(tool)
            summary = f"`{tool}` is blocked for the rest of this run: the same call failed {times} times."
            self.advise(Note("failures", self._blocked_text(tool), summary=summary))
        elif times >= settings.warn_same_call and worst not in self._warned:
            self._warned.add(worst)
            text = prompt("guards/same_call_failed", tool=tool, times=times)
            self.advise(Note("failures", text, summary=f"The same `{tool}` call failed {times} times."))
        elif count.in_a_row >= settings.warn_same_tool and tool not in self._warned:
            self._warned.add(tool)
            text = prompt("guards/same_tool_failed", tool=tool, times=count.in_a_row)
            self.advise(Note("failures", text, summary=f"`{tool}` failed {count.in_a_row} times in a row."))

    def _count_rejections(self, turn: Turn) -> None:
        before = self._rejections
        self._rejections += sum(message.result.status == "rejected" for message in turn.results)
        if before < self._settings.warn_rejections <= self._rejections:
            summary = f"You rejected {self._rejections} calls, so the model is told to ask what you want."
            self.advise(Note("rejections", prompt("guards/rejections", times=self._rejections), summary=summary))

    def _blocked_text(self, tool: str) -> str:
        return prompt("guards/tool_blocked", tool=tool, times=self._settings.block_same_call)


class Recovery(Adviser):
    """After a streak of failures, has the model look for their common cause."""

    def __init__(self, settings: GuardSettings, safe_state: SafeState | None = None) -> None:
        super().__init__()
        self._settings = settings
        self._safe_state = safe_state
        self._notes_left = settings.recovery_notes
        self._streak: list[str] = []
        self._score = 0
        self._score_when_told = 0

    async def prepare_next_turn(self, run: Run, turn: Turn) -> None:
        for message in turn.results:
            if has_failed(message):
                self._streak.append(_describe(message))
                self._score += self._settings.timeout_score if message.result.status == "timeout" else 1
            elif not message.result.is_error:
                self._end_streak()
        if self._streak and not run.finishing and (note := await self._abort(run) or self._ask_for_cause()):
            self.advise(note)

    async def _abort(self, run: Run) -> Note | None:
        if self._safe_state is None or self._score < self._settings.safe_state_score:
            return None
        if note := await self._safe_state.abort(run, self._listing()):
            self._end_streak()
        return note

    def _ask_for_cause(self) -> Note | None:
        step = self._settings.recovery_score
        if not self._notes_left or self._score // step == self._score_when_told // step:
            return None
        self._notes_left -= 1
        self._score_when_told = self._score
        summary = f"{len(self._streak)} calls failed in a row, so the model is asked for their common cause."
        return Note("recovery", prompt("guards/recovery", failures=self._listing()), summary=summary)

    def _listing(self) -> str:
        return "\n".join(self._streak[-MAX_LISTED:])

    def _end_streak(self) -> None:
        self._streak.clear()
        self._score = self._score_when_told = 0


def _describe(message: ToolMessage) -> str:
    what = (message.proposal.command or message.proposal.title) if message.proposal else json.dumps(message.arguments)
    text = message.result.text.strip()
    # A command says what went wrong at its end, and a tool at its start.
    why = text[-MAX_LINE:] if message.proposal and message.proposal.command else text[:MAX_LINE]
    return " ".join(f"- {message.name} ({what[:MAX_LINE]}): {why}".split())


class EmptyReplies(Hooks):
    """Asks once more when the model ends with no text and no call, and tells the user if that happens again."""

    def __init__(self) -> None:
        self._in_a_row = 0

    async def prepare_next_turn(self, run: Run, turn: Turn) -> None:
        self._in_a_row = 0 if turn.reply.calls or turn.reply.text.strip() else self._in_a_row + 1

    async def get_followup_messages(self, run: Run) -> Sequence[Message]:
        if self._in_a_row == 1:
            return [Note("empty-reply", prompt("guards/empty_reply"))]
        if self._in_a_row:
            await run.emit(Notice("The model gave no answer, even when asked again. Try another model.", "warning"))
        return ()
