"""Asks about a plan through `session/request_permission`, which every editor has."""

from acp_agent.acp import cards
from acp_agent.acp.approver import EditorApprover
from acp_agent.permissions.approver import ApprovalRequest
from acp_agent.session.frontend import PlanAnswer


async def ask_plan_approval(approver: EditorApprover, request: ApprovalRequest, *, has_forms: bool) -> PlanAnswer:
    """Only a clear answer is one: anything else keeps the plan for later."""
    edit_kind = "reject_always" if approver.profile.one_option_per_kind else "reject_once"
    options: dict[PlanAnswer, tuple[str, str]] = {
        "approve": ("Approve", "allow_once"),
        "cancel": ("Cancel", "reject_once"),  # the key for rejecting takes the first option of this kind
        "edit": ("Edit" if has_forms else "Edit, in my next message", edit_kind),
    }
    card = {"toolCallId": request.call.id, "status": "pending", **cards.proposed(request.proposal, {})}
    return await approver.ask(card, options) or "defer"
