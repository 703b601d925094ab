"""/plan from its request to its closing words. Only a review's DONE ends it with a plain Success."""

from __future__ import annotations

from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import anyio

from acp_agent.loop.events import PlanChanged, Todo
from acp_agent.loop.messages import Json, Message, UserMessage
from acp_agent.loop.outcomes import AwaitingApproval, Failed, Outcome, Success, ToolLoopLimit
from acp_agent.prompts import prompt as model_text
from acp_agent.session.events import UNSPOKEN
from acp_agent.session.inbox import Prompt
from acp_agent.session.plan import phases
from acp_agent.session.plan.approval import WHAT_TO_CHANGE, ask_about_plan
from acp_agent.session.plan.arguments import parse_arguments
from acp_agent.session.plan.phases import Halted
from acp_agent.session.plan.review_gate import ReviewGate
from acp_agent.session.plan.state import Plan, drop_plan, keep, kept_plan
from acp_agent.session.plan.steps import steps_of

if TYPE_CHECKING:
    from acp_agent.session.runtime import Runtime

_USAGE = "Say what to plan: `/plan REQUEST`, or `/plan --confirm REQUEST` to approve the plan before it is carried out."
_UNAPPROVED = Success("rejected")


async def plan_command(runtime: Runtime, prompt: Prompt, text: str) -> str | Outcome:
    request, confirm, cancel = parse_arguments(text)
    kept = kept_plan(runtime.thread)
    if cancel:
        drop_plan(runtime.thread)
        return "The plan is cancelled." if kept else "No plan is waiting."
    if request:
        runtime.titles.name_after(request)
        drop_plan(runtime.thread)
        workflow = _Workflow(runtime, Plan(request, _attachments(prompt)))
        return await workflow.guarded(workflow.begin(confirm=confirm or runtime.session.settings.plan.confirm))
    if kept is None:
        return _USAGE
    workflow = _Workflow(runtime, kept)
    return await workflow.guarded(workflow.offer(confirm=True))


async def continue_plan(runtime: Runtime, prompt: Prompt) -> Outcome | None:
    """Take a prompt that is no command, if a plan is waiting for it."""
    plan = kept_plan(runtime.thread)
    if plan is None or not runtime.session.settings.plan.enabled:
        return None
    workflow = _Workflow(runtime, plan)
    if plan.stage == "editing" and prompt.blocks:
        runtime.thread.set_aside(prompt)
        plan.attachments += _attachments(prompt)
        return await workflow.guarded(workflow.edit(prompt.text))
    if plan.stage == "paused":
        drop_plan(runtime.thread)
        return None if prompt.blocks else await workflow.guarded(workflow.work([]))
    return None


