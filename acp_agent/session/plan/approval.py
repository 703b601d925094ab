"""Puts a plan to the user: approve, edit or cancel."""

from __future__ import annotations

from typing import TYPE_CHECKING

from acp_agent.loop.messages import ToolResult
from acp_agent.loop.proposals import Proposal
from acp_agent.permissions.approver import ApprovalRequest
from acp_agent.session.frontend import PlanAnswer
from acp_agent.session.plan.phases import showing
from acp_agent.tools.ask_user import NotAsked, Question

if TYPE_CHECKING:
    from acp_agent.session.runtime import Runtime

WHAT_TO_CHANGE = "What should change in the plan?"

_TITLES: dict[PlanAnswer, str] = {
    "approve": "Plan approved",
    "edit": "Plan to be changed",
    "cancel": "Plan cancelled",
    "defer": "Plan kept for later",
}


async def ask_about_plan(runtime: Runtime) -> tuple[PlanAnswer, str]:
    """The answer and, for an edit, the user's words; without those, the next message will bring them.

    This goes to the front end past the permission policy, so no mode, rule or grant answers for the user.
    """
    while True:
        with showing(runtime.thread, Proposal("Carry out this plan?")) as card:
            answer = await runtime.frontend.approve_plan(ApprovalRequest(card.call, card.proposal))
            card.proposal, card.result = Proposal(_TITLES[answer]), ToolResult(())
        if answer != "edit" or runtime.frontend.asker is None:
            return answer, ""
        try:
            wish = "\n".join(await runtime.frontend.asker(Question(WHAT_TO_CHANGE)))
        except NotAsked:
            return answer, ""
        if wish:  # a form that was closed brings the question back
            runtime.thread.say(f"Planning again, as you asked: {wish}")  # the form itself leaves no trace
            return answer, wish
