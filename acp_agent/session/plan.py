"""/plan: explore, plan, approve, implement, review. Only a review's DONE ends it with a plain Success."""

import re
from collections.abc import Awaitable, Sequence
from copy import deepcopy
from dataclasses import replace

import anyio

from acp_agent.changes.record import CheckpointError
from acp_agent.compaction.history import drop_thinking
from acp_agent.extensions.agents import READ_TOOLS
from acp_agent.gates.chain import may_follow_up
from acp_agent.gates.judge import JudgeVerdict, parse_verdict
from acp_agent.loop.events import PlanChanged, Todo
from acp_agent.loop.hooks import Hooks, Run
from acp_agent.loop.messages import Message, Note, ToolMessage, ToolResult, UserMessage, last_reply, without_thinking
from acp_agent.loop.outcomes import AwaitingApproval, Failed, Outcome, Success, ToolLoopLimit
from acp_agent.loop.proposals import FileChange, Proposal
from acp_agent.markdown import fenced_diff
from acp_agent.permissions.approver import ApprovalRequest
from acp_agent.prompts import prompt
from acp_agent.session.events import HIDDEN_FROM_REPLAY
from acp_agent.session.frontend import PlanAnswer
from acp_agent.session.inbox import Prompt
from acp_agent.session.runner import Runner
from acp_agent.session.state import Plan, PlanStage
from acp_agent.session.subagents import Subagent
from acp_agent.shortening import abridge
from acp_agent.spelling import nearest
from acp_agent.tools.coordination import MAX_TODO, MAX_TODOS, NotAsked, Question
from acp_agent.workspace.files.reader import in_thread

MAX_REVIEWED_DIFF = 30_000  # characters; the reviewer can read the rest
MAX_QUOTED = 4000  # characters

_USAGE = "Say what to plan: `/plan REQUEST`, or `/plan --confirm REQUEST` to approve the plan before it is carried out."
_WHAT_TO_CHANGE = "What should change in the plan?"
_UNCHANGED = "Nothing has changed since the review failed."
_ANSWER_TITLES = {"approve": "approved", "edit": "to be changed", "cancel": "cancelled", "defer": "kept for later"}
_WHY_NOT_DONE = {
    "rejected": "A call was rejected.",
    "output_limit": "A reply was cut off at the model's output limit.",
    "refusal": "The model refused.",
}
_OPTION = re.compile(r"(?:--?|—)(\w+)(?:\s+|$)")  # some keyboards turn two hyphens into a dash
_SIMILARITY = 0.8  # how like an option a word has to be
_CODE_BLOCK = re.compile(r"^[ \t]*(?:```|~~~).*?(?:^[ \t]*(?:```|~~~)[^\n]*\n?|\Z)", re.MULTILINE | re.DOTALL)
_STEPS_SECTION = re.compile(  # it ends at the checks, or at the next heading of its own level
    r"(?ims)^(#*)[*\w ]{0,30}steps(?: \([\w ]+\))?[:* ]*$(.*?)(?=^[#* ]*verif\w*[:* ]*$|^(?=#)(?:##|\1) (?!step|\d)|\Z)"
)
_NUMBERED = re.compile(r"(?m)^( *)(?:#{1,6} +|\*\*)?(?:Step )?\d+[.):](?:\*\*)? +(\S.*)")
_BULLET = re.compile(r"(?m)^( *)[-*+] +(?:\[[ x]\] +)?(\S.*)")


async def plan_command(runner: Runner, typed: Prompt, text: str) -> str | Outcome:
    request, option = parse_arguments(text)
    kept = runner.conversation.state.plan
    if option == "cancel":
        runner.conversation.update_state(plan=None)
        return "The plan is cancelled." if kept else "No plan is waiting."
    if request:
        runner.titles.name_after(request)
        planner = _Planner(runner, Plan(request, typed.attachments))
        return await planner.reporting(planner.begin(confirm=option == "confirm" or planner.settings.confirm))
    if kept:
        planner = _Planner(runner, kept)
        return await planner.reporting(planner.offer(confirm=True))
    return _USAGE


async def take_if_waiting(runner: Runner, plan: Plan, typed: Prompt) -> Outcome | None:
    """Take a prompt that is no command, if the plan is waiting for it."""
    planner = _Planner(runner, plan)
    if plan.stage == "editing" and typed.blocks:
        runner.conversation.keep_from_model(typed)
        planner.plan.attachments += typed.attachments
        return await planner.reporting(planner.offer(confirm=True, wish=typed.text))
    if plan.stage == "paused":
        runner.conversation.update_state(plan=None)
        return None if typed.blocks else await planner.reporting(planner.work([]))
    return None


