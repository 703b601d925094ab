"""Sub-agents: runs of the loop in a context of their own, which do one job and report.

A sub-agent shares its session's model, mode, rules and cost. It is never offered the tool that starts
another sub-agent. Unless the user defined it otherwise, the permission policy lets it change nothing.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace

import anyio

from acp_agent.extensions.agents import READ_TOOLS, CustomAgent
from acp_agent.extensions.folders import Unused
from acp_agent.extensions.hooks.sources import ShellHook
from acp_agent.guards.chain import guards
from acp_agent.guards.changed_files import ObservedChanges
from acp_agent.loop.events import LoopEvent, MessageEnd, MessageUpdate, Notice, ToolEnd, ToolStart, ToolUpdate
from acp_agent.loop.hooks import Context, Run
from acp_agent.loop.messages import AssistantMessage, Message, ToolMessage, ToolResult, UserMessage, without_thinking
from acp_agent.loop.outcomes import Failed, Outcome, Success, ToolLoopLimit
from acp_agent.loop.proposals import Proposal
from acp_agent.loop.run import run_loop
from acp_agent.loop.tools import Invocation, ToolError
from acp_agent.permissions.policy import Restriction
from acp_agent.prompts import prompt
from acp_agent.providers.registry import provider_of
from acp_agent.session.events import SubagentEvent, SubagentStarted
from acp_agent.session.runner import Pickers, Runner, never_pausing
from acp_agent.shortening import abridge
from acp_agent.tools.coordination import headline
from acp_agent.verification import PassingChecks
from acp_agent.workspace.roots import Roots

MAX_TASKS_AT_ONCE = 8
PROGRESS_LINES = 8
MAX_STEP = 400  # characters

_DEFAULT_AGENTS = ("", "task", "general-purpose", "explore", "default")  # what models call the built-in one


@dataclass(eq=False)
class Subagent:
    """One job and, once it has run, how that went."""

    runner: Runner
    title: str
    role: str  # follows the session's system prompt
    message: UserMessage
    history: Sequence[Message] = ()
    restriction: Restriction | None = "read-only"
    offers: Callable[[str], bool] = READ_TOOLS.__contains__  # picks its tools by name
    model: str | None = None
    name: str = "Explore"  # for hooks, which know the read-only one of Claude Code by this name
    hooks: Sequence[ShellHook] = ()

    outcome: Outcome = field(init=False)
    text: str = field(init=False)  # of its last reply
    result: ToolResult = field(init=False)
    is_whole: bool = field(init=False)  # the text is its whole answer

    async def run_on_card(self, summary: Callable[["Subagent"], str] | None = None) -> None:
        """For one that no tool call started. `summary` gives the card's text for a whole answer."""
        async with self.runner.conversation.card(Proposal(self.title, "think")) as card:
            self.runner.conversation.show(ToolStart(card.call, card.proposal))
            result = await self.run(card.call.id)
            card.result = ToolResult.of(summary(self)) if summary and self.is_whole else result

    async def run(self, card_id: str, invocation: Invocation | None = None) -> ToolResult:
        """Progress shows on the card. `invocation` is the tool call whose clock stops while the user is asked."""
        session, conversation, workspace = self.runner.session, self.runner.conversation, self.runner.workspace
        self._card_id, self._steps = card_id, list[str]()
        run = await self._new_run(invocation)
        conversation.show(SubagentStarted(card_id, self.title, self.message.text))
        # The parent never learns the ids of a sub-agent's jobs, so nobody could stop them later.
        with workspace.commands.temporary_jobs() if self.restriction != "read-only" else nullcontext():
            try:
                self.outcome = await run_loop(run, [self.message])
            finally:  # for an editor's replay; the model never sees them again
                session.store.save_subagent(session.id, card_id, conversation.masking.masked(run.added))
                progress = _progress(run.added, workspace.roots)
                if invocation:  # in case it was cancelled
                    invocation.output_so_far = progress
        # At its turn limit a sub-agent is asked for its best answer, which counts. At `max_cost` it cannot sum up.
        is_at_limit = isinstance(self.outcome, ToolLoopLimit)
        is_cut_off = is_at_limit and self.runner.models.costs.is_stopped
        self.text = without_thinking(run.last_turn.reply.text) if run.last_turn and not is_cut_off else ""
        self.is_whole = bool(self.text) and (is_at_limit or self.outcome == Success())
        result = self._result()
        self.result = result.with_remark(progress) if result.is_error and progress else result
        return self.result

    async def _new_run(self, invocation: Invocation | None) -> Run:
        runner, workspace, settings = self.runner, self.runner.workspace, self.runner.session.settings
        system = runner.conversation.context.system
        compactor = runner.models.new_compactor()
        system = workspace.permissions.for_reader(system) if self.restriction == "read-only" else system
        context = Context(f"{system}\n\n{workspace.masker.mask(self.role)}", list(self.history))
        permit = never_pausing(workspace.permissions.for_run(self.restriction), invocation)
        context.tools = runner.prefix.for_subagent(self.offers, context)
        guard_settings = replace(settings.guards, safe_state="off", progress_monitor=False)
        policies = [
            None if self.model else Pickers(runner.session, runner.models),
            ObservedChanges(workspace.files, workspace.loaded_history),
            compactor,
            *guards(guard_settings, workspace.roots, settings.plan.fork_turns),
            *runner.extensions.subagent_policies({"agent_id": self._card_id, "agent_type": self.name}, self.hooks),
            PassingChecks(workspace.checks) if self.restriction else workspace.checks,
            # The system prompt names the mode that the session began in. A restricted one's role states its limits.
            None if self.restriction else workspace.permissions,
        ]
        run = runner.models.new_run(context, policies, emit=self._on_event, permit=permit, started_by=invocation)
        run.model, run.result_bytes = self.model or run.model, compactor.result_bytes
        return run

    async def _on_event(self, event: LoopEvent) -> None:
        """Pass an event on, update the cost shown, and list the steps on the card."""
        conversation, models = self.runner.conversation, self.runner.models
        conversation.show(SubagentEvent(self._card_id, event))
        match event:
            case MessageEnd(AssistantMessage(usage=usage)) if usage:
                models.show_usage(models.used)
            case ToolStart(_, Proposal(title=text)) | Notice(text):
                self._list_step(text)
            case ToolEnd(message) if message.result.is_error:
                title = message.proposal.title if message.proposal else message.name
                self._list_step(f"{message.result.status}: {title}")
            case MessageUpdate() | ToolUpdate():
                await conversation.frontend.drain()

    def _list_step(self, text: str) -> None:
        self._steps.append(headline(text))
        earlier = [f"({len(self._steps) - PROGRESS_LINES} earlier)"] if len(self._steps) > PROGRESS_LINES else []
        self.runner.conversation.show(ToolUpdate(self._card_id, "\n".join(earlier + self._steps[-PROGRESS_LINES:])))

    def _result(self) -> ToolResult:
        match self.outcome:
            case Success("rejected"):  # ends the parent's run, as its own rejected call would
                return replace(ToolResult.of(prompt("permissions/rejected"), "rejected"), terminate=True)
            case Failed(error):
                return ToolResult.of(f"The sub-agent failed: {error}", "error")
            case Success("refusal"):
                return ToolResult.of("The sub-agent refused to answer.", "error")
            case _ if not self.text:
                why = "was stopped by `max_cost`" if self.runner.models.costs.is_stopped else "gave no answer"
                return ToolResult.of(f"The sub-agent {why}.", "error")
            case Success("finished"):
                return ToolResult.of(self.text)
        return ToolResult.of(f"{self.text}\n\n{prompt('subagents/cut_short')}")


