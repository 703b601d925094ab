"""Asks the user through `session/request_permission`. The request stands alone, and only a clear yes is a yes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import anyio

from acp_agent.acp import cards
from acp_agent.acp.params import table
from acp_agent.acp.peer import Peer, RpcError
from acp_agent.acp.profiles import Profile
from acp_agent.loop.messages import Json
from acp_agent.loop.proposals import Proposal
from acp_agent.permissions.approver import Answer, ApprovalRequest
from acp_agent.session.markdown import fenced, fenced_diff
from acp_agent.workspace.diffs import line_counts
from acp_agent.workspace.roots import Roots

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class EditorApprover:
    peer: Peer
    session_id: str
    profile: Profile
    roots: Roots
    say: Callable[[str], None]
    cancel_turn: Callable[[], None]

    async def __call__(self, request: ApprovalRequest, /) -> Answer:
        card, options = _card(request), self._options(request)
        if not self.profile.shows_diffs:
            card["title"] += await anyio.to_thread.run_sync(_counts, request.proposal, abandon_on_cancel=True)
            if text := await anyio.to_thread.run_sync(self._for_the_chat, request.proposal, abandon_on_cancel=True):
                self.say(text)
        listed = [{"optionId": answer, "name": name, "kind": kind} for answer, (name, kind) in options.items()]
        try:
            result = await self.peer.request(
                "session/request_permission", {"sessionId": self.session_id, "toolCall": card, "options": listed}
            )
        except RpcError as error:
            log.warning("The editor failed a permission request: %s", error)
            return "reject"
        outcome = table({"result": result}, "result", "outcome")
        if outcome.get("outcome") == "cancelled":  # this may arrive ahead of `session/cancel`
            self.cancel_turn()
            await anyio.lowlevel.checkpoint()
        chosen = outcome.get("optionId") if outcome.get("outcome") == "selected" else None
        return next((answer for answer in options if answer == chosen), "reject")

    def _options(self, request: ApprovalRequest) -> dict[Answer, tuple[str, str]]:
        options: dict[Answer, tuple[str, str]] = {"allow": ("Allow", "allow_once")}
        if request.offer_hunks and not self.profile.one_option_per_kind:
            options["review_hunks"] = ("Review each hunk", "allow_once")
        if request.always:
            options["always"] = (request.always, "allow_always")
        options["reject"] = ("Reject", "reject_once")
        return options

    def _for_the_chat(self, proposal: Proposal) -> str:
        """What an editor that shows only the title would hide."""
        if proposal.changes:
            return fenced_diff(proposal.changes, self.roots)
        return fenced(proposal.command, "sh") if proposal.command else proposal.detail


def _card(request: ApprovalRequest) -> Json:
    proposal = request.proposal
    card = {"toolCallId": request.call.id, "status": "pending", **cards.proposed(proposal, request.call.arguments)}
    if proposal.command:
        card["content"].insert(0, cards.text_content(fenced(proposal.command, "sh")))
    if request.why:
        card["title"] += f" ({request.why})"
    return card


def _counts(proposal: Proposal) -> str:
    counts = [line_counts(change.old, change.new) for change in proposal.changes]
    return f" (+{sum(added for added, _ in counts)} -{sum(removed for _, removed in counts)})" if counts else ""