class _Halted(Exception):
    """A phase ended in a way that ends the workflow."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class _Planner(Hooks):
    """Takes one plan through its phases, each shown as a tool card.

    As a policy, it is the first gate of the implementing run. Unlike other gates, it lets nothing pass if it fails.
    """

    def __init__(self, runner: Runner, plan: Plan) -> None:
        self.runner = runner
        self.conversation = runner.conversation
        self.settings = runner.session.settings.plan
        self.plan = deepcopy(plan)  # the stored one changes only in `_keep`
        self._verdict: JudgeVerdict | None = None  # the latest
        self._is_final = False  # whether it covers the work as it stands
        self._reviewed: list[FileChange] | None = None
        self._seen = 0  # messages of the run

    async def reporting(self, steps: Awaitable[Outcome]) -> Outcome:
        """However the steps end, the user is told."""
        try:
            return await steps
        except _Halted as halted:
            self._say_not_done(_why(halted.outcome))
            return halted.outcome
        except anyio.get_cancelled_exc_class():
            self._say_not_done("It was cancelled.")
            raise

    async def begin(self, *, confirm: bool) -> Outcome:
        self._keep(None)
        await self.runner.prefix.prepare()
        explorer = await self._subagent("Explore", "explorer", prompt("plan/explore", request=self.plan.request))
        history = (*self.conversation.context.messages, *self.conversation.notes)  # a note may tell of /undo
        # Thinking is signed for the session's own prefix, and the session's mode does not apply to the explorer.
        explorer.history = [drop_thinking(it) for it in history if not (isinstance(it, Note) and it.tag == "mode")]
        await explorer.run_on_card()
        self.plan.findings = _answer(explorer, "The explorer")
        await self._write_plan()
        return await self.offer(confirm=confirm)

    async def offer(self, *, confirm: bool, wish: str | None = None) -> Outcome:
        if wish is not None:
            self._keep("held")  # a failure or a cancel leaves the earlier plan
            self.plan.wishes.append(wish)
            await self.runner.prefix.prepare()
            await self._write_plan()
        self._keep("held")
        self.conversation.say(self.plan.text)
        if self.runner.session.mode == "read-only":
            return self._leave("Read-only mode allows no changes. Switch the mode, then send `/plan` to go on.")
        match await self._ask_approval() if confirm else ("approve", ""):
            case "approve", _:
                return await self._implement()
            case "edit", "":
                self._keep("editing")
                return self._leave(f"{_WHAT_TO_CHANGE} Say so in your next message, or send `/plan --cancel`.")
            case "edit", words:
                self.conversation.say(f"Planning again, as you asked: {words}")  # the form itself is not stored
                return await self.offer(confirm=True, wish=words)
            case "cancel", _:
                self._keep(None)
                return self._leave("The plan is cancelled. Nothing was changed.")
        return self._leave("The plan was not approved, so nothing was changed. `/plan` brings the plan back.")

    async def _write_plan(self) -> None:
        plan = self.plan
        text = prompt("plan/write", request=plan.request, findings=plan.findings)
        if plan.text:
            text += "\n\n" + prompt("plan/revise", plan=plan.text, wishes="\n\n".join(plan.wishes))
        planner = await self._subagent("Plan again" if plan.text else "Plan", "planner", text, "ask_user")
        await planner.run_on_card(lambda _: "The plan is below.")
        plan.text = _answer(planner, "The planner")

    async def _ask_approval(self) -> tuple[PlanAnswer, str]:
        """The answer and, for an edit, the user's words; without those, the next prompt will bring them.

        This goes straight to the front end, so that no mode, rule or grant answers for the user.
        """
        frontend = self.conversation.frontend
        while True:
            async with self.conversation.card(Proposal("Carry out this plan?")) as card:
                answer = await frontend.approve_plan(ApprovalRequest(card.call, card.proposal))
                card.proposal = Proposal(f"Plan {_ANSWER_TITLES[answer]}")
                card.result = ToolResult(())
            if answer != "edit" or frontend.asker is None:
                return answer, ""
            try:
                wish = "\n".join(await frontend.asker(Question(_WHAT_TO_CHANGE)))
            except NotAsked:
                return answer, ""
            # A form that was closed brings the question back, unless the user answered in the message box.
            if wish or self.runner.session.inbox.waiting():
                return answer, wish

    async def _implement(self) -> Outcome:
        plan = self.plan
        seed = prompt("plan/implement", request=plan.whole_request, plan=plan.text, findings=plan.findings)
        *earlier, opening = await self.runner.opening_messages(plan.attachments, seed)
        assert isinstance(opening, UserMessage)
        self._keep(None)
        self.runner.workspace.begin_prompt(f"/plan {plan.request}")
        self.conversation.record(PlanChanged(tuple(map(Todo, steps_of(plan.text)))))
        return await self.work([*earlier, replace(opening, as_sent=HIDDEN_FROM_REPLAY)])

    async def work(self, messages: list[Message]) -> Outcome:
        outcome = await self.runner.run(self.plan.request, messages, self)
        conversation, verdict, cycles = self.conversation, self._verdict, self.plan.cycles
        match outcome:
            case AwaitingApproval():
                self._keep("paused")
                return outcome
            case Success("finished") if self._is_final and verdict and verdict.passed:
                conversation.record(PlanChanged(tuple(Todo(todo.content, "completed") for todo in conversation.todos)))
                conversation.say(f"**Done.** The review passed. {verdict.details}".strip())
                return outcome
            case Success("finished") if self._is_final:
                outcome = ToolLoopLimit(f"The review had not passed after {cycles} fix cycle{'s' * (cycles != 1)}.")
            case Success("finished"):
                outcome = ToolLoopLimit("The work ended without a review, at the turn limit or after a rejected call.")
            case Failed(_Halted() as halted):
                outcome = halted.outcome
        self._say_not_done(_why(outcome), verdict.details if verdict and not verdict.passed else "")
        return outcome

    async def get_followup_messages(self, run: Run) -> Sequence[Message]:
        plan = self.plan
        changes = await self._changes_so_far()
        # A later gate or the user may send the model back to work, and a verdict does not cover what came after it.
        news = run.added[self._seen :]
        self._seen = len(run.added)
        said = [each.text for each in news if isinstance(each, UserMessage) and each.as_sent != HIDDEN_FROM_REPLAY]
        plan.wishes += said
        has_failed = any(isinstance(each, ToolMessage) and each.result.exit_code for each in news)
        is_unchanged = not said and changes is not None and changes == self._reviewed
        self._is_final &= is_unchanged and not has_failed
        if self._is_final or not may_follow_up(run, self.runner.session.settings.max_turns):
            return ()
        would_repeat = is_unchanged and self._verdict and not self._verdict.passed
        if would_repeat and not await self.conversation.confirm("plan", Proposal(f"{_UNCHANGED} Review again?")):
            raise _Halted(ToolLoopLimit(f"{_UNCHANGED} Say how to go on."))
        self._verdict = await self._review(run, changes or [])
        self._reviewed = await self._changes_so_far()  # with what the reviewer's commands left
        self._is_final = self._verdict.passed or plan.cycles >= self.settings.max_cycles
        if self._is_final:
            return ()
        plan.cycles += 1
        summary = f"The review did not pass, so the work goes on (cycle {plan.cycles} of {self.settings.max_cycles})."
        return [Note("plan-review", prompt("plan/fix", remaining=self._verdict.details), summary=summary)]

    async def _changes_so_far(self) -> list[FileChange] | None:
        """None if the checkpoints cannot tell."""
        try:
            return await self.runner.workspace.prompt_changes()
        except CheckpointError:
            return None

    async def _review(self, run: Run, changes: list[FileChange]) -> JudgeVerdict:
        plan = self.plan
        earlier = self._verdict
        diff = "None are on record."
        if changes := self.runner.workspace.fit_for_review(changes):
            diff = await in_thread(fenced_diff, changes, self.runner.workspace.roots)
            diff = abridge(diff, min(self.runner.models.window(), MAX_REVIEWED_DIFF))  # about a quarter of the window
        text = prompt("plan/review", request=plan.whole_request, plan=plan.text, changes=diff)
        work = await self.runner.models.visible([*run.added, *self.conversation.notes])
        if rejections := "\n\n".join(filter(None, map(_rejection, work))):
            text += "\n\n" + prompt("plan/rejected", rejections=abridge(rejections, MAX_QUOTED))
        if earlier and not earlier.passed and (reply := last_reply(work)):  # no claim sways a first review
            answer = abridge(without_thinking(reply.text), MAX_QUOTED)
            text += "\n\n" + prompt("plan/answer", remaining=earlier.details, answer=answer)
        reviewer = await self._subagent("Review again" if plan.cycles else "Review", "reviewer", text, "job")
        reviewer.restriction = "no-edits"
        await reviewer.run_on_card(_review_summary)
        is_over_budget = self.runner.models.costs.is_stopped
        if reviewer.outcome == Success("rejected") or isinstance(reviewer.outcome, Failed) or is_over_budget:
            raise _Halted(reviewer.outcome)
        return _verdict(reviewer)

    async def _subagent(self, title: str, role: str, text: str, *more_tools: str) -> Subagent:
        message = UserMessage((await self.runner.user_message(self.plan.attachments, text)).content)
        tools = READ_TOOLS.union(more_tools)
        return Subagent(self.runner, title, prompt(f"plan/{role}"), message, offers=tools.__contains__)

    def _keep(self, stage: PlanStage | None) -> None:
        """Store the plan as it is now. None drops it."""
        self.conversation.update_state(plan=stage and replace(deepcopy(self.plan), stage=stage))

    def _say_not_done(self, why: str, remaining: str = "") -> None:
        way_back = " `/plan` brings the plan back." if self.conversation.state.plan else ""
        rest = f"\n\nWhat remains, by the last review:\n\n{remaining}" if remaining else ""
        self.conversation.say(f"**Not done.** {why}{way_back}{rest}")

    def _leave(self, words: str) -> Outcome:
        self.conversation.say(words)
        return Success("rejected")


def _answer(subagent: Subagent, who: str) -> str:
    if subagent.is_whole:
        return subagent.text
    if subagent.runner.models.costs.is_stopped:
        raise _Halted(ToolLoopLimit(f"{who} was stopped by `max_cost`. `/plan REQUEST` starts over."))
    if subagent.outcome == Success() or isinstance(subagent.outcome, ToolLoopLimit):
        raise _Halted(ToolLoopLimit(f"{who} gave no answer. Try again, or pick another model."))
    raise _Halted(subagent.outcome)


def _why(outcome: Outcome) -> str:
    if isinstance(outcome, ToolLoopLimit):
        return outcome.reason
    return _WHY_NOT_DONE[outcome.ending] if isinstance(outcome, Success) else "It stopped on an error."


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


def _verdict(reviewer: Subagent) -> JudgeVerdict:
    """Anything but a clear DONE has not passed."""
    verdict = parse_verdict(reviewer.text, yes="DONE", no="NEEDS_FIX") if reviewer.is_whole else None
    if verdict and (verdict.passed or verdict.details):
        return verdict
    return JudgeVerdict(False, prompt("plan/unclear", answer=abridge(reviewer.text, MAX_QUOTED) or "(none)"))


def _review_summary(reviewer: Subagent) -> str:
    verdict = _verdict(reviewer)
    return f"{'DONE' if verdict.passed else 'NEEDS_FIX'}\n{verdict.details}".strip()


def parse_arguments(text: str) -> tuple[str, str]:
    """The request, and "confirm", "cancel" or no option. Any other belongs to the request, which may be about one.

    Asking once too often does no harm, so a mistyped or misplaced `--confirm` counts.
    """
    match = _OPTION.match(text)
    option, rest = (match[1].lower(), text[match.end() :]) if match else ("", text)
    if nearest(option, ["cancel"], least=_SIMILARITY) and not rest:
        return "", "cancel"
    if nearest(option, ["confirm"], least=_SIMILARITY):
        return rest, "confirm"
    return text, "confirm" if text.endswith(" --confirm") else ""


def steps_of(plan: str) -> list[str]:
    """The steps, however loosely the model kept to the form."""
    text = _CODE_BLOCK.sub("", plan) or plan  # some models fence their whole answer
    section = "".join(body for _, body in _STEPS_SECTION.findall(text.replace("\r", ""))) or text
    items = _NUMBERED.findall(section) or _BULLET.findall(section)
    outermost = [step.replace("**", "").strip() for indent, step in items if len(indent) <= len(items[0][0])]
    return [abridge(step, MAX_TODO) for step in outermost[:MAX_TODOS]] or ["Carry out the plan"]
