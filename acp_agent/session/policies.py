"""The policies of a run, in the order in which their hooks are asked, and those that bring in what the user does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from acp_agent.extensions.lsp.manager import EditErrors
from acp_agent.gates.chain import Finalization, finalization_gates
from acp_agent.gates.verifier import CheckRecord
from acp_agent.guards.chain import guards
from acp_agent.guards.observed_changes import ObservedChanges
from acp_agent.guards.outside_changes import OutsideChanges
from acp_agent.loop.hooks import Context, Hooks, NextTurn, Run, Stop, Turn, apply_next_turn, with_added
from acp_agent.loop.messages import Message, ToolCall, ToolResult
from acp_agent.loop.outcomes import Success
from acp_agent.permissions.enforcer import PermissionNotes
from acp_agent.prompts import prompt
from acp_agent.session.base import SessionBase
from acp_agent.session.conversation import Conversation
from acp_agent.session.extensions import Extensions
from acp_agent.session.inbox import Inbox, ReadPrompt, Rejection
from acp_agent.session.models import Models
from acp_agent.session.workspace import SessionWorkspace
from acp_agent.tools.job import JobNotices, RunningJobs


def main_policies(
    session: SessionBase,
    conversation: Conversation,
    workspace: SessionWorkspace,
    extensions: Extensions,
    models: Models,
    callers: Sequence[Hooks],
) -> list[Hooks]:
    """`callers` come after repair, so they see final names, and before the gates, so their follow-ups go first."""
    settings, prompt = session.settings, session.inbox.current
    workspace.checks = CheckRecord()
    extended = extensions.policies()
    readers = [workspace.checks, *(each for each in extended if isinstance(each, EditErrors))]
    return [
        *([RejectPausedCall(prompt.rejection)] if prompt and prompt.rejection else []),
        Pickers(session, models.preload),
        PermissionNotes(workspace.permissions.describe),
        JobNotices(workspace.commands, workspace.checks.after_tool_call),
        ObservedChanges(workspace.files, workspace.loaded_history, readers),
        ReviewNotes(conversation),
        OutsideChanges(workspace.files, hides=workspace.policy.hides),
        models.compactor,
        RunningJobs(workspace.jobs),
        *guards(
            settings.guards,
            roots=workspace.roots,
            max_turns=settings.max_turns,
            checkpoints=workspace,
        ),
        *callers,
        *extended,
        *([Finalization([extensions.shell_hooks], settings.max_turns)] if extensions.shell_hooks else []),
        *finalization_gates(
            settings.gates,
            roots=workspace.roots,
            max_turns=settings.max_turns,
            critic=models.judge and extensions.files.with_project_instructions(models.judge),
            goal_judge=extensions.files.with_project_instructions(models.judge or models.completer()),
            code_review=settings.code_review,
            changes=workspace.changes_for_review,
            goal=lambda: conversation.state.goal,
            on_goal_met=lambda: conversation.set_goal(None),
            record=workspace.checks,
        ),
    ]


@dataclass(eq=False)
class Steering(Hooks):
    """Goes last in the chain: nothing may be awaited between taking a message and adding it."""

    inbox: Inbox
    read: ReadPrompt
    limit: int | None
    at_once: bool  # also take what is waiting before the first request

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        return await self.inbox.take_steering(self.read, self.limit) if run.last_turn or self.at_once else ()


@dataclass(eq=False)
class ReviewNotes(Hooks):
    """Brings in what the user rejects during a run. It adds them just before a request, and so never causes one."""

    conversation: Conversation

    async def transform_context(self, run: Run, context: Context) -> Context:
        notes = self.conversation.take_notes("review")
        for note in notes:
            await run.add(note)
        return with_added(run, context, notes) if notes else context


class Pickers(Hooks):
    """Applies the user's model and thinking level only when they change, so that another policy's swap stays."""

    def __init__(self, session: SessionBase, preload: Callable[[str], None]) -> None:
        self._session = session
        self._preload = preload
        self._applied = NextTurn(model=session.model, thinking=session.thinking)

    async def prepare_next_turn(self, run: Run, turn: Turn) -> NextTurn | None:
        return self._change()

    async def transform_context(self, run: Run, context: Context) -> Context:
        await apply_next_turn(run, self._change())  # a choice made while a gate or a compaction was at work
        return context

    def _change(self) -> NextTurn | None:
        chosen = NextTurn(model=self._session.model, thinking=self._session.thinking)
        if chosen == self._applied:
            return None
        self._applied = chosen
        self._preload(self._session.model)
        return chosen


class RejectPausedCall(Hooks):
    """This is a hook and not an approver's answer, since a wider mode or a new grant may mean that nobody is asked."""

    def __init__(self, rejection: Rejection) -> None:
        self._call_id, self._ends_run = rejection

    async def before_tool_call(self, run: Run, call: ToolCall) -> ToolResult | None:
        if call.id == self._call_id:
            return ToolResult.of(prompt("permissions/rejected"), "rejected")
        return ToolResult.of(prompt("permissions/after_rejection"), "skipped") if self._ends_run else None

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        return Stop(Success("rejected")) if self._ends_run else None
