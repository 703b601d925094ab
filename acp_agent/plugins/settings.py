"""The `[plugins]` table."""

from typing import Annotated

from acp_agent.settings_schema import Constraints, settings_table

Seconds = Annotated[float, Constraints(gt=0, le=600)]


@settings_table
class PluginSettings:
    disabled: tuple[str, ...] = ()
    load_seconds: Seconds = 10
    hook_seconds: Seconds = 30
    work_seconds: Seconds = 300
