"""Sub-agents: runs of the loop in a context of their own, which do one job and report.

A sub-agent shares its session's model, mode, rules and cost. It is never offered the tool that starts
another sub-agent. Unless the user defined it otherwise, the permission policy lets it change nothing.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial

import anyio

from acp_agent.extensions.agents import READ_TOOLS, CustomAgent
from acp_agent.extensions.folders import Unused
from acp_agent.extensions.hooks.sources import ShellHook
from acp_agent.gates.verifier import PassingChecks
from acp_agent.guards.chain import guards
from acp_agent.guards.observed_changes import ObservedChanges
from acp_agent.loop.events import LoopEvent, MessageEnd, MessageUpdate, Notice, ToolEnd, ToolStart, ToolUpdate
from acp_agent.loop.hooks import Context, Hooks
from acp_agent.loop.messages import (
    AssistantMessage,
    Message,
    Note,
    ToolCall,
    ToolMessage,
    ToolResult,
    Usage,
    UserMessage,
    without_thinking,
)
from acp_agent.loop.outcomes import Failed, Outcome, Success, ToolLoopLimit
from acp_agent.loop.proposals import Decision, Defer, Deny, Proposal
from acp_agent.loop.run import run_loop
from acp_agent.loop.tools import Invocation, Permit, ToolError
from acp_agent.permissions.enforcer import PermissionNotes
from acp_agent.permissions.policy import Restriction
from acp_agent.prompts import prompt
from acp_agent.providers.configuration import provider_of
from acp_agent.session.base import SessionBase
from acp_agent.session.conversation import Conversation
from acp_agent.session.events import SubagentEvent, SubagentStarted
from acp_agent.session.extensions import Extensions
from acp_agent.session.models import Models
from acp_agent.session.policies import Pickers
from acp_agent.session.prefix import ToolSet
from acp_agent.session.workspace import SessionWorkspace
from acp_agent.shortening import abridge
from acp_agent.tools.ask_user import headline
from acp_agent.workspace.roots import Roots

MAX_TASKS_AT_ONCE = 8
PROGRESS_LINES = 8
MAX_STEP = 400  # characters

_DEFAULT_AGENTS = ("", "task", "general-purpose", "explore", "default")  # what models call the built-in one


@dataclass(frozen=True, slots=True)
class SubagentTask:
    title: str
    role: str  # follows the session's system prompt
    message: UserMessage
    _: KW_ONLY
    history: Sequence[Message] = ()
    restriction: Restriction | None = "read-only"
    offers: Callable[[str], bool] = READ_TOOLS.__contains__  # picks its tools by name
    model: str | None = None
    name: str = "Explore"  # for hooks, which know the read-only one of Claude Code by this name
    hooks: Sequence[ShellHook] = ()


@dataclass(frozen=True, slots=True)
class SubagentReport:
    outcome: Outcome
    text: str  # of the last reply
    progress: str = ""  # what it changed and found, for when there is no whole answer
    is_over_budget: bool = False  # `max_cost` stopped it, with no chance to sum up

    @property
    def is_whole(self) -> bool:
        """At its turn limit a sub-agent is asked for its best answer, which counts."""
        has_ended = self.outcome == Success() or isinstance(self.outcome, ToolLoopLimit)
        return bool(self.text) and has_ended and not self.is_over_budget

    def as_result(self) -> ToolResult:
        result = self._result()
        return result.with_remark(self.progress) if result.is_error and self.progress else result

    def _result(self) -> ToolResult:
        match self.outcome:
            case Success("rejected"):  # ends the parent's run, as its own rejected call would
                return replace(ToolResult.of(prompt("permissions/rejected"), "rejected"), terminate=True)
            case Failed(error):
                return ToolResult.of(f"The sub-agent failed: {error}", "error")
            case Success("refusal"):
                return ToolResult.of("The sub-agent refused to answer.", "error")
            case _ if self.is_over_budget:
                return ToolResult.of("The sub-agent was stopped by `max_cost`.", "error")
            case _ if not self.text:
                return ToolResult.of("The sub-agent gave no answer.", "error")
            case Success("finished"):
                return ToolResult.of(self.text)
            case _:
                return ToolResult.of(f"{self.text}\n\n{prompt('subagents/cut_short')}")


@dataclass
class Subagents:
    session: SessionBase
    conversation: Conversation
    workspace: SessionWorkspace
    extensions: Extensions
    models: Models
    tools: ToolSet
    drain: Callable[[], Awaitable[None]]
    _slots: anyio.Semaphore = field(default_factory=lambda: anyio.Semaphore(MAX_TASKS_AT_ONCE), init=False)
    _editing: anyio.Lock = field(default_factory=anyio.Lock, init=False)

    async def answer(self, name: str, title: str, question: str, invocation: Invocation) -> ToolResult:
        agents = {agent.name.lower(): agent for agent in self.extensions.files.agents}
        task = SubagentTask(title, prompt("subagents/task"), UserMessage.of(question))
        if agent := agents.get("-".join(name.lower().split())):
            task = self._as_custom(task, agent)
        elif name.lower() not in _DEFAULT_AGENTS:
            raise ToolError(
                f"There is no agent `{name}`. Leave `agent` out, or use one of: {', '.join(agents) or 'none'}."
            )
        limit = self._slots if task.restriction else self._editing  # those that may edit run one at a time
        with invocation.waiting_for_person():  # the wait is not part of its own time
            await limit.acquire()
        try:
            return (await self.run(task, invocation.call.id, invocation)).as_result()
        finally:
            limit.release()

    async def run(self, task: SubagentTask, card_id: str, invocation: Invocation | None = None) -> SubagentReport:
        """Progress shows on the card. `invocation` is the tool call whose clock stops while the user is asked."""
        workspace, compactor = self.workspace, self.models.new_compactor()
        system = self.conversation.context.system
        system = workspace.permissions.for_reader(system) if task.restriction == "read-only" else system
        context = Context(
            f"{system}\n\n{workspace.masker.mask(task.role)}",
            [_unsigned(each) for each in task.history if not (isinstance(each, Note) and each.tag == "mode")],
        )
        permit = workspace.permissions.for_run(task.restriction)
        context.tools = await self.tools.for_subagent(task.offers, context, compactor.result_bytes)
        settings = self.session.settings
        guard_settings = replace(settings.guards, safe_state="off", progress_monitor=False)
        policies: list[Hooks] = [
            *([] if task.model else [Pickers(self.session, self.models.preload)]),
            ObservedChanges(workspace.files, workspace.loaded_history),
            compactor,
            *guards(guard_settings, roots=workspace.roots, max_turns=settings.plan.fork_turns),
            *self.extensions.subagent_policies({"agent_id": card_id, "agent_type": task.name}, task.hooks),
            PassingChecks(workspace.checks) if task.restriction else workspace.checks,
        ]
        # The system prompt names the mode that the session began in. A restricted sub-agent's role states its limits.
        policies += [] if task.restriction else [PermissionNotes(workspace.permissions.describe)]
        run = self.models.new_run(
            context,
            policies,
            emit=_SubagentProgress(self, card_id).on_event,
            permit=partial(permit_without_pausing, permit, invocation),
            started_by=invocation,
        )
        run.model = task.model or run.model
        self.conversation.show(SubagentStarted(card_id, task.title, task.message.text))
        # The parent never learns the ids of a sub-agent's jobs, so nobody could stop them later.
        with workspace.jobs.temporary() if task.restriction != "read-only" else nullcontext():
            try:
                outcome = await run_loop(run, [task.message])
            finally:  # for an editor's replay; the model never sees them again
                stored = [self.conversation.masking.stored_message(message) for message in run.added]
                self.session.store.save_subagent(self.session.id, card_id, stored)
                progress = _progress(run.added, workspace.roots)
                if invocation:  # in case it was cancelled
                    invocation.output_so_far = progress
        text = without_thinking(run.last_turn.reply.text) if run.last_turn else ""
        is_over_budget = isinstance(outcome, ToolLoopLimit) and self.models.limit.is_stopped
        return SubagentReport(outcome, text, progress, is_over_budget)

    async def run_on_card(
        self, task: SubagentTask, summary: Callable[[SubagentReport], str] | None = None
    ) -> SubagentReport:
        """Run a sub-agent that no tool call started. `summary` gives the card's text for a whole answer."""
        async with self.conversation.card(Proposal(task.title, "think")) as card:
            self.conversation.show(ToolStart(card.call, card.proposal))
            report = await self.run(task, card.call.id)
            card.result = ToolResult.of(summary(report)) if summary and report.is_whole else report.as_result()
        return report

    def _as_custom(self, task: SubagentTask, agent: CustomAgent) -> SubagentTask:
        def offers(tool: str) -> bool:
            return agent.offers(tool, *self.workspace.policy.own_names.get(tool, ()))

        offered = set(filter(offers, self.extensions.mcp.names(self.conversation.context.tools)))
        may_change = agent.may_change and not offered <= READ_TOOLS - {"bash"}
        role = prompt("subagents/custom", name=agent.name, prompt=agent.prompt)
        restriction: Restriction | None = None if may_change else "read-only"
        task = replace(task, name=agent.name, hooks=agent.hooks)
        return replace(task, role=role, offers=offers, restriction=restriction, model=self._model_of(agent))

    def _model_of(self, agent: CustomAgent) -> str | None:
        """A short name such as `haiku` means the first model of the session's provider that has it in its id."""
        if not agent.model:
            return None
        providers, prefix = self.session.providers, f"{provider_of(self.session.model)}/"
        ids = (self.session.model, *(info.id for info in providers.choices() if info.id.startswith(prefix)))
        model = agent.model if "/" in agent.model else next((id for id in ids if agent.model.lower() in id.lower()), "")
        with suppress(ValueError):
            providers.check(model)
            if not providers.missing_key(model):
                self.models.preload(model)
                return model
        reason = f"{agent.path} names the model `{agent.model}`, which is not set up here."
        self.conversation.report(Unused(f"{reason} It uses the session's model."))
        return None


