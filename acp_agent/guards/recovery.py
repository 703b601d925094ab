"""After a streak of failures, has the model look for their common cause."""

import json

from acp_agent.guards.advice import Adviser
from acp_agent.guards.failures import has_failed
from acp_agent.guards.safe_state import SafeState
from acp_agent.guards.settings import GuardSettings
from acp_agent.loop.messages import Note, ToolMessage
from acp_agent.loop.state import Run, Turn
from acp_agent.prompts import prompt

MAX_LISTED = 8
MAX_LINE = 200


class Recovery(Adviser):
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
