"""Code review outside the loop: in the background after a prompt, and on demand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from acp_agent.gates.judge import JudgeError
from acp_agent.gates.review import Review, review_changes, review_note
from acp_agent.loop.events import Notice
from acp_agent.loop.proposals import FileChange

if TYPE_CHECKING:
    from acp_agent.session.runtime import Runtime


async def review_for_user(runtime: Runtime, changes: Sequence[FileChange], request: str) -> Review:
    """The model reads the findings ahead of the next prompt. Raises JudgeError."""
    judge = runtime.models.judge or runtime.models.asking()
    settings = runtime.session.settings.gates
    changes = runtime.bench.fit_for_review(changes)
    review = await review_changes(judge, changes, request, roots=runtime.bench.roots, settings=settings)
    if review.findings:
        runtime.thread.leave_note(review_note(review))
    return review


async def review_turn(runtime: Runtime, request: str) -> None:
    try:
        review = await review_for_user(runtime, await runtime.bench.turn_changes(), request)
    except JudgeError as error:
        runtime.thread.warn(f"The code review was skipped: {error}")
    else:
        if review.files:
            runtime.thread.record(Notice(review.report, "warning" if review.findings else "info"))
