"""An embedding program as a session's front end."""

import logging
from collections.abc import Callable

from acp_agent.loop.events import LoopEvent
from acp_agent.loop.outcomes import AwaitingApproval
from acp_agent.permissions.approver import Answer, ApprovalRequest, Approver
from acp_agent.session.events import SessionEvent
from acp_agent.session.final_text import FinalText
from acp_agent.session.frontend import PlanAnswer
from acp_agent.workspace.process.local_shell import LocalShell
from acp_agent.workspace.process.shell import Shell

log = logging.getLogger(__name__)


class ProgramFrontend:
    files = None
    asker = None
    elicitor = None

    def __init__(self, approver: Approver | None, on_event: Callable[[LoopEvent], object] | None) -> None:
        self.answer = FinalText()
        self.approved: tuple[AwaitingApproval, Answer] | None = None
        self.can_ask = approver is not None
        self._approver = approver
        self._on_event = on_event

    async def approver(self, request: ApprovalRequest, /) -> Answer:
        if self.approved and self.approved[0].call.id == request.call.id:
            (paused, answer), self.approved = self.approved, None
            # A yes holds only for what was shown: the file may have changed during the pause.
            if request.proposal == paused.proposal:
                return answer
            if self._approver is None:
                return "defer"
        return await self._approver(request) if self._approver else "unattended"

    async def approve_plan(self, request: ApprovalRequest) -> PlanAnswer:
        answer = await self._approver(request) if self._approver else "defer"
        return "approve" if answer in ("allow", "always") else "defer" if answer == "defer" else "cancel"

    def shell(self, local: LocalShell) -> Shell:
        return local

    def show(self, event: SessionEvent) -> None:
        self.answer.on_event(event)
        if self._on_event and isinstance(event, LoopEvent):
            try:
                self._on_event(event)
            except Exception:  # raised into the loop, it could leave a call without its result
                log.exception("on_event raised")

    async def drain(self) -> None:
        """Events are handed over as they come, so none pile up."""
