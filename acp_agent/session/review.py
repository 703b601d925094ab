"""Code review outside the loop: in the background after a prompt, and on demand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import anyio

from acp_agent.gates.judge import JudgeError
from acp_agent.gates.review import Review, review_changes, review_note
from acp_agent.loop.events import Notice
from acp_agent.loop.messages import UserMessage
from acp_agent.loop.proposals import FileChange
from acp_agent.session.base import SessionBase
from acp_agent.session.conversation import Conversation
from acp_agent.session.models import Models
from acp_agent.session.workspace import SessionWorkspace


@dataclass(eq=False)
class Reviewer:
    session: SessionBase
    conversation: Conversation
    workspace: SessionWorkspace
    models: Models
    in_background: Callable[..., None]
    _running: list[anyio.Event] = field(default_factory=list, init=False)

    async def review(self, changes: Sequence[FileChange], request: str) -> Review:
        """The model reads the findings before the next prompt. Raises JudgeError."""
        judge, workspace = self.models.judge or self.models.completer(), self.workspace
        visible = await self.models.visible([UserMessage.of(request)])
        request = "\n\n".join(message.text for message in visible if isinstance(message, UserMessage))
        changes = workspace.fit_for_review(changes)
        review = await review_changes(
            judge, changes, request, roots=workspace.roots, settings=self.session.settings.gates
        )
        if review.findings:
            self.conversation.leave_note(review_note(review))
        return review

    def start_advisory_review(self, request: str) -> None:
        if self.models.judge and self.session.settings.code_review == "advisory":
            self._running.append(done := anyio.Event())
            self.in_background(self._advise, request, done)

    async def wait(self) -> None:
        while self._running:
            await self._running[0].wait()

    async def _advise(self, request: str, done: anyio.Event) -> None:
        try:
            review = await self.review(await self.workspace.prompt_changes(), request)
            if review.files:
                self.conversation.record(Notice(review.report, "warning" if review.findings else "info"))
        except JudgeError as error:
            self.conversation.warn(f"The code review was skipped: {error}")
        finally:
            self._running.remove(done)
            done.set()
