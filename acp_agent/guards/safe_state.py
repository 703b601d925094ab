"""When failures pile up on unverified edits, points the model back to the last state that passed a check."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from acp_agent.guards.settings import GuardSettings
from acp_agent.loop.events import ToolEnd, ToolProposed, ToolStart
from acp_agent.loop.hooks import Hooks, Run, Stop, Turn
from acp_agent.loop.messages import Note, Text, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.outcomes import Success
from acp_agent.loop.proposals import Allow, Deny, FileChange, Location, Proposal
from acp_agent.prompts import prompt
from acp_agent.verification import Verification

if TYPE_CHECKING:
    from acp_agent.changes.record import UndoReport

log = logging.getLogger(__name__)


class StateRestorer(Protocol):
    async def mark(self) -> Any:
        """Name the present state of the files."""

    async def changes_to(self, mark: Any) -> Sequence[FileChange]:
        """What `restore` would do: `old` is the text now, and `new` the text at the mark."""

    async def restore(self, mark: Any) -> UndoReport: ...


class _RestoreResult(NamedTuple):
    restored: Sequence[str] = ()  # the files that are again as they were at the check
    left_alone: Sequence[str] = ()
    rejected: bool = False


class SafeState(Hooks):
    """Watches the checks. `Recovery`, which keeps the score, says when to abort."""

    def __init__(self, settings: GuardSettings, restorer: StateRestorer | None) -> None:
        self._restorer = restorer if settings.safe_state == "auto" else None
        self._aborts_left = settings.safe_state_aborts
        self._verification = Verification()
        self._passed_check = ""
        self._edits_when_passed = 0
        self._mark: Any = None
        self._stop: Stop | None = None

    async def after_tool_call(self, run: Run, message: ToolMessage) -> None:
        if not self._verification.record(message):
            return
        self._passed_check, self._edits_when_passed = self._verification.last_check, self._verification.edits
        try:
            self._mark = await self._restorer.mark() if self._restorer else None
        except Exception:
            log.exception("Could not mark the state that passed")
            self._mark = None

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        return self._stop

    async def abort(self, run: Run, failures: str) -> Note | None:
        if not (self._aborts_left and self._passed_check and self._verification.edits > self._edits_when_passed):
            return None
        self._aborts_left -= 1
        restore = await self._go_back(run)
        if restore.restored and not restore.left_alone:
            self._edits_when_passed = self._verification.edits
        state, summary = self._describe(restore)
        text = prompt("guards/safe_state", failures=failures, check=self._passed_check, state=state)
        return Note("safe-state", text, summary=summary, data={"rejected": True} if restore.rejected else None)

    def _describe(self, restore: _RestoreResult) -> tuple[str, str]:
        """Where the files stand: for the model, and for the user."""
        passed = f"`{self._passed_check}` passed"
        if not restore.restored:
            summary = f"Too many failures since {passed}, so the model is asked for a new approach."
            return prompt("guards/not_restored"), summary
        restored, others = ", ".join(restore.restored), ", ".join(restore.left_alone)
        summary = f"Too many failures: the files are back to where {passed}"
        if others:
            return prompt("guards/partly_restored", files=restored, others=others), f"{summary}, except {others}."
        return prompt("guards/restored", files=restored), f"{summary}."

    async def _go_back(self, run: Run) -> _RestoreResult:
        if self._restorer is None or self._mark is None:
            return _RestoreResult()
        try:
            changes = tuple(await self._restorer.changes_to(self._mark))
            return await self._restore_as_an_edit(run, self._restorer, changes) if changes else _RestoreResult()
        except Exception:
            log.exception("Could not restore the state that passed")
            return _RestoreResult()

    async def _restore_as_an_edit(
        self, run: Run, restorer: StateRestorer, changes: tuple[FileChange, ...]
    ) -> _RestoreResult:
        """The policy, its rules for `edit` and the user all see an ordinary edit, with its own card."""
        call = ToolCall("edit", {})
        locations = tuple(Location(change.path) for change in changes)
        title = f"Restore the files to where `{self._passed_check}` passed"
        proposal = Proposal(title, "edit", locations=locations, changes=changes)
        result = ToolResult.of("The restore did not finish; some files may have been restored.", "error")
        restore = _RestoreResult()
        try:
            await run.emit(ToolProposed(call, proposal))
            match decision := await run.permit(call, proposal):
                case Allow() if decision.changes in (None, changes):  # only the whole state is known to pass
                    await run.emit(ToolStart(call, proposal))
                    result, restore = _result_of(await restorer.restore(self._mark), changes)
                case Deny():
                    self._stop = Stop(Success("rejected")) if decision.ends_run else None
                    result = ToolResult.of(decision.reason, "rejected" if decision.by_user else "denied")
                    restore = _RestoreResult(rejected=decision.by_user)
                case _:
                    result = ToolResult.of("Nothing was restored: it needs approval as a whole.", "skipped")
        finally:
            await run.emit(ToolEnd(ToolMessage(call.id, call.name, result, proposal=proposal)))
        return restore


def _result_of(report: UndoReport, proposed: Sequence[FileChange]) -> tuple[ToolResult, _RestoreResult]:
    """A file that was left alone may yet have gone part of the way back."""
    changed = [str(path) for path in (*report.restored, *report.removed)]
    reasons = {str(each.path): each.reason for each in report.left_alone}
    text = "\n".join(f"Left alone {path}: {reason}." for path, reason in reasons.items()) or "Restored."
    made = tuple(change for change in proposed if change.path in changed)
    result = ToolResult((Text(text),), changes=made) if made else ToolResult.of(text, "error")
    return result, _RestoreResult([path for path in changed if path not in reasons], list(reasons))
