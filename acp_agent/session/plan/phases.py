"""The phases of /plan that run as sub-agents or ask the user, each shown as a tool card."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import anyio

from acp_agent.changes.record import CheckpointError
from acp_agent.extensions.agents import READ_TOOLS
from acp_agent.gates.chain import may_follow_up
from acp_agent.gates.judge import JudgeVerdict, parse_verdict
from acp_agent.loop.hooks import Hooks, Run
from acp_agent.loop.messages import Message, Note, ToolMessage, ToolResult, UserMessage, last_reply, without_thinking
from acp_agent.loop.outcomes import Failed, Outcome, Success, ToolLoopLimit
from acp_agent.loop.proposals import FileChange, Proposal
from acp_agent.markdown import fenced_diff
from acp_agent.permissions.approver import ApprovalRequest
from acp_agent.prompts import prompt
from acp_agent.session.events import HIDDEN_FROM_REPLAY
from acp_agent.session.frontend import Frontend, PlanAnswer
from acp_agent.session.runner import Runner
from acp_agent.session.state import Plan
from acp_agent.session.subagents import SubagentReport, Subagents, SubagentTask
from acp_agent.shortening import abridge
from acp_agent.tools.ask_user import NotAsked, Question

MAX_REVIEWED_DIFF = 30_000  # characters; the reviewer can read the rest
MAX_QUOTED = 4000  # characters
WHAT_TO_CHANGE = "What should change in the plan?"

_UNCHANGED = "Nothing has changed since the review failed."
_PLANNERS_TOOLS = READ_TOOLS | {"ask_user"}
_REVIEWERS_TOOLS = READ_TOOLS | {"job"}
_ANSWER_TITLES: dict[PlanAnswer, str] = {
    "approve": "Plan approved",
    "edit": "Plan to be changed",
    "cancel": "Plan cancelled",
    "defer": "Plan kept for later",
}

Changes: TypeAlias = list[FileChange] | None  # None if the checkpoints cannot tell


class Halted(Exception):
    """A phase ended in a way that ends the workflow."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


@dataclass(eq=False)
class Phases:
    runner: Runner
    subagents: Subagents
    frontend: Frontend

    async def explore(self, plan: Plan) -> str:
        message = await self._with_attachments(plan, prompt("plan/explore", request=plan.request))
        conversation = self.runner.conversation
        history = (*conversation.context.messages, *conversation.notes)  # a note may tell of an /undo
        task = SubagentTask("Explore", prompt("plan/explorer"), message, history=history)
        return _answer(await self.subagents.run_on_card(task), "The explorer")

    async def write_plan(self, plan: Plan) -> str:
        text = prompt("plan/write", request=plan.request, findings=plan.findings)
        if plan.text:
            text += "\n\n" + prompt("plan/revise", plan=plan.text, wishes="\n\n".join(plan.wishes))
        message = await self._with_attachments(plan, text)
        task = SubagentTask(
            "Plan again" if plan.text else "Plan", prompt("plan/planner"), message, offers=_PLANNERS_TOOLS.__contains__
        )
        return _answer(await self.subagents.run_on_card(task, lambda _: "The plan is below."), "The planner")

    async def ask_approval(self) -> tuple[PlanAnswer, str]:
        """The answer and, for an edit, the user's words; without those, the next prompt will bring them.

        This goes straight to the front end, so that no mode, rule or grant answers for the user.
        """
        while True:
            async with self.runner.conversation.card(Proposal("Carry out this plan?")) as card:
                answer = await self.frontend.approve_plan(ApprovalRequest(card.call, card.proposal))
                card.proposal, card.result = Proposal(_ANSWER_TITLES[answer]), ToolResult(())
            if answer != "edit" or self.frontend.asker is None:
                return answer, ""
            try:
                wish = "\n".join(await self.frontend.asker(Question(WHAT_TO_CHANGE)))
            except NotAsked:
                return answer, ""
            if not wish and self.runner.session.inbox.waiting():  # the user answered in the message box
                return answer, ""
            if wish:  # a form that was closed brings the question back
                self.runner.conversation.say(f"Planning again, as you asked: {wish}")  # the form itself is not stored
                return answer, wish

    async def changes_so_far(self) -> Changes:
        try:
            return await self.runner.workspace.prompt_changes()
        except CheckpointError:
            return None

    async def review(self, plan: Plan, changes: Changes, run: Run, earlier: JudgeVerdict | None) -> JudgeVerdict:
        """Anything but a clear DONE has not passed."""
        text = prompt("plan/review", request=plan.whole_request, plan=plan.text, changes=await self._as_diff(changes))
        work = await self.runner.models.visible([*run.added, *self.runner.conversation.notes])
        if rejections := "\n\n".join(filter(None, map(_rejection, work))):
            text += "\n\n" + prompt("plan/rejected", rejections=abridge(rejections, MAX_QUOTED))
        if earlier and not earlier.passed and (reply := last_reply(work)):  # no claim sways a first review
            answer = abridge(without_thinking(reply.text), MAX_QUOTED)
            text += "\n\n" + prompt("plan/answer", remaining=earlier.details, answer=answer)
        title, message = "Review again" if plan.cycles else "Review", await self._with_attachments(plan, text)
        task = SubagentTask(
            title, prompt("plan/reviewer"), message, restriction="no-edits", offers=_REVIEWERS_TOOLS.__contains__
        )
        report = await self.subagents.run_on_card(task, _review_summary)
        if report.outcome == Success("rejected") or isinstance(report.outcome, Failed) or report.is_over_budget:
            raise Halted(report.outcome)
        return _verdict(report)

    async def _with_attachments(self, plan: Plan, text: str) -> UserMessage:
        return UserMessage((await self.runner.user_message(plan.attachments, text)).content)

    async def _as_diff(self, changes: Changes) -> str:
        runner = self.runner
        if not (changes := runner.workspace.fit_for_review(changes or ())):
            return "None are on record."
        diff = await anyio.to_thread.run_sync(fenced_diff, changes, runner.workspace.roots, abandon_on_cancel=True)
        window = runner.models.compactor.window(runner.session.model)  # as characters, about a quarter of it
        return abridge(diff, min(window, MAX_REVIEWED_DIFF))


