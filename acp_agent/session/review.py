"""Code review outside the loop: in the background after a prompt, and on demand."""

from collections.abc import Callable, Sequence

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


class Reviewer:
    def __init__(
        self,
        session: SessionBase,
        conversation: Conversation,
        workspace: SessionWorkspace,
        models: Models,
        in_background: Callable[..., None],
    ) -> None:
        self._settings = session.settings
        self._conversation = conversation
        self._workspace = workspace
        self._models = models
        self._in_background = in_background
        self._running: list[anyio.Event] = []

    async def review(self, changes: Sequence[FileChange], request: str) -> Review:
        """The model reads the findings before the next prompt. Raises JudgeError."""
        judge, workspace = self._models.judge or self._models.completer(), self._workspace
        visible = await self._models.visible([UserMessage.of(request)])
        request = "\n\n".join(message.text for message in visible if isinstance(message, UserMessage))
        changes = workspace.fit_for_review(changes)
        review = await review_changes(judge, changes, request, roots=workspace.roots, settings=self._settings.gates)
        if review.findings:
            self._conversation.leave_note(review_note(review))
        return review

    def start_advisory_review(self, request: str) -> None:
        if self._models.judge and self._settings.code_review == "advisory":
            self._running.append(done := anyio.Event())
            self._in_background(self._advise, request, done)

    async def wait(self) -> None:
        while self._running:
            await self._running[0].wait()

    async def _advise(self, request: str, done: anyio.Event) -> None:
        try:
            review = await self.review(await self._workspace.prompt_changes(), request)
            if review.files:
                self._conversation.record(Notice(review.report, "warning" if review.findings else "info"))
        except JudgeError as error:
            self._conversation.warn(f"The code review was skipped: {error}")
        finally:
            self._running.remove(done)
            done.set()
