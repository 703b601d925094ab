"""Sub-agents: runs of the loop in a context of their own, which investigate and report.

A sub-agent shares its session's model, mode, rules and cost. It is offered few tools, never one that starts
another sub-agent, and the permission policy denies it the rest. Only its answer is kept.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial

import anyio

from acp_agent.loop.events import LoopEvent, MessageEnd, MessageUpdate, Notice, ToolEnd, ToolStart, ToolUpdate
from acp_agent.loop.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
    without_thinking,
)
from acp_agent.loop.outcomes import Failed, Outcome, Success, ToolLoopLimit
from acp_agent.loop.proposals import Decision, Defer, Deny, Proposal
from acp_agent.loop.run import run_loop
from acp_agent.loop.state import Context
from acp_agent.loop.tools import Invocation, Permit
from acp_agent.permissions.policy import Restriction
from acp_agent.prompts import prompt
from acp_agent.session.base import SessionBase
from acp_agent.session.conversation import Conversation
from acp_agent.session.events import SubagentEvent, SubagentStarted
from acp_agent.session.extensions import Extensions
from acp_agent.session.models import Models
from acp_agent.session.policies import subagent_policies
from acp_agent.session.tools import ToolSet
from acp_agent.session.workspace import SessionWorkspace
from acp_agent.tools.ask_user import headline

MAX_TASKS_AT_ONCE = 8
PROGRESS_LINES = 8

_READ_TOOLS = frozenset({"read", "grep", "find_files", "list_dir", "lsp", "skill"})
_TOOLS: dict[Restriction, frozenset[str]] = {"read-only": _READ_TOOLS, "no-edits": _READ_TOOLS | {"bash", "job"}}


@dataclass(frozen=True, slots=True)
class SubagentTask:
    title: str
    role: str  # follows the session's system prompt
    message: UserMessage
    _: KW_ONLY
    history: Sequence[Message] = ()
    restriction: Restriction = "read-only"


@dataclass(frozen=True, slots=True)
class SubagentReport:
    outcome: Outcome
    text: str  # of the last reply

    @property
    def is_whole(self) -> bool:
        """At its turn limit a sub-agent is asked for its best answer, which counts."""
        return bool(self.text) and (self.outcome == Success() or isinstance(self.outcome, ToolLoopLimit))

    def as_result(self) -> ToolResult:
        match self.outcome:
            case Success("rejected"):  # ends the parent's run, as its own rejected call would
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

    async def answer(self, title: str, question: str, invocation: Invocation) -> ToolResult:
        async with self._slots:
            task = SubagentTask(title, prompt("subagents/task"), UserMessage.of(question))
            return (await self.run(task, invocation.call.id, invocation)).as_result()

    async def run(self, task: SubagentTask, card_id: str, invocation: Invocation | None = None) -> SubagentReport:
        """Progress shows on the card. `invocation` is the tool call whose clock stops while the user is asked."""
        workspace, compactor = self.workspace, self.models.new_compactor()
        context = Context(
            f"{self.conversation.context.system}\n\n{task.role}",
            [_unsigned(message) for message in task.history],
        )
        context.tools = await self.tools.for_subagent(_TOOLS[task.restriction], context, compactor.result_bytes)
        run = self.models.new_run(
            context,
            subagent_policies(self.session, workspace, self.extensions, self.models, compactor),
            emit=_SubagentProgress(self, card_id).on_event,
            permit=partial(subagent_permit, workspace.permissions.restricted(task.restriction), invocation),
        )
        self.conversation.show(SubagentStarted(card_id, task.title, task.message.text))
        # The parent never learns the ids of a sub-agent's jobs, so nobody could stop them later.
        with workspace.jobs.temporary() if "bash" in _TOOLS[task.restriction] else nullcontext():
            outcome = await run_loop(run, [task.message])
        return SubagentReport(outcome, without_thinking(run.last_turn.reply.text) if run.last_turn else "")

    async def run_on_card(
        self, task: SubagentTask, result_of: Callable[[SubagentReport], ToolResult] = SubagentReport.as_result
    ) -> SubagentReport:
        """Run a sub-agent that no tool call started."""
        with self.conversation.card(Proposal(task.title, "think")) as card:
            self.conversation.show(ToolStart(card.call, card.proposal))
            report = await self.run(task, card.call.id)
            card.result = result_of(report)
        return report


class _SubagentProgress:
    """Passes a sub-agent's events on, charges its replies, and lists its steps on its card."""

    def __init__(self, parent: Subagents, card_id: str) -> None:
        self._conversation, self._models, self._drain = parent.conversation, parent.models, parent.drain
        self._card_id = card_id
        self._lines: deque[str] = deque(maxlen=PROGRESS_LINES)
        self._count = 0

    async def on_event(self, event: LoopEvent) -> None:
        self._conversation.show(SubagentEvent(self._card_id, event))
        match event:
            case MessageEnd(AssistantMessage(usage=Usage() as usage, model=model)):
                self._models.charge(model, usage)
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


async def subagent_permit(
    permit: Permit, invocation: Invocation | None, call: ToolCall, proposal: Proposal
) -> Decision:
    """A sub-agent is not stored, so it cannot pause for an answer that comes later."""
    with invocation.waiting_for_person() if invocation else nullcontext():
        decision = await permit(call, proposal)
    return Deny(prompt("subagents/nobody_to_ask")) if isinstance(decision, Defer) else decision


def _unsigned(message: Message) -> Message:
    """Signed thinking is bound to the system prompt and the tools, and a reply of no model is sent without it."""
    return replace(message, model="", usage=None) if isinstance(message, AssistantMessage) else message
