"""The guards of one run, in the order in which they are asked, and those that watch what the model keeps doing.

They warn, ask for the cause, suppress a call, block a tool or halt the run.
"""

import json
import math
from collections import Counter, deque
from collections.abc import Sequence

from acp_agent.guards.repair import CallRepair
from acp_agent.guards.safe_state import SafeState, UndoerSource
from acp_agent.guards.settings import GuardSettings
from acp_agent.loop.events import Notice
from acp_agent.loop.hooks import Hooks, Run, Stop, Turn
from acp_agent.loop.messages import AssistantMessage, Message, Note, ToolCall, ToolMessage, ToolResult, last_reply
from acp_agent.loop.outcomes import ToolLoopLimit
from acp_agent.prompts import prompt
from acp_agent.verification import Verification
from acp_agent.workspace.roots import Roots

JOB_TOOL = "job"
MAX_LISTED = 8
MAX_LINE = 200


def guards(settings: GuardSettings, roots: Roots, max_turns: int, undoer: UndoerSource | None = None) -> list[Hooks]:
    """Repair comes first, so that the others count a call by its final name and arguments."""
    safe_state = SafeState(settings, undoer) if settings.safe_state != "off" else None
    chain = [
        CallRepair(roots) if settings.repair else None,
        EmptyReplies(),
        safe_state,
        Failures(settings) if settings.failures else None,
        Repeats(settings) if settings.repeats else None,
        Recovery(settings, safe_state),
        ProgressGuard(settings, max_turns) if settings.progress_monitor else None,
        TurnLimit(max_turns),
    ]
    return [guard for guard in chain if guard]


def fingerprint(call: ToolCall | ToolMessage) -> int:
    """Equal for calls that differ only in the order of their keys."""
    return hash(json.dumps([call.name, call.arguments], sort_keys=True, default=repr))


def has_failed(message: ToolMessage) -> bool:
    """A call that was rejected or denied, or that was suppressed or never started, has not failed."""
    if message.name == JOB_TOOL and message.result.exit_code is not None:
        return False  # the job failed, but checking on it did not
    return message.result.status in ("error", "timeout", "invalid")


def made_a_change(message: ToolMessage, presumed: set[int]) -> bool:
    """Ask once for each call. `presumed` collects the calls that counted as a change without showing an edit."""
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
    call = fingerprint(message)
    is_new = call not in presumed
    presumed.add(call)
    return is_new


class Repeats(Hooks):
    """Suppresses a call that the model keeps making, and ends a run that makes nothing else."""

    def __init__(self, settings: GuardSettings) -> None:
        self._settings = settings
        self._presumed_changes: set[int] = set()
        self._earlier: deque[int] = deque(maxlen=settings.repeat_window - 1)  # the call being judged fills the window
        self._suppressed: set[str] = set()  # ids, in this turn
        self._calls_under_watch = 0  # within this many calls, another wholly suppressed turn ends the run
        self._stuck = False

    async def before_tool_call(self, run: Run, call: ToolCall) -> ToolResult | None:
        if call.name == JOB_TOOL:
            return None
        key = fingerprint(call)
        times = self._earlier.count(key) + 1
        self._earlier.append(key)
        if times < self._settings.repeat_limit:
            self._calls_under_watch = max(0, self._calls_under_watch - 1)
            return None
        self._suppressed.add(call.id)
        reply = last_reply(run.context.messages)
        if not (reply and all(each.id in self._suppressed for each in reply.calls)):
            return ToolResult.of(prompt("guards/repeat"), "blocked")
        self._stuck = self._calls_under_watch > 0
        self._calls_under_watch = self._settings.repeat_window
        return ToolResult.of(prompt("guards/repeat" if self._stuck else "guards/rethink"), "blocked")

    async def after_tool_call(self, run: Run, message: ToolMessage) -> None:
        if made_a_change(message, self._presumed_changes):
            self._forget()
            self._earlier.append(fingerprint(message))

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

    def _forget(self) -> None:
        self._earlier.clear()
        self._calls_under_watch = 0