class Delegation:
    """Answers the calls of the `task` tool."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._readers = anyio.Semaphore(MAX_TASKS_AT_ONCE)
        self._editors = anyio.Semaphore(1)

    async def answer(self, name: str, title: str, question: str, invocation: Invocation) -> ToolResult:
        agents = {agent.name.lower(): agent for agent in self._runner.extensions.agents}
        subagent = Subagent(self._runner, title, prompt("subagents/task"), UserMessage.of(question))
        if agent := agents.get("-".join(name.lower().split())):
            self._customize(subagent, agent)
        elif name.lower() not in _DEFAULT_AGENTS:
            known = ", ".join(agents) or "none"
            raise ToolError(f"There is no agent `{name}`. Leave `agent` out, or use one of: {known}.")
        slots = self._readers if subagent.restriction else self._editors
        with invocation.waiting_for_person():  # the wait is not part of its own time
            await slots.acquire()
        try:
            return await subagent.run(invocation.call.id, invocation)
        finally:
            slots.release()

    def _customize(self, subagent: Subagent, agent: CustomAgent) -> None:
        runner = self._runner
        subagent.name, subagent.hooks = agent.name, agent.hooks
        subagent.role = prompt("subagents/custom", name=agent.name, prompt=agent.prompt)
        subagent.model = agent.model and self._model_of(agent, agent.model)
        subagent.offers = lambda tool: agent.offers(tool, *runner.workspace.policy.own_names.get(tool, ()))
        mcp = runner.extensions.mcp
        reachable = (*runner.conversation.context.tools, *(mcp.tools() if mcp.index_tools else ()))
        offered = {tool.name for tool in reachable if subagent.offers(tool.name)}
        if agent.may_change and not offered <= READ_TOOLS - {"bash"}:
            subagent.restriction = None

    def _model_of(self, agent: CustomAgent, name: str) -> str | None:
        """A short name such as `haiku` means the first model of the session's provider that has it in its id."""
        session = self._runner.session
        providers = session.providers
        prefix = f"{provider_of(session.model)}/"
        ids = (session.model, *(info.id for info in providers.choices() if info.id.startswith(prefix)))
        model = name if "/" in name else next((id for id in ids if name.lower() in id.lower()), "")
        with suppress(ValueError):
            providers.check(model)
            if not providers.missing_key(model):
                self._runner.models.preload(model)
                return model
        reason = f"{agent.path} names the model `{name}`, which is not set up here."
        self._runner.conversation.warn(Unused(f"{reason} It uses the session's model."))
        return None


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
