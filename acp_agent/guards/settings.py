"""The `[guards]` section."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class GuardSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    repair: bool = True

    repeats: bool = True
    repeat_window: int = Field(default=6, ge=2, le=1000)
    repeat_limit: int = Field(default=3, ge=2, le=1000)

    failures: bool = True
    warn_same_call: int = Field(default=2, ge=1, le=1000)
    warn_same_tool: int = Field(default=3, ge=1, le=1000)
    block_same_call: int = Field(default=5, ge=1, le=1000)
    halt_same_tool: int = Field(default=8, ge=1, le=1000)
    warn_rejections: int = Field(default=3, ge=1, le=1000)

    recovery_score: int = Field(default=3, ge=1, le=1000)
    timeout_score: int = Field(default=2, ge=1, le=1000)
    recovery_notes: int = Field(default=5, ge=0, le=1000)

    safe_state: Literal["off", "advisory", "auto"] = "off"
    safe_state_score: int = Field(default=6, ge=1, le=1000)
    safe_state_aborts: int = Field(default=2, ge=0, le=1000)

    progress_monitor: bool = False
    stall_turns: int = Field(default=10, ge=1, le=100_000)
    stall_notes: int = Field(default=2, ge=0, le=1000)
    first_budget_share: float = Field(default=0.60, gt=0, le=1)
    second_budget_share: float = Field(default=0.85, gt=0, le=1)
