"""Forks: runs of the loop in a context of their own, which look and report.

A fork shares its session's model, mode, rules and cost. It is offered few tools, never one that starts
another fork, and the permission policy denies it the rest. Only its answer outlives it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import anyio

from acp_agent.guards.chain import guards
from acp_agent.loop.events import LoopEvent, MessageEnd, MessageUpdate, Notice, ToolEnd, ToolStart, ToolUpdate
from acp_agent.loop.hooks import Chain, Hooks
from acp_agent.loop.messages import AssistantMessage, Message, ToolCall, ToolResult, Usage, UserMessage
from acp_agent.loop.outcomes import Failed, Outcome, Success, ToolLoopLimit
from acp_agent.loop.proposals import Decision, Defer, Deny, Proposal
from acp_agent.loop.run import run_loop
from acp_agent.loop.state import Context, Run
from acp_agent.loop.tools import Invocation, Permit, Tool
from acp_agent.permissions.policy import Restriction
from acp_agent.prompts import prompt
from acp_agent.session.events import SubagentEvent, SubagentStarted
from acp_agent.session.steering import Pickers
from acp_agent.tools.ask_user import headline
from acp_agent.tools.read import read_tool
from acp_agent.workspace.files.tracker import FileTracker

if TYPE_CHECKING:
    from acp_agent.session.runtime import Runtime

MAX_TASKS_AT_ONCE = 8
PROGRESS_LINES = 8

_READ_TOOLS = frozenset({"read", "grep", "find_files", "list_dir", "lsp", "skill"})
_TOOLS: dict[Restriction, frozenset[str]] = {"read-only": _READ_TOOLS, "no-edits": _READ_TOOLS | {"bash", "job"}}


@dataclass(frozen=True, slots=True)
class SubagentTask:
    title: str
    role: str  # follows the session's system prompt
    task: UserMessage
    _: KW_ONLY
    history: Sequence[Message] = ()
    restriction: Restriction = "read-only"


@dataclass(frozen=True, slots=True)
class SubagentReport:
    outcome: Outcome
    text: str  # of the last reply

    @property
    def is_whole(self) -> bool:
        """At its turn limit a fork is asked for its best answer, which counts."""
        return bool(self.text) and (self.outcome == Success() or isinstance(self.outcome, ToolLoopLimit))

    def as_result(self) -> ToolResult:
        match self.outcome:
            case Success("rejected"):  # ends the parent's turn, as its own rejected call would
                return replace(ToolResult.of(prompt("permissions/rejected"), "rejected"), terminate=True)
            case Failed(error):
                return ToolResult.of(f"The sub-agent failed: {error}", "error")
            case Success("refusal"):
                return ToolResult.of("The sub-agent refused to answer.", "error")
            case _ if not self.text:
                return ToolResult.of("The sub-agent gave no answer.", "error")
            case Success("finished"):
                return ToolResult.of(self.text)
            case _:
                return ToolResult.of(f"{self.text}\n\n{prompt('subagents/cut_short')}")


class Subagents:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._tasks_at_once = anyio.Semaphore(MAX_TASKS_AT_ONCE)

    async def answer(self, title: str, question: str, invocation: Invocation) -> ToolResult:
        async with self._tasks_at_once:
            brief = SubagentTask(title, prompt("subagents/task"), UserMessage.of(question))
            return (await self.run(brief, invocation.call.id, invocation)).as_result()

    async def run(self, brief: SubagentTask, card_id: str, invocation: Invocation | None = None) -> SubagentReport:
        """Progress shows on the card. `invocation` is the tool call whose clock stops while the user is asked."""
        runtime, session = self._runtime, self._runtime.session
        compactor = runtime.models.new_compactor()
        context = Context(
            f"{runtime.thread.context.system}\n\n{brief.role}",
            [_unsigned(message) for message in brief.history],
            await self._tools(brief.restriction, compactor.result_bytes),
        )
        run = Run(
            context,
            session.model,
            session.providers.stream,
            Chain(Pickers(session, runtime.models.prepare), compactor, *self._policies()),
            permit=partial(fork_permit, runtime.bench.gatekeeper.restricted(brief.restriction), invocation),
            emit=_SubagentProgress(runtime, card_id).hear,
            options=runtime.models.options(),
            sequential=session.settings.sequential_tools,
        )
        runtime.thread.show(SubagentStarted(card_id, brief.title, brief.task.text))
        # The parent never learns the ids of a fork's jobs, so nobody could stop them later.
        with runtime.bench.jobs.temporary() if "bash" in _TOOLS[brief.restriction] else nullcontext():
            outcome = await run_loop(run, [brief.task])
        return SubagentReport(outcome, run.last_turn.reply.text.strip() if run.last_turn else "")

    async def _tools(self, restriction: Restriction, cap: Callable[[str], int]) -> list[Tool]:
        runtime = self._runtime
        # `write` replaces only a file that the model has read, and the parent never sees what a fork reads.
        files = copy(runtime.bench.files)
        files.tracker = FileTracker()
        tools = {tool.name: tool for tool in (*await runtime.addons.own_tools(cap), *runtime.bench.tools(cap))}
        tools["read"] = read_tool(files, partial(cap, "read"))
        offered = (tool.name for tool in runtime.thread.context.tools)
        return [tools[name] for name in offered if name in _TOOLS[restriction] and name in tools]

    def _policies(self) -> list[Hooks]:
        runtime, settings = self._runtime, self._runtime.session.settings
        without_edits = settings.guards.model_copy(update={"safe_state": "off", "progress_monitor": False})
        own = guards(without_edits, roots=runtime.bench.roots, max_turns=settings.plan.fork_turns)
        return [*own, *runtime.addons.subagent_policies()]


class _SubagentProgress:
    """Passes a fork's events on, charges its replies, and sums up its steps on its card."""

    def __init__(self, runtime: Runtime, card_id: str) -> None:
        self._runtime = runtime
        self._card_id = card_id
        self._lines: deque[str] = deque(maxlen=PROGRESS_LINES)
        self._count = 0

    async def hear(self, event: LoopEvent) -> None:
        runtime = self._runtime
        runtime.thread.show(SubagentEvent(self._card_id, event))
        match event:
            case MessageEnd(AssistantMessage(usage=Usage() as usage, model=model)):
                runtime.models.charge(model, usage)
                runtime.models.show_usage(runtime.models.used)
            case ToolStart(_, proposal):
                self._add(proposal.title)
            case ToolEnd(message) if message.result.is_error:
                self._add(f"{message.result.status}: {message.proposal.title if message.proposal else message.name}")
            case Notice(text):
                self._add(text)
            case MessageUpdate() | ToolUpdate():
                await runtime.frontend.drain()

    def _add(self, line: str) -> None:
        self._lines.append(headline(line))
        self._count += 1
        earlier = [f"({self._count - PROGRESS_LINES} earlier)"] if self._count > PROGRESS_LINES else []
        self._runtime.thread.show(ToolUpdate(self._card_id, "\n".join([*earlier, *self._lines])))


async def fork_permit(permit: Permit, invocation: Invocation | None, call: ToolCall, proposal: Proposal) -> Decision:
    """A fork is not stored, so it cannot pause for an answer that comes later."""
    with invocation.waiting_for_person() if invocation else nullcontext():
        decision = await permit(call, proposal)
    return Deny(prompt("subagents/nobody_to_ask")) if isinstance(decision, Defer) else decision


def _unsigned(message: Message) -> Message:
    """Signed thinking is bound to the system prompt and the tools, and a reply of no model is sent without it."""
    return replace(message, model="", usage=None) if isinstance(message, AssistantMessage) else message
