"""The `[guards]` section."""

from typing import Annotated, Literal

from acp_agent.settings_schema import Constraints, Count, PositiveCount, settings_table


@settings_table
class GuardSettings:
    repair: bool = True

    repeats: bool = True
    repeat_window: Annotated[int, Constraints(ge=2, le=1000)] = 6
    repeat_limit: Annotated[int, Constraints(ge=2, le=1000)] = 3

    failures: bool = True
    warn_same_call: PositiveCount = 2
    warn_same_tool: PositiveCount = 3
    block_same_call: PositiveCount = 5
    halt_same_tool: PositiveCount = 8
    warn_rejections: PositiveCount = 3

    recovery_score: PositiveCount = 3
    timeout_score: PositiveCount = 2
    recovery_notes: Count = 5

    safe_state: Literal["off", "advisory", "auto"] = "off"
    safe_state_score: PositiveCount = 6
    safe_state_aborts: Count = 2

    progress_monitor: bool = False
    stall_turns: Annotated[int, Constraints(ge=1, le=100_000)] = 10
    stall_notes: Count = 2
    first_budget_share: Annotated[float, Constraints(gt=0, le=1)] = 0.60
    second_budget_share: Annotated[float, Constraints(gt=0, le=1)] = 0.85
