"""A terminal, or a program that reads our output, as a session's front end."""

from collections.abc import Callable

from acp_agent.cli.keyboard import Keyboard
from acp_agent.cli.output import JsonOutput, TextOutput
from acp_agent.loop.events import Compaction, Notice
from acp_agent.loop.outcomes import AwaitingApproval
from acp_agent.permissions.approver import Answer, ApprovalRequest
from acp_agent.session.events import SessionEvent
from acp_agent.session.frontend import Frontend, PlanAnswer
from acp_agent.session.session import Session
from acp_agent.session.state import Plan
from acp_agent.tools.coordination import Question
from acp_agent.workspace.files.reader import in_thread

_ANSWERS: dict[str, Answer] = {"y": "allow", "n": "reject", "a": "always", "r": "review_hunks"}
_PLAN_ANSWERS: dict[str, PlanAnswer] = {"y": "approve", "n": "cancel", "e": "edit"}


class TerminalFrontend(Frontend):
    def __init__(
        self, output: TextOutput | JsonOutput, keyboard: Keyboard | None, on_output_closed: Callable[[], None]
    ) -> None:
        self.pauses = False  # with no keyboard, a request pauses the run rather than being denied
        self.unanswered: list[str] = []  # the titles of requests that nobody could be asked about
        self.was_rejected = False
        self.asker = self._ask_question if keyboard else None
        self._output = output
        self._keyboard = keyboard
        self._on_output_closed = on_output_closed
        self._approved: AwaitingApproval | Plan | None = None
        self._early: list[SessionEvent] | None = []  # events from before `begin`

    def begin(self, session: Session, approved: AwaitingApproval | Plan | None, *, pauses: bool) -> None:
        self.pauses = pauses
        self.can_ask = pauses or self._keyboard is not None
        self._approved = approved
        self._output.begin(session)
        early, self._early = self._early or [], None
        for event in early:
            self.show(event)

    def show(self, event: SessionEvent) -> None:
        if self._early is not None:
            return self._early.append(event)
        if isinstance(event, Compaction) and event.detail:
            event = Notice(event.detail, "warning" if event.status == "failed" else "info")
        try:
            return self._output.show(event)
        except OSError:
            return self._on_output_closed()

    async def approver(self, request: ApprovalRequest, /) -> Answer:
        if isinstance(self._approved, AwaitingApproval) and self._approved.call.id == request.call.id:
            shown, self._approved = self._approved.proposal, None
            if shown in (request.proposal, request.as_stored):
                return "allow"
            self.show(Notice("What you approved has changed since it was shown, so it needs approval anew.", "warning"))
        self._output.request(request)
        if self._keyboard:
            return await self._ask_approval(self._keyboard, request)
        if request.as_stored:  # a call, and not a question of the agent's own
            self.unanswered.append(request.proposal.title)
        if self.pauses:
            return "defer"
        self.show(Notice("Denied: it needs approval, and there is no terminal to ask on.", "warning"))
        return "unattended"

    async def approve_plan(self, request: ApprovalRequest) -> PlanAnswer:
        if isinstance(self._approved, Plan):
            self._approved = None
            return "approve"
        if self._keyboard is None:
            return "defer"
        question, options = request.proposal.title, {"y": "Yes", "n": "No", "e": "Edit it"}
        return _PLAN_ANSWERS[await in_thread(self._keyboard.choose, question, options)]

    async def _ask_approval(self, keyboard: Keyboard, request: ApprovalRequest) -> Answer:
        if isinstance(self._output, JsonOutput):  # the person at the keyboard is not the one who reads stdout
            TextOutput(self._output.cwd).request(request)
        options = {"y": "Yes", "n": "No"}
        if request.always:
            options["a"] = request.always
        if request.offer_hunks:
            options["r"] = "Review each hunk"
        answer = _ANSWERS[await in_thread(keyboard.choose, "Allow?", options)]
        self.was_rejected |= answer == "reject"
        return answer

    async def _ask_question(self, question: Question, /) -> list[str]:
        assert self._keyboard
        self._keyboard.screen.line(question.text, "bold")
        numbered = self._keyboard.show_numbered([(option, "") for option in question.options])
        numbers = "Numbers" if question.multiple else "A number"
        hint = f"{numbers}, or your own words >" if numbered else ">"
        typed = await in_thread(self._keyboard.line, hint) or ""
        picked = typed.replace(",", " ").split() if question.multiple else [typed]
        if all(number in numbered for number in picked):
            return [numbered[number] for number in picked]
        return [typed] if typed else []