class Adviser(Hooks):
    """The base of guards that judge a finished batch and then advise the model."""

    def __init__(self, settings: GuardSettings) -> None:
        self._settings = settings
        self._advice: list[Note] = []

    def advise(self, tag: str, text: str, summary: str) -> None:
        self._advice.append(Note(tag, text, summary=summary))

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        advice, self._advice = self._advice, []
        return () if run.finishing else advice  # advice is not worth a request of its own


class Failures(Adviser):
    def __init__(self, settings: GuardSettings) -> None:
        super().__init__(settings)
        self._presumed_changes: set[int] = set()
        # Failures since the last successful change, and since the call or the tool last worked.
        self._failures: Counter[int | str] = Counter()  # by fingerprint and by tool
        self._toward_halt: Counter[str] = Counter()  # by tool, less new commands that merely exited non-zero
        self._warned: set[int | str] = set()
        self._blocked: set[str] = set()
        self._rejections = 0
        self._halt: Stop | None = None

    async def before_tool_call(self, run: Run, call: ToolCall) -> ToolResult | None:
        if call.name in self._blocked:
            return ToolResult.of(f"[failures] {self._blocked_text(call.name)}", "blocked")
        return None

    async def prepare_next_turn(self, run: Run, turn: Turn) -> None:
        failed = [message for message in turn.results if self._record(message)]
        for tool in dict.fromkeys(message.name for message in failed):
            calls = (fingerprint(message) for message in failed if message.name == tool)
            self._judge(tool, max(calls, key=lambda call: self._failures[call]))
        before = self._rejections
        self._rejections += sum(message.result.status == "rejected" for message in turn.results)
        if before < self._settings.warn_rejections <= self._rejections:
            summary = f"You rejected {self._rejections} calls, so the model is told to ask what you want."
            self.advise("rejections", prompt("guards/rejections", times=self._rejections), summary)

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        return self._halt

    def _record(self, message: ToolMessage) -> bool:
        """Returns whether the call failed."""
        call, tool = fingerprint(message), message.name
        if made_a_change(message, self._presumed_changes):
            self._failures = Counter()
            self._toward_halt = Counter()
            self._warned = set()
        elif not message.result.is_error:
            self._failures[call] = self._failures[tool] = self._toward_halt[tool] = 0
            self._warned -= {call, tool}
        elif has_failed(message) or (message.result.status == "blocked" and tool in self._blocked):
            self._toward_halt[tool] += message.result.exit_code is None or self._failures[call] > 0
            self._failures.update([call, tool])
            return True
        return False

    def _judge(self, tool: str, worst_call: int) -> None:
        settings = self._settings
        times = self._failures[worst_call]
        in_a_row = self._failures[tool]
        if self._toward_halt[tool] >= settings.halt_same_tool:
            reason = f"Stopped: `{tool}` failed {in_a_row} times in a row. Tell the model what to try instead."
            self._halt = Stop(ToolLoopLimit(reason))
        elif tool in self._blocked:
            return
        elif times >= settings.block_same_call:
            self._blocked.add(tool)
            summary = f"`{tool}` is blocked for the rest of this run: the same call failed {times} times."
            self.advise("failures", self._blocked_text(tool), summary)
        elif times >= settings.warn_same_call and worst_call not in self._warned:
            self._warned.add(worst_call)
            text = prompt("guards/same_call_failed", tool=tool, times=times)
            self.advise("failures", text, f"The same `{tool}` call failed {times} times.")
        elif in_a_row >= settings.warn_same_tool and tool not in self._warned:
            self._warned.add(tool)
            text = prompt("guards/same_tool_failed", tool=tool, times=in_a_row)
            self.advise("failures", text, f"`{tool}` failed {in_a_row} times in a row.")

    def _blocked_text(self, tool: str) -> str:
        return prompt("guards/tool_blocked", tool=tool, times=self._settings.block_same_call)


