"""The `[permissions]` section."""

from dataclasses import dataclass
from typing import Annotated

CLAUDE_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")  # they hold rules and hooks
UNREADABLE_FILE = "(a rule in a file that cannot be read)"  # stands for whatever rules that file holds


def _checked(rule: str) -> str:
    from acp_agent.permissions.rule_syntax import read_allow_rule

    read_allow_rule(rule)
    return rule.strip()


@dataclass(frozen=True, kw_only=True)
class PermissionSettings:
    allow: tuple[Annotated[str, _checked], ...] = ()
    # Any text is kept here, because leaving out a faulty rule would allow what it was written to stop.
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    continue_after_rejection: bool = False
