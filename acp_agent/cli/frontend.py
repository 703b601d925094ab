"""A terminal, or a program that reads our output, as a session's front end."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from acp_agent.cli.keyboard import Keyboard
from acp_agent.cli.output import JsonOutput, TextOutput
from acp_agent.cli.screen import Screen
from acp_agent.loop.events import Compaction, Notice
from acp_agent.loop.outcomes import AwaitingApproval
from acp_agent.permissions.approver import Answer, ApprovalRequest
from acp_agent.session.events import SessionEvent
from acp_agent.session.frontend import PlanAnswer
from acp_agent.session.session import Session
from acp_agent.session.state import Plan
from acp_agent.tools.ask_user import Asker, Question
from acp_agent.workspace.process.shell import LocalShell, Shell

_ANSWERS: dict[str, Answer] = {"y": "allow", "n": "reject", "a": "always", "r": "review_hunks"}
_PLAN_ANSWERS: dict[str, PlanAnswer] = {"y": "approve", "n": "cancel", "e": "edit"}


@dataclass(eq=False)
class TerminalFrontend:
    files = None
    elicitor = None

    output: TextOutput | JsonOutput
    cwd: Path
    keyboard: Keyboard | None
    on_output_closed: Callable[[], None]
    pauses: bool = False  # with no keyboard, a request pauses the run rather than being denied
    approved: AwaitingApproval | Plan | None = None
    unanswered: list[str] = field(default_factory=list)  # the titles of requests that nobody could be asked about
    was_rejected: bool = False
    _early: list[SessionEvent] | None = field(default_factory=list)  # events from before `begin`

    def begin(self, session: Session) -> None:
        self.output.begin(session)
        early, self._early = self._early or [], None
        for event in early:
            self.show(event)

    def shell(self, local: LocalShell) -> Shell:
        return local

    def show(self, event: SessionEvent) -> None:
        if self._early is not None:
            return self._early.append(event)
        if isinstance(event, Compaction) and event.detail:
            event = Notice(event.detail, "warning" if event.status == "failed" else "info")
        try:
            return self.output.show(event)
        except OSError:
            return self.on_output_closed()

    async def drain(self) -> None:
        """Printing blocks, so nothing piles up."""

    async def approver(self, request: ApprovalRequest, /) -> Answer:
        if isinstance(self.approved, AwaitingApproval) and self.approved.call.id == request.call.id:
            shown, self.approved = self.approved.proposal, None
            if shown in (request.proposal, request.as_stored):
                return "allow"
            self.show(Notice("What you approved has changed since it was shown, so it needs approval anew.", "warning"))
        self.output.request(request)
        if self.keyboard:
            return await self._ask_approval(self.keyboard, request)
        if request.as_stored:  # a call, and not a question of the agent's own
            self.unanswered.append(request.proposal.title)
        if self.pauses:
            return "defer"
        self.show(Notice("Denied: it needs approval, and there is no terminal to ask on.", "warning"))
        return "unattended"

    async def approve_plan(self, request: ApprovalRequest) -> PlanAnswer:
        if isinstance(self.approved, Plan):
            self.approved = None
            return "approve"
        if self.keyboard is None:
            return "defer"
        options = {"y": "Yes", "n": "No", "e": "Edit it"}
        return _PLAN_ANSWERS[await self.keyboard.choose(Screen(sys.stderr), request.proposal.title, options)]

    @property
    def can_ask(self) -> bool:
        return self.keyboard is not None or self.pauses

    @property
    def asker(self) -> Asker | None:
        return self._ask_question if self.keyboard else None

    async def _ask_approval(self, keyboard: Keyboard, request: ApprovalRequest) -> Answer:
        if isinstance(self.output, JsonOutput):  # the person at the keyboard is not the one who reads stdout
            TextOutput(self.cwd).request(request)
        options = {"y": "Yes", "n": "No"}
        if request.always:
            options["a"] = request.always
        if request.offer_hunks:
            options["r"] = "Review each hunk"
        answer = _ANSWERS[await keyboard.choose(Screen(sys.stderr), "Allow?", options)]
        self.was_rejected |= answer == "reject"
        return answer

    async def _ask_question(self, question: Question, /) -> list[str]:
        assert self.keyboard
        screen = Screen(sys.stderr)
        numbered = {str(number): option for number, option in enumerate(question.options, 1)}
        screen.line(question.text, "bold")
        for number, option in numbered.items():
            screen.line(f"  {number:>2}  {option}")
        hint = f"{'Numbers' if question.multiple else 'A number'}, or your own words >" if numbered else ">"
        typed = await self.keyboard.ask(screen, hint) or ""
        picked = typed.replace(",", " ").split() if question.multiple else [typed]
        if all(number in numbered for number in picked):
            return [numbered[number] for number in picked]
        return [typed] if typed else []
