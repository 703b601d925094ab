"""What an earlier `run` left for a later one to decide: a call at which it paused, or a plan."""

from argparse import Namespace
from typing import TypeAlias

from acp_agent.loop.events import MessageEnd, ToolEnd
from acp_agent.loop.messages import ToolMessage, ToolResult, unanswered_calls
from acp_agent.loop.outcomes import AwaitingApproval
from acp_agent.prompts import prompt
from acp_agent.session.plan.state import Plan, keep, kept_plan
from acp_agent.session.runtime import Runtime
from acp_agent.session.session import BadInput

Pending: TypeAlias = AwaitingApproval | Plan | None


def find_pending(runtime: Runtime) -> Pending:
    plan = kept_plan(runtime.thread)
    return runtime.session.host.store.awaiting(runtime.session.id) or (plan if plan and plan.stage == "held" else None)


def check_decision(arguments: Namespace, text: str, pending: Pending) -> None:
    if not pending and (arguments.approve or arguments.deny):
        raise BadInput("Nothing awaits approval in this session.")
    if arguments.approve and text:
        raise BadInput("--approve takes no prompt. Send it in the next run.")
    if not pending and not text:
        raise BadInput("There is no prompt. Say what to do next.")


def deny(runtime: Runtime, pending: AwaitingApproval | Plan, text: str) -> str | None:
    """Returns the prompt to go on with, or None if that was all."""
    if isinstance(pending, Plan):
        keep(runtime.thread, pending, "editing")
        return text or "/plan --cancel"
    _reject(runtime, pending)
    return text if text or runtime.session.settings.permissions.continue_after_rejection else None


def _reject(runtime: Runtime, paused: AwaitingApproval) -> None:
    """Answer the call here. Were it proposed again, a policy that has changed since might let it run."""
    thread = runtime.thread
    with runtime.session.host.store.turn(runtime.session.id) as stale:
        if stale:
            raise BadInput("Another process has just changed this session. Try again.")
        for call in unanswered_calls(thread.context.messages):
            is_paused = call.id == paused.call.id
            reason = prompt("permissions/rejected" if is_paused else "permissions/after_rejection")
            result, proposal = ToolResult.of(reason, "rejected"), paused.proposal if is_paused else None
            answer = ToolMessage(call.id, call.name, result, arguments=call.arguments, proposal=proposal)
            thread.record(ToolEnd(answer))
            thread.context.messages.append(answer)
            thread.record(MessageEnd(answer))