class _SubagentProgress:
    """Passes a sub-agent's events on, updates the cost shown, and lists its steps on its card."""

    def __init__(self, parent: Subagents, card_id: str) -> None:
        self._conversation, self._models, self._drain = parent.conversation, parent.models, parent.drain
        self._card_id = card_id
        self._lines: deque[str] = deque(maxlen=PROGRESS_LINES)
        self._count = 0

    async def on_event(self, event: LoopEvent) -> None:
        self._conversation.show(SubagentEvent(self._card_id, event))
        match event:
            case MessageEnd(AssistantMessage(usage=Usage())):
                self._models.show_usage(self._models.used)
            case ToolStart(_, proposal):
                self._add(proposal.title)
            case ToolEnd(message) if message.result.is_error:
                self._add(f"{message.result.status}: {message.proposal.title if message.proposal else message.name}")
            case Notice(text):
                self._add(text)
            case MessageUpdate() | ToolUpdate():
                await self._drain()

    def _add(self, line: str) -> None:
        self._lines.append(headline(line))
        self._count += 1
        earlier = [f"({self._count - PROGRESS_LINES} earlier)"] if self._count > PROGRESS_LINES else []
        self._conversation.show(ToolUpdate(self._card_id, "\n".join([*earlier, *self._lines])))


