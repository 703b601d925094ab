"""Asks about a plan through `session/request_permission`, which every editor has."""

import logging
from collections.abc import Callable

import anyio

from acp_agent.acp import cards
from acp_agent.acp.params import table
from acp_agent.acp.peer import Peer, RpcError
from acp_agent.acp.profiles import Profile
from acp_agent.permissions.approver import ApprovalRequest
from acp_agent.session.frontend import PlanAnswer

log = logging.getLogger(__name__)


async def ask_plan_approval(
    peer: Peer, session_id: str, profile: Profile, request: ApprovalRequest, cancel_turn: Callable[[], None]
) -> PlanAnswer:
    """Only a clear answer is one: anything else keeps the plan for later."""
    options: dict[PlanAnswer, tuple[str, str]] = {
        "approve": ("Approve", "allow_once"),
        "edit": ("Edit", "reject_once"),
        "cancel": ("Cancel", "reject_always" if profile.one_option_per_kind else "reject_once"),
    }
    listed = [{"optionId": answer, "name": name, "kind": kind} for answer, (name, kind) in options.items()]
    card = {"toolCallId": request.call.id, "status": "pending", **cards.proposed(request.proposal, {})}
    try:
        result = await peer.request(
            "session/request_permission", {"sessionId": session_id, "toolCall": card, "options": listed}
        )
    except RpcError as error:
        log.warning("The editor failed to ask about a plan: %s", error)
        return "defer"
    outcome = table({"result": result}, "result", "outcome")
    if outcome.get("outcome") == "cancelled":
        cancel_turn()
        await anyio.lowlevel.checkpoint()
    chosen = outcome.get("optionId") if outcome.get("outcome") == "selected" else None
    return next((answer for answer in options if answer == chosen), "defer")
