"""The guards of one run, in the order in which they are asked, and those that count its turns."""

import math

from acp_agent.guards.calls import Repeats
from acp_agent.guards.failures import Adviser, EmptyReplies, Failures, Recovery
from acp_agent.guards.repair.policy import CallRepair
from acp_agent.guards.safe_state import SafeState, StateRestorer
from acp_agent.guards.settings import GuardSettings
from acp_agent.loop.hooks import Hooks, Run, Stop, Turn
from acp_agent.loop.messages import Note, ToolMessage
from acp_agent.loop.outcomes import ToolLoopLimit
from acp_agent.prompts import prompt
from acp_agent.verification import Verification
from acp_agent.workspace.roots import Roots


def guards(
    settings: GuardSettings,
    *,
    roots: Roots,
    max_turns: int,
    checkpoints: StateRestorer | None = None,
) -> list[Hooks]:
    """Repair comes first, so that the others count a call by its final name and arguments."""
    safe_state = SafeState(settings, checkpoints) if settings.safe_state != "off" else None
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
        super().__init__()
        self._settings = settings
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
            self._idle_turns, self._turns_when_told = min(self._idle_turns, 1), 0
        if run.finishing:
            return
        if self._stalls_left and self._idle_turns >= self._settings.stall_turns:
            summary = f"No progress in {self._idle_turns} turns, so the model is asked what is in the way."
            self.advise(Note("progress", prompt("guards/stall", turns=self._idle_turns), summary=summary))
            self._stalls_left, self._idle_turns = self._stalls_left - 1, 0
        if any(self._turns_when_told < turns <= run.turns for turns in self._budget_turns):
            self._turns_when_told = run.turns
            text = prompt("guards/budget", used=run.turns, left=self._max_turns - run.turns)
            self.advise(Note("budget", text, summary=f"{run.turns} of {self._max_turns} turns are used."))
