"""The phases that run as forks: what each is given, and the card that shows it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

import anyio

from acp_agent.gates.transcript import abridge
from acp_agent.gates.verdicts import JudgeVerdict, parse_verdict
from acp_agent.loop.events import ToolEnd, ToolProposed, ToolStart
from acp_agent.loop.messages import ToolCall, ToolMessage, ToolResult, UserMessage, without_thinking
from acp_agent.loop.outcomes import Failed, Outcome, Success, ToolLoopLimit
from acp_agent.loop.proposals import FileChange, Proposal
from acp_agent.prompts import prompt
from acp_agent.session.conversation import Conversation
from acp_agent.session.inbox import Prompt
from acp_agent.session.markdown import fenced_diff
from acp_agent.session.plan.state import Plan
from acp_agent.session.subagents import SubagentReport, SubagentTask
from acp_agent.workspace.checkpoints.errors import CheckpointError

if TYPE_CHECKING:
    from acp_agent.session.runtime import Runtime

MAX_REVIEWED_DIFF = 30_000  # characters; the reviewer can read the rest
MAX_UNCLEAR_ANSWER = 4000

Changes: TypeAlias = list[FileChange] | None  # None where they cannot be told


class Halted(Exception):
    """A phase ended in a way that ends the workflow."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


@dataclass(slots=True)
class PhaseCard:
    proposal: Proposal
    call: ToolCall = field(default_factory=lambda: ToolCall("plan", {}))
    result: ToolResult = field(default_factory=lambda: ToolResult.of("Stopped before its end.", "interrupted"))


@contextmanager
def showing(thread: Conversation, proposal: Proposal) -> Iterator[PhaseCard]:
    """A tool card that belongs to no reply. Only its end is stored, so a crash leaves none that spins forever."""
    card = PhaseCard(proposal)
    thread.show(ToolProposed(card.call, proposal))
    try:
        yield card
    finally:
        thread.record(ToolEnd(ToolMessage(card.call.id, card.call.name, card.result, proposal=card.proposal)))


async def explore(runtime: Runtime, plan: Plan) -> str:
    task = await _with_attachments(runtime, plan, prompt("plan/explore", request=plan.request))
    history = (*runtime.thread.context.messages, *runtime.thread.notes)  # those may tell of an /undo or of findings
    brief = SubagentTask("Explore", prompt("plan/explorer"), task, history=history)
    return _answer(await _fork(runtime, brief, SubagentReport.as_result), "The explorer")


async def write_plan(runtime: Runtime, plan: Plan) -> str:
    text = prompt("plan/write", request=plan.request, findings=plan.findings)
    if plan.text:
        text += "\n\n" + prompt("plan/revise", plan=plan.text, wishes="\n\n".join(plan.wishes))
    task = await _with_attachments(runtime, plan, text)
    brief = SubagentTask("Plan again" if plan.text else "Plan", prompt("plan/planner"), task)
    return _answer(await _fork(runtime, brief, _plan_result), "The planner")


async def changes_so_far(runtime: Runtime) -> Changes:
    try:
        return await runtime.bench.turn_changes()
    except CheckpointError:
        return None


async def review(runtime: Runtime, plan: Plan, changes: Changes) -> JudgeVerdict:
    """Anything but a clear DONE has not passed."""
    text = prompt("plan/review", request=plan.whole_request, plan=plan.text, changes=await _as_diff(runtime, changes))
    task = await _with_attachments(runtime, plan, text)
    title = "Review again" if plan.cycles else "Review"
    report = await _fork(
        runtime, SubagentTask(title, prompt("plan/reviewer"), task, restriction="no-edits"), _review_result
    )
    if report.outcome == Success("rejected") or isinstance(report.outcome, Failed):
        raise Halted(report.outcome)
    return _verdict(report)


async def _fork(
    runtime: Runtime, brief: SubagentTask, result_of: Callable[[SubagentReport], ToolResult]
) -> SubagentReport:
    with showing(runtime.thread, Proposal(brief.title, "think")) as card:
        runtime.thread.show(ToolStart(card.call, card.proposal))
        report = await runtime.forks.run(brief, card.call.id)
        card.result = result_of(report)
    return report


async def _with_attachments(runtime: Runtime, plan: Plan, text: str) -> UserMessage:
    return UserMessage((await runtime.user_message(Prompt(plan.attachments), text)).content)


def _answer(report: SubagentReport, who: str) -> str:
    if report.is_whole and (answer := without_thinking(report.text)):
        return answer
    if report.outcome == Success() or isinstance(report.outcome, ToolLoopLimit):
        raise Halted(ToolLoopLimit(f"{who} gave no answer. Try again, or pick another model."))
    raise Halted(report.outcome)


def _verdict(report: SubagentReport) -> JudgeVerdict:
    verdict = parse_verdict(report.text, yes="DONE", no="NEEDS_FIX") if report.is_whole else None
    if verdict and (verdict.passed or verdict.details):
        return verdict
    answer = abridge(without_thinking(report.text), MAX_UNCLEAR_ANSWER) or "(none)"
    return JudgeVerdict(False, prompt("plan/unclear", answer=answer))


def _plan_result(report: SubagentReport) -> ToolResult:
    return ToolResult.of("The plan is below.") if report.is_whole else report.as_result()


def _review_result(report: SubagentReport) -> ToolResult:
    if not report.is_whole:
        return report.as_result()
    verdict = _verdict(report)
    return ToolResult.of(f"{'DONE' if verdict.passed else 'NEEDS_FIX'}\n{verdict.details}".strip())


async def _as_diff(runtime: Runtime, changes: Changes) -> str:
    if not (changes := runtime.bench.fit_for_review(changes or ())):
        return "None are on record."
    diff = await anyio.to_thread.run_sync(fenced_diff, changes, runtime.bench.roots, abandon_on_cancel=True)
    window = runtime.models.compactor.window(runtime.session.model)  # as characters, about a quarter of it
    return abridge(diff, min(window, MAX_REVIEWED_DIFF))
