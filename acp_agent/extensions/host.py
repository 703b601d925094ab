"""What hooks, MCP servers and language servers use of their session and its front end."""

from collections.abc import Collection, Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from acp_agent.loop.messages import Json
from acp_agent.permissions.enforcer import PermissionEnforcer
from acp_agent.permissions.policy import Policy
from acp_agent.permissions.settings import Mode
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.masking.masker import Masker
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.process.environment import Environment
from acp_agent.workspace.process.output import Logs
from acp_agent.workspace.roots import Roots


class Workspace(Protocol):
    roots: Roots
    files: Files
    children: Children
    logs: Logs
    environment: Environment
    masker: Masker
    policy: Policy
    permissions: PermissionEnforcer
    shell_path: Path
    trusted: bool

    @property
    def mode(self) -> Mode: ...

    def track_changes(self, written: Iterable[Path] | None = None) -> AbstractAsyncContextManager[object]:
        """What changes meanwhile counts as the agent's work. `written` are the files that a hook is told to work on."""


class Elicitor(Protocol):
    """A front end that can show forms or links."""

    @property
    def modes(self) -> Collection[str]:
        """Those of "form" and "url" that it can show."""

    async def elicit(self, request: Json) -> Json:
        """Takes and returns the fields of ACP's `elicitation/create`. Raises ConnectionError if it was not shown."""

    def complete(self, elicitation_id: str) -> None:
        """Say that the work behind a link is done."""
