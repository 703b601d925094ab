"""Asks a second model whether the request is complete."""

from acp_agent.gates.judge import ask_verdict
from acp_agent.gates.settings import GateSettings
from acp_agent.gates.transcript import request_of, transcript
from acp_agent.loop.messages import Note, ToolMessage
from acp_agent.loop.model import Complete
from acp_agent.loop.state import Run
from acp_agent.prompts import prompt


class Critic:
    name = "critic"

    def __init__(self, settings: GateSettings, judge: Complete) -> None:
        self._settings = settings
        self._judge = judge
        self._rounds_left = settings.critic_rounds

    async def object_to_stop(self, run: Run) -> Note | None:
        if not self._rounds_left or not any(isinstance(message, ToolMessage) for message in run.added):
            return None
        self._rounds_left -= 1
        text = prompt(
            "gates/critic_request",
            request=await request_of(run),
            transcript=await transcript(run, self._settings.transcript_characters),
        )
        system, seconds = prompt("gates/critic_system"), self._settings.judge_seconds
        verdict = await ask_verdict(self._judge, system, text, seconds, yes="COMPLETE", no="INCOMPLETE")
        if verdict.passed:
            return None
        summary = f"The critic finds the request incomplete. {verdict.reason}".strip()
        return Note("critic", prompt("gates/critic", details=verdict.details), summary=summary)
