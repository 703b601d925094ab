"""What a session needs from whoever shows it: an editor, a terminal or a program."""

from abc import ABC, abstractmethod
from typing import Literal, TypeAlias

from acp_agent.extensions.host import Elicitor
from acp_agent.permissions.approver import Answer, ApprovalRequest
from acp_agent.session.events import SessionEvent
from acp_agent.tools.coordination import Asker
from acp_agent.workspace.files.editor import EditorFiles
from acp_agent.workspace.process.shell import LocalShell, Shell

PlanAnswer: TypeAlias = Literal["approve", "edit", "cancel", "defer"]


class Frontend(ABC):
    """The defaults are those of a front end with no editor behind it."""

    can_ask = False  # whether a request for approval can get an answer, now or after a pause
    files: EditorFiles | None = None
    asker: Asker | None = None  # shows the model's questions
    elicitor: Elicitor | None = None  # shows the forms and links of MCP servers

    @abstractmethod
    def show(self, event: SessionEvent) -> None:
        """Never waits, so that a cancel cannot come between an event and its showing."""

    @abstractmethod
    async def approver(self, request: ApprovalRequest, /) -> Answer: ...

    @abstractmethod
    async def approve_plan(self, request: ApprovalRequest) -> PlanAnswer:
        """Ask about the plan that was just shown. "defer" keeps it for later, when nobody is there to ask."""

    def shell(self, local: LocalShell) -> Shell:
        return local

    async def drain(self) -> None:  # noqa: B027
        """Wait while the front end is far behind."""