async def permit_without_pausing(
    permit: Permit, invocation: Invocation | None, call: ToolCall, proposal: Proposal
) -> Decision:
    """For calls that are not in the stored context, and so cannot be resumed after a pause."""
    with invocation.waiting_for_person() if invocation else nullcontext():
        decision = await permit(call, proposal)
    return Deny(prompt("subagents/nobody_to_ask")) if isinstance(decision, Defer) else decision


def _progress(messages: Sequence[Message], roots: Roots) -> str:
    """The files that a sub-agent changed, and its latest words and steps. Empty if it took none."""
    changed, steps = set[str](), []
    for message in messages:
        if isinstance(message, AssistantMessage) and (said := without_thinking(message.text)):
            steps.append(abridge(said, MAX_STEP))
        elif isinstance(message, ToolMessage) and message.proposal:
            result = message.result
            changed |= {roots.display(each.path) for each in result.changes}
            changed |= {each.name for each in result.changed_paths}
            steps.append(f"{headline(message.proposal.title)} ({result.status}): {abridge(result.text, MAX_STEP)}")
    files = abridge(", ".join(sorted(changed)), MAX_STEP * PROGRESS_LINES) or "none"
    return prompt("subagents/progress", files=files, steps="\n".join(steps[-PROGRESS_LINES:])) if steps else ""


def _unsigned(message: Message) -> Message:
    """Signed thinking is bound to the system prompt and the tools, and a reply of no model is sent without it."""
    return replace(message, model="", usage=None) if isinstance(message, AssistantMessage) else message
