"""What a session needs from whoever shows it: an editor, a terminal or a program."""

from typing import Literal, Protocol, TypeAlias

from acp_agent.extensions.mcp.host import Elicitor
from acp_agent.permissions.approver import ApprovalRequest
from acp_agent.permissions.enforcer import Attendant
from acp_agent.session.events import SessionEvent
from acp_agent.tools.ask_user import Asker
from acp_agent.workspace.files.editor import EditorFiles
from acp_agent.workspace.process.shell import LocalShell, Shell

PlanAnswer: TypeAlias = Literal["approve", "edit", "cancel", "defer"]


class Frontend(Attendant, Protocol):
    @property
    def files(self) -> EditorFiles | None: ...

    @property
    def asker(self) -> Asker | None:
        """None where no form can be shown."""

    @property
    def elicitor(self) -> Elicitor | None:
        """Shows the forms and links of MCP servers. None where that is not possible."""

    async def approve_plan(self, request: ApprovalRequest) -> PlanAnswer:
        """Ask about the plan that was just shown. "defer" keeps it for later, when nobody is there to ask."""

    def shell(self, local: LocalShell) -> Shell: ...

    def show(self, event: SessionEvent) -> None:
        """Never waits, so that a cancel cannot come between an event and its showing."""

    async def drain(self) -> None:
        """Wait while the front end is far behind."""
