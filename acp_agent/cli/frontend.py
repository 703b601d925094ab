"""A terminal, or a program that reads our output, as a session's front end."""

import sys
from collections.abc import Callable
from pathlib import Path

from acp_agent.cli.json_lines import JsonLines
from acp_agent.cli.keyboard import Keyboard
from acp_agent.cli.narrator import Narrator
from acp_agent.cli.screen import Screen
from acp_agent.loop.events import Notice
from acp_agent.loop.outcomes import AwaitingApproval
from acp_agent.permissions.approver import Answer, ApprovalRequest
from acp_agent.session.events import SessionEvent
from acp_agent.workspace.local_shell import LocalShell
from acp_agent.workspace.shell import Shell

_ANSWERS: dict[str, Answer] = {"y": "allow", "n": "reject", "a": "always", "r": "review_hunks"}


class TerminalFrontend:
    """With no keyboard, a request for approval pauses the run if `pauses`, and is otherwise denied."""

    files = None

    def __init__(
        self,
        teller: Narrator | JsonLines,
        cwd: Path,
        keyboard: Keyboard | None,
        *,
        pauses: bool,
        approved: AwaitingApproval | None,
        on_output_closed: Callable[[], None],
    ) -> None:
        self.denied: list[str] = []
        self._teller = teller
        self._cwd = cwd
        self._keyboard = keyboard
        self._pauses = pauses
        self._approved = approved
        self._on_output_closed = on_output_closed

    def shell(self, local: LocalShell) -> Shell:
        return local

    def show(self, event: SessionEvent) -> None:
        try:
            self._teller.show(event)
        except OSError:
            self._on_output_closed()

    async def drain(self) -> None:
        """Printing blocks, so nothing piles up."""

    async def approver(self, request: ApprovalRequest, /) -> Answer:
        if self._approved and self._approved.call.id == request.call.id:
            shown, self._approved = self._approved.proposal, None
            if request.proposal == shown:
                return "allow"
            self.show(Notice("What you approved has changed since it was shown, so it needs approval anew.", "warning"))
        self._teller.request(request)
        if self._keyboard:
            if isinstance(self._teller, JsonLines):
                Narrator(self._cwd).request(request)
            return await _ask(self._keyboard, request)
        if self._pauses:
            return "defer"
        self.denied.append(request.proposal.title)
        self.show(Notice("Denied: it needs approval, and there is no terminal to ask on.", "warning"))
        return "reject"


async def _ask(keyboard: Keyboard, request: ApprovalRequest) -> Answer:
    options = {"y": "Yes", "n": "No"}
    if request.always:
        options["a"] = request.always
    if request.offer_hunks:
        options["r"] = "Review each hunk"
    return _ANSWERS[await keyboard.choose(Screen(sys.stderr), "Allow?", options)]