class _Workflow:
    def __init__(self, runtime: Runtime, plan: Plan) -> None:
        self._runtime = runtime
        self._thread = runtime.thread
        self._plan = plan
        self._settings = runtime.session.settings

    async def guarded(self, steps: Awaitable[Outcome]) -> Outcome:
        """However the steps end, the thread says so."""
        try:
            return await steps
        except Halted as halted:
            self._say_not_done(halted.outcome)
            return halted.outcome
        except anyio.get_cancelled_exc_class():
            self._thread.say(f"**Not done.** It was cancelled.{self._way_back()}")
            raise

    async def begin(self, *, confirm: bool) -> Outcome:
        await self._runtime.prepare()
        self._plan.findings = await phases.explore(self._runtime, self._plan)
        self._plan.text = await phases.write_plan(self._runtime, self._plan)
        return await self.offer(confirm=confirm)

    async def edit(self, wish: str) -> Outcome:
        await self._revise(wish)
        return await self.offer(confirm=True)

    async def offer(self, *, confirm: bool) -> Outcome:
        while True:
            keep(self._thread, self._plan, "held")
            self._thread.say(self._plan.text)
            if self._runtime.session.mode == "read-only":
                return self._leave("Read-only mode allows no changes. Switch the mode, then send `/plan` to go on.")
            match await ask_about_plan(self._runtime) if confirm else ("approve", ""):
                case "approve", _:
                    return await self._implement()
                case "edit", "":
                    keep(self._thread, self._plan, "editing")
                    return self._leave(f"{WHAT_TO_CHANGE} Say so in your next message, or send `/plan --cancel`.")
                case "edit", wish:
                    await self._revise(wish)
                case "cancel", _:
                    drop_plan(self._thread)
                    return self._leave("The plan is cancelled. Nothing was changed.")
                case _:
                    return self._leave(f"The plan was not approved, so nothing was changed.{self._way_back()}")

    async def work(self, messages: list[Message]) -> Outcome:
        runtime, plan = self._runtime, self._plan
        gate = ReviewGate(
            plan,
            partial(phases.review, runtime, plan),
            partial(phases.changes_so_far, runtime),
            max_cycles=self._settings.plan.max_cycles,
            max_turns=self._settings.max_turns,
        )
        outcome = await runtime.run(messages, [gate], steer_at_once=True)  # a correction may have come while planning
        if isinstance(outcome, AwaitingApproval):
            keep(self._thread, plan, "paused")
            return outcome
        if isinstance(outcome, Failed) and isinstance(outcome.error, Halted):
            outcome = outcome.error.outcome
        outcome = self._conclude(outcome, gate)
        runtime.follow_up(outcome, plan.request)
        return outcome

    async def _revise(self, wish: str) -> None:
        keep(self._thread, self._plan, "held")  # a failure or a cancel leaves the earlier plan
        self._plan.wishes.append(wish)
        await self._runtime.prepare()
        self._plan.text = await phases.write_plan(self._runtime, self._plan)

    async def _implement(self) -> Outcome:
        runtime, plan = self._runtime, self._plan
        seed = model_text("plan/implement", request=plan.whole_request, plan=plan.text, findings=plan.findings)
        *earlier, opening = await runtime.opening_messages(Prompt(plan.attachments), seed)
        assert isinstance(opening, UserMessage)
        drop_plan(self._thread)
        runtime.bench.checkpoints.begin_turn(f"/plan {plan.request}")
        self._thread.record(PlanChanged(tuple(map(Todo, steps_of(plan.text)))))
        return await self.work([*earlier, replace(opening, as_sent=UNSPOKEN)])

    def _conclude(self, outcome: Outcome, gate: ReviewGate) -> Outcome:
        verdict = gate.verdict
        if outcome == Success() and verdict and verdict.passed and gate.is_final:
            self._thread.record(PlanChanged(tuple(Todo(todo.content, "completed") for todo in self._thread.todos)))
            self._thread.say(f"**Done.** The review passed. {verdict.details}".strip())
            return outcome
        if outcome == Success() and gate.is_final:
            cycles = f"{self._plan.cycles} fix cycle{'' if self._plan.cycles == 1 else 's'}"
            outcome = ToolLoopLimit(f"The review had not passed after {cycles}.")
        elif outcome == Success():
            outcome = ToolLoopLimit("The work ended without a review, at the turn limit or after a rejected call.")
        self._say_not_done(outcome, verdict.details if verdict and not verdict.passed else "")
        return outcome

    def _say_not_done(self, outcome: Outcome, remaining: str = "") -> None:
        rest = f"\n\nWhat remains, by the last review:\n\n{remaining}" if remaining else ""
        self._thread.say(f"**Not done.** {_why(outcome)}{self._way_back()}{rest}")

    def _way_back(self) -> str:
        return " `/plan` brings the plan back." if kept_plan(self._thread) else ""

    def _leave(self, words: str) -> Outcome:
        self._thread.say(words)
        return _UNAPPROVED


def _attachments(prompt: Prompt) -> list[Json]:
    return [block for block in prompt.blocks if block["type"] != "text"]


def _why(outcome: Outcome) -> str:
    match outcome:
        case ToolLoopLimit(reason):
            return reason
        case Success("rejected"):
            return "A call was rejected."
        case Success("output_limit"):
            return "A reply was cut off at the model's output limit."
        case Success("refusal"):
            return "The model refused."
        case _:
            return "It stopped on an error."