class Recovery(Adviser):
    """After a streak of failures, has the model look for their common cause, or has the safe state abort."""

    def __init__(self, settings: GuardSettings, safe_state: SafeState | None) -> None:
        super().__init__(settings)
        self._safe_state = safe_state
        self._notes_left = settings.recovery_notes
        self._end_streak()

    def _end_streak(self) -> None:
        self._streak: list[str] = []
        self._score = self._steps_when_told = 0

    async def prepare_next_turn(self, run: Run, turn: Turn) -> None:
        for message in turn.results:
            if has_failed(message):
                self._streak.append(_describe(message))
                self._score += self._settings.timeout_score if message.result.status == "timeout" else 1
            elif not message.result.is_error:
                self._end_streak()
        if run.finishing:
            return
        listing = "\n".join(self._streak[-MAX_LISTED:])
        steps = self._score // self._settings.recovery_score
        is_dire = self._score >= self._settings.safe_state_score
        if is_dire and self._safe_state and (note := await self._safe_state.abort(run, listing)):
            self._end_streak()
            self._advice.append(note)
        elif self._notes_left and steps > self._steps_when_told:
            self._notes_left -= 1
            self._steps_when_told = steps
            summary = f"{len(self._streak)} calls failed in a row, so the model is asked for their common cause."
            self.advise("recovery", prompt("guards/recovery", failures=listing), summary)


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


class TurnLimit(Hooks):
    """Ends the run at the turn limit. Its last request asks for the best answer so far."""

    def __init__(self, max_turns: int) -> None:
        self._max_turns = max_turns

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        if run.turns < self._max_turns or not turn.continues:
            return None
        reason = f"Stopped at the limit of {self._max_turns} turns. Say “continue” to go on, or raise `max_turns`."
        return Stop(ToolLoopLimit(reason), Note("turn-limit", prompt("guards/turn_limit")))


class ProgressGuard(Adviser):
    """Warns a model that is getting nowhere or running out of turns."""

    def __init__(self, settings: GuardSettings, max_turns: int) -> None:
        super().__init__(settings)
        self._max_turns = max_turns
        shares = (settings.first_budget_share, settings.second_budget_share)
        self._budget_turns = {math.ceil(round(share * max_turns, 6)) for share in shares}
        self._verification = Verification()
        self._milestones: set[tuple[str, str]] = set()
        self._idle_turns = 0
        self._turns_when_told = 0
        self._stalls_left = settings.stall_notes

    async def after_tool_call(self, run: Run, message: ToolMessage) -> None:
        reached = {("check", check.name) for check in self._verification.record(message)}
        reached |= {("file", change.path) for change in message.result.changes if change.old != change.new}
        reached |= {("file", each.path) for each in message.result.changed_paths if not each.is_ignored}
        if message.name == "todo_write" and not message.result.is_error:
            todos = message.arguments["todos"]
            reached |= {("todo", todo["content"]) for todo in todos if todo["status"] == "completed"}
        if not reached <= self._milestones:
            self._milestones |= reached
            self._idle_turns = -1  # this turn is still to be counted

    async def prepare_next_turn(self, run: Run, turn: Turn) -> None:
        self._idle_turns += 1
        if run.turns == 1:  # the user has just sent a prompt, which starts both counts again
            self._idle_turns = min(self._idle_turns, 1)
            self._turns_when_told = 0
        if run.finishing:
            return
        if self._stalls_left and self._idle_turns >= self._settings.stall_turns:
            summary = f"No progress in {self._idle_turns} turns, so the model is asked what is in the way."
            self.advise("progress", prompt("guards/stall", turns=self._idle_turns), summary)
            self._stalls_left -= 1
            self._idle_turns = 0
        if any(self._turns_when_told < turns <= run.turns for turns in self._budget_turns):
            self._turns_when_told = run.turns
            text = prompt("guards/budget", used=run.turns, left=self._max_turns - run.turns)
            self.advise("budget", text, f"{run.turns} of {self._max_turns} turns are used.")
