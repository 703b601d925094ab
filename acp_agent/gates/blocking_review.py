"""Sends the serious findings of a code review back to the model, and shows the user the rest."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from acp_agent.gates.review import Finding, Review, list_findings, review_changes
from acp_agent.gates.settings import GateSettings
from acp_agent.gates.transcript import MAX_MESSAGE, abridge, request_of
from acp_agent.loop.events import MessageEnd, Notice
from acp_agent.loop.messages import Aside, AssistantMessage, Note, ToolMessage
from acp_agent.loop.model import Complete
from acp_agent.loop.proposals import FileChange
from acp_agent.loop.state import Run
from acp_agent.prompts import prompt
from acp_agent.workspace.roots import Roots

GetChanges: TypeAlias = Callable[[], Awaitable[Sequence[FileChange]]]


@dataclass(eq=False)
class BlockingReview:
    name = "code review"

    settings: GateSettings
    judge: Complete
    changes: GetChanges
    roots: Roots
    _rounds: int = 0
    _reviewed: Sequence[FileChange] = ()  # changes that need no further review
    _sent_back_at: int | None = None  # in `run.added`
    _shown: set[Finding] = field(default_factory=set)

    async def object_to_stop(self, run: Run) -> Note | None:
        if not any(isinstance(message, ToolMessage) for message in run.added):
            return None
        changes = tuple(await self.changes())
        if changes == self._reviewed:
            return None
        self._reviewed = changes  # also if the judge fails
        review = await review_changes(
            self.judge,
            changes,
            await request_of(run),
            roots=self.roots,
            settings=self.settings,
            answer=self._answer(run),
        )
        may_block = self._rounds < self.settings.review_rounds and not review.unverified
        serious = [finding for finding in review.findings if finding.is_serious and may_block]
        await self._show(run, review, except_for=serious)
        if not serious:
            return None
        self._rounds += 1
        self._reviewed, self._sent_back_at = (), len(run.added)
        listing = list_findings(serious)
        summary = f"Code review sent these back ({self._rounds} of {self.settings.review_rounds}):\n\n{listing}"
        return Note("code-review", prompt("gates/review_blocking", findings=listing), summary=summary)

    def _answer(self, run: Run) -> str:
        """What the model has said since the last findings, where it may have justified them."""
        since = run.added[self._sent_back_at :] if self._sent_back_at else []
        said = "\n".join(message.text for message in since if isinstance(message, AssistantMessage))
        return abridge(said.strip(), MAX_MESSAGE)

    async def _show(self, run: Run, review: Review, except_for: Sequence[Finding]) -> None:
        rest = tuple(finding for finding in review.findings if finding not in except_for and finding not in self._shown)
        self._shown.update(rest)
        if rest:  # as a message, since an editor may drop a notice
            await run.emit(MessageEnd(Aside("agent", replace(review, findings=rest).report)))
        elif review.cut and not review.findings:
            await run.emit(Notice(review.report))
