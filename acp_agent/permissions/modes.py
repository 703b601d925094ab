"""The four permission modes."""

from typing import Literal, TypeAlias

Mode: TypeAlias = Literal["ask", "accept-edits", "read-only", "full-access"]

MODES: dict[Mode, tuple[str, str]] = {
    "ask": ("Ask", "Asks before edits, and before commands that are not read-only"),
    "accept-edits": ("Accept edits", "Edits the project unasked; asks before commands"),
    "read-only": ("Read only", "Changes nothing"),
    "full-access": ("Full access", "Edits and runs commands unasked"),
}
