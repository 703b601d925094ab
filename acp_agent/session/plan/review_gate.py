"""The review as the first gate of the implementing run. Unlike other gates, it lets nothing pass if it fails."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

from acp_agent.gates.finalization import may_follow_up
from acp_agent.gates.verdicts import JudgeVerdict
from acp_agent.loop.hooks import Hooks
from acp_agent.loop.messages import Message, Note, ToolMessage, UserMessage
from acp_agent.loop.state import Run
from acp_agent.prompts import prompt
from acp_agent.session.events import UNSPOKEN
from acp_agent.session.plan.phases import Changes
from acp_agent.session.state import Plan


def next_step(verdict: JudgeVerdict, cycles: int, max_cycles: int) -> Literal["done", "fix", "give_up"]:
    if verdict.passed:
        return "done"
    return "fix" if cycles < max_cycles else "give_up"


class ReviewGate(Hooks):
    def __init__(
        self,
        plan: Plan,
        review: Callable[[Changes], Awaitable[JudgeVerdict]],
        changes: Callable[[], Awaitable[Changes]],
        *,
        max_cycles: int,
        max_turns: int,
    ) -> None:
        self.verdict: JudgeVerdict | None = None  # the latest
        self.is_final = False  # whether it is the last word on the work as it stands
        self._plan = plan
        self._review = review
        self._changes = changes
        self._max_cycles = max_cycles
        self._max_turns = max_turns
        self._reviewed: Changes = None
        self._seen = 0

    async def get_followup_messages(self, run: Run) -> Sequence[Message]:
        changes = await self._changes()
        self._catch_up(run, changes)
        if self.is_final or not may_follow_up(run, self._max_turns):
            return ()
        self.verdict = await self._review(changes)
        if next_step(self.verdict, self._plan.cycles, self._max_cycles) != "fix":
            self.is_final, self._reviewed = True, await self._changes()  # with what the reviewer's commands left
            return ()
        self._plan.cycles += 1
        summary = f"The review found more to do (cycle {self._plan.cycles} of {self._max_cycles})."
        return [Note("plan-review", prompt("plan/fix", remaining=self.verdict.details), summary=summary)]

    def _catch_up(self, run: Run, changes: Changes) -> None:
        """A later gate or the user may send the model back to work, and a verdict does not cover what came after it."""
        news, self._seen = run.added[self._seen :], len(run.added)
        said = [each.text for each in news if isinstance(each, UserMessage) and each.as_sent != UNSPOKEN]
        self._plan.wishes += said
        has_failed = any(isinstance(each, ToolMessage) and each.result.exit_code for each in news)
        if said or has_failed or changes is None or changes != self._reviewed:
            self.is_final = False
