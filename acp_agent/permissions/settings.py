"""The permission modes, and the `[permissions]` section."""

from typing import Annotated, Literal, TypeAlias

from acp_agent.permissions.rule_syntax import split_rule
from acp_agent.settings_schema import settings_table

Mode: TypeAlias = Literal["ask", "accept-edits", "auto", "read-only", "full-access"]
NARROWEST_FIRST = ("read-only", "ask", "accept-edits", "auto", "full-access")
MODES: dict[Mode, tuple[str, str]] = {
    "ask": ("Ask", "Asks before edits, and before commands that are not read-only"),
    "accept-edits": ("Accept edits", "Edits the project unasked; asks before commands"),
    "auto": ("Auto", "Edits the project and runs commands unasked, in a sandbox"),
    "read-only": ("Read only", "Changes nothing"),
    "full-access": ("Full access", "Edits and runs commands unasked"),
}
UNREADABLE_FILE = "(a rule in a file that cannot be read)"  # stands for whatever rules that file holds


def _well_formed(rule: str) -> str:
    split_rule(rule)
    return rule.strip()


@settings_table
class PermissionSettings:
    allow: tuple[Annotated[str, _well_formed], ...] = ()
    # Any text is kept here, because leaving out a faulty rule would allow what it was written to stop.
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    continue_after_rejection: bool = False
