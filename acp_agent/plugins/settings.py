"""The `[plugins]` table."""

from dataclasses import dataclass
from typing import Annotated

from acp_agent.settings_schema import Constraints

Seconds = Annotated[float, Constraints(gt=0, le=600)]


@dataclass(frozen=True, kw_only=True)
class PluginSettings:
    disabled: tuple[str, ...] = ()
    load_seconds: Seconds = 10
    hook_seconds: Seconds = 30
    work_seconds: Seconds = 300
