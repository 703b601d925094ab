"""Sends the model back to work until a judge finds that the user's goal is met."""

from collections.abc import Callable

from acp_agent.gates.judge import ask_verdict
from acp_agent.gates.settings import GateSettings
from acp_agent.gates.transcript import MAX_REQUEST, abridge, transcript
from acp_agent.loop.events import Notice
from acp_agent.loop.messages import Note
from acp_agent.loop.model import Complete
from acp_agent.loop.state import Run
from acp_agent.prompts import prompt


class Goal:
    name = "goal check"

    def __init__(
        self, settings: GateSettings, judge: Complete, goal: Callable[[], str | None], on_met: Callable[[], object]
    ) -> None:
        self._settings = settings
        self._judge = judge
        self._goal = goal
        self._on_met = on_met
        self._reentries = 0
        self._given_up = False

    async def object_to_stop(self, run: Run) -> Note | None:
        goal, settings = self._goal(), self._settings
        if not goal or self._given_up:
            return None
        work = await transcript(run, settings.transcript_characters)
        text = prompt("gates/goal_request", goal=abridge(goal, MAX_REQUEST), transcript=work)
        system = prompt("gates/goal_system")
        verdict = await ask_verdict(self._judge, system, text, settings.judge_seconds, yes="MET", no="UNMET")
        if goal != self._goal():  # cleared or replaced while the judge was at work
            return await self.object_to_stop(run)
        if verdict.passed:
            self._on_met()
            await run.emit(Notice(f"Goal met: {goal}"))
            return None
        if self._reentries == settings.goal_reentries:
            self._given_up = True
            report = f"The goal is still not met after {self._reentries} more tries: {goal}\n{verdict.details}"
            await run.emit(Notice(report.strip(), "warning"))
            return None
        self._reentries += 1
        summary = f"The goal is not met yet ({self._reentries} of {settings.goal_reentries}). {verdict.reason}"
        return Note("goal", prompt("gates/goal", goal=goal, details=verdict.details), summary=summary.strip())
