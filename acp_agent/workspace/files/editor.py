"""The interfaces to an editor's buffers and to what it knows beyond ACP. `acp/` implements them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol


class EditorError(Exception):
    """The editor refused a request, or answered with something unusable."""


class EditorQuirks(NamedTuple):
    """How an editor changes the text that it reads and writes."""

    restores_format: bool = False  # reads give decoded LF text without a BOM; writes put all three back
    plain_only: bool = False  # it supports only UTF-8 with LF endings and no BOM
    adds_blank_line: bool = False  # writing text that ends in a newline to an open buffer adds an empty last line
    marks_writes: bool = False  # every write becomes a hunk to review, an undo's too; a change on the disk never does
    spares_typing: bool = False  # it merges a write with newer typing, and refuses one that would lose the user's work


class EditorFiles(Protocol):
    can_read: bool
    can_write: bool
    quirks: EditorQuirks

    async def read_text(self, path: Path) -> str: ...

    async def write_text(self, path: Path, text: str, base: str | None = None) -> str | None:
        """`base` is the buffer's text that `text` was made from.

        If the editor says so, returns the text once it was formatted. Any other difference is then the user's typing.
        """


class EditorState(Protocol):
    on_save: Callable[[Path, str | None], None]  # is told of the user's saves, with their text if that is known

    async def unsaved_paths(self) -> list[Path] | None: ...

    async def diagnostics(self, changed: Sequence[Path], seconds: float) -> dict[Path, dict[str, Any]] | None:
        """The open files and those with errors. The editor may take `seconds` to check the changed ones."""
