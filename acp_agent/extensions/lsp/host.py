"""What language servers need from their session."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from anyio.abc import TaskGroup

from acp_agent.extensions.lsp.settings import LspSettings
from acp_agent.loop.events import Emit
from acp_agent.workspace.files.disk import FileError
from acp_agent.workspace.files.editor import EditorState
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.process.environment import Environment
from acp_agent.workspace.roots import Roots

MAX_CHARACTERS = 1_000_000


class LspHost(NamedTuple):
    settings: LspSettings
    roots: Roots
    files: Files
    children: Children
    environment: Environment
    trusted: bool
    notify: Emit  # gets Notices, also between runs
    tasks: TaskGroup
    hidden: Callable[[Path], bool]  # true for files that the model may not read
    read_only: Callable[[], bool]
    clock: Callable[[], float] = time.monotonic
    editor: EditorState | None = None

    async def text_of(self, path: Path) -> str | None:
        """The text as the user sees it, or None if it is unreadable or too large for a server."""
        with suppress(FileError):
            text = await self.files.read_text(path)
            return text if len(text) <= MAX_CHARACTERS else None
        return None