def _answer(report: SubagentReport, who: str) -> str:
    if report.is_whole:
        return report.text
    if report.is_over_budget:
        raise Halted(ToolLoopLimit(f"{who} was stopped by `max_cost`. `/plan REQUEST` starts over."))
    if report.outcome == Success() or isinstance(report.outcome, ToolLoopLimit):
        raise Halted(ToolLoopLimit(f"{who} gave no answer. Try again, or pick another model."))
    raise Halted(report.outcome)


def _rejection(message: Message) -> str:
    """What the message shows the user to have refused or taken back, if anything."""
    match message:
        case ToolMessage(result=result) if result.status == "rejected":
            return f"The user rejected: {message.proposal.title if message.proposal else message.name}"
        case ToolMessage(result=result):
            opening = prompt("tools/hunks_rejected", name="\0", diff="").partition("\0")[0]
            return "".join(result.text.partition(opening)[1:]) if result.changes else ""
        case Note(tag="review" | "outside-changes"):
            return message.text
    return ""


def _verdict(report: SubagentReport) -> JudgeVerdict:
    verdict = parse_verdict(report.text, yes="DONE", no="NEEDS_FIX") if report.is_whole else None
    if verdict and (verdict.passed or verdict.details):
        return verdict
    return JudgeVerdict(False, prompt("plan/unclear", answer=abridge(report.text, MAX_QUOTED) or "(none)"))


def _review_summary(report: SubagentReport) -> str:
    verdict = _verdict(report)
    return f"{'DONE' if verdict.passed else 'NEEDS_FIX'}\n{verdict.details}".strip()


@dataclass(eq=False)
class ReviewGate(Hooks):
    """The first gate of the implementing run. Unlike other gates, it lets nothing pass if it fails."""

    plan: Plan
    phases: Phases
    max_cycles: int
    max_turns: int
    verdict: JudgeVerdict | None = None  # the latest
    is_final: bool = False  # whether it covers the work as it stands
    _reviewed: Changes = None
    _seen: int = 0

    async def get_followup_messages(self, run: Run) -> Sequence[Message]:
        changes = await self.phases.changes_so_far()
        is_unchanged = self._catch_up(run, changes)
        if self.is_final or not may_follow_up(run, self.max_turns):
            return ()
        if is_unchanged and self.verdict and not self.verdict.passed:
            question = Proposal(f"{_UNCHANGED} Review again?")
            if not await self.phases.runner.conversation.confirm("plan", question):
                raise Halted(ToolLoopLimit(f"{_UNCHANGED} Say how to go on."))
        self.verdict = await self.phases.review(self.plan, changes, run, self.verdict)
        self._reviewed = await self.phases.changes_so_far()  # with what the reviewer's commands left
        if self.verdict.passed or self.plan.cycles >= self.max_cycles:
            self.is_final = True
            return ()
        self.plan.cycles += 1
        summary = f"The review did not pass, so the work goes on (cycle {self.plan.cycles} of {self.max_cycles})."
        return [Note("plan-review", prompt("plan/fix", remaining=self.verdict.details), summary=summary)]

    def _catch_up(self, run: Run, changes: Changes) -> bool:
        """A later gate or the user may send the model back to work, and a verdict does not cover what came after it.

        Returns whether the files and the user's wishes are as they were at the last review.
        """
        news, self._seen = run.added[self._seen :], len(run.added)
        said = [each.text for each in news if isinstance(each, UserMessage) and each.as_sent != HIDDEN_FROM_REPLAY]
        self.plan.wishes += said
        has_failed = any(isinstance(each, ToolMessage) and each.result.exit_code for each in news)
        is_unchanged = not said and changes is not None and changes == self._reviewed
        self.is_final &= is_unchanged and not has_failed
        return is_unchanged
