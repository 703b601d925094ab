"""When failures pile up on unverified edits, points the model back to the last state that passed a check."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from acp_agent.changes.record import UndoReport
from acp_agent.guards.settings import GuardSettings
from acp_agent.loop.events import ToolEnd, ToolProposed, ToolStart
from acp_agent.loop.hooks import Hooks, Run, Stop, Turn
from acp_agent.loop.messages import Note, Text, ToolCall, ToolMessage, ToolResult
from acp_agent.loop.outcomes import Success
from acp_agent.loop.proposals import Allow, Deny, FileChange, Location, Proposal
from acp_agent.prompts import prompt
from acp_agent.verification import Verification

if TYPE_CHECKING:
    from acp_agent.changes.undo import Undoer

log = logging.getLogger(__name__)

UndoerSource: TypeAlias = Callable[[], "Undoer"]  # undo loads on first use


class SafeState(Hooks):
    """Watches the checks. `Recovery`, which keeps the score, says when to abort."""

    def __init__(self, settings: GuardSettings, undoer: UndoerSource | None) -> None:
        self._undoer = undoer if settings.safe_state == "auto" else None
        self._aborts_left = settings.safe_state_aborts
        self._verification = Verification()
        self._passed_check = ""
        self._edits_when_passed = 0
        self._mark: int | None = None
        self._stop: Stop | None = None

    async def after_tool_call(self, run: Run, message: ToolMessage) -> None:
        if not self._verification.record(message):
            return
        self._passed_check, self._edits_when_passed = self._verification.last_check, self._verification.edits
        try:
            self._mark = await self._undoer().mark() if self._undoer else None
        except Exception:
            log.exception("Could not mark the state that passed")
            self._mark = None

    async def should_stop_after_turn(self, run: Run, turn: Turn) -> Stop | None:
        return self._stop

    async def abort(self, run: Run, failures: str) -> Note | None:
        if not (self._aborts_left and self._passed_check and self._verification.edits > self._edits_when_passed):
            return None
        self._aborts_left -= 1
        report, is_rejected = UndoReport(), False
        try:
            if self._undoer and self._mark is not None:
                report, is_rejected = await self._go_back(run, self._undoer(), self._mark)
        except Exception:
            log.exception("Could not restore the state that passed")
        left = dict.fromkeys(each.path for each in report.left_alone)  # these may have gone part of the way back
        restored = ", ".join(str(path) for path in report.changed if path not in left)
        summary = f"Too many failures: the files are back to where `{self._passed_check}` passed"
        if not restored:
            state = prompt("guards/not_restored")
            summary = f"Too many failures since `{self._passed_check}` passed, so the model is asked for a new approach"
        elif others := ", ".join(map(str, left)):
            state = prompt("guards/partly_restored", files=restored, others=others)
            summary += f", except {others}"
        else:
            state = prompt("guards/restored", files=restored)
            self._edits_when_passed = self._verification.edits
        text = prompt("guards/safe_state", failures=failures, check=self._passed_check, state=state)
        return Note("safe-state", text, summary=f"{summary}.", data={"rejected": True} if is_rejected else None)

    async def _go_back(self, run: Run, undoer: "Undoer", mark: int) -> tuple[UndoReport, bool]:
        """Also says whether the user rejected it. They, the policy and its rules all see an ordinary edit."""
        report, call = UndoReport(), ToolCall("edit", {})
        if not (changes := tuple(await undoer.changes_to(mark))):
            return report, False
        title = f"Restore the files to where `{self._passed_check}` passed"
        proposal = Proposal(title, "edit", locations=tuple(Location(each.path) for each in changes), changes=changes)
        result = ToolResult.of("The restore did not finish; some files may have been restored.", "error")
        try:
            await run.emit(ToolProposed(call, proposal))
            match decision := await run.permit(call, proposal):
                case Allow() if decision.changes in (None, changes):  # only the whole state is known to pass
                    await run.emit(ToolStart(call, proposal))
                    result = _result_of(report := await undoer.restore(mark), changes)
                case Deny():
                    self._stop = Stop(Success("rejected")) if decision.ends_run else None
                    result = ToolResult.of(decision.reason, "rejected" if decision.by_user else "denied")
                case _:
                    result = ToolResult.of("Nothing was restored: it needs approval as a whole.", "skipped")
        finally:
            await run.emit(ToolEnd(ToolMessage(call.id, call.name, result, proposal=proposal)))
        return report, result.status == "rejected"


def _result_of(report: UndoReport, proposed: tuple[FileChange, ...]) -> ToolResult:
    text = "\n".join(f"Left alone {path}: {reason}." for path, reason in report.left_alone) or "Restored."
    changed = set(map(str, report.changed))
    made = tuple(change for change in proposed if change.path in changed)
    return ToolResult((Text(text),), changes=made) if made else ToolResult.of(text, "error")
