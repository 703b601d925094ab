"""What a session needs from whoever shows it: an editor, a terminal or a program."""

from typing import Protocol

from acp_agent.permissions.approver import Approver
from acp_agent.session.events import SessionEvent
from acp_agent.workspace.editor import EditorFiles
from acp_agent.workspace.local_shell import LocalShell
from acp_agent.workspace.shell import Shell


class Frontend(Protocol):
    @property
    def approver(self) -> Approver: ...

    @property
    def files(self) -> EditorFiles | None: ...

    def shell(self, local: LocalShell) -> Shell: ...

    def show(self, event: SessionEvent) -> None:
        """Never waits, so that a cancel cannot come between an event and its showing."""

    async def drain(self) -> None:
        """Wait while the front end is far behind."""
