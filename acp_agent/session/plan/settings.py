"""The `[plan]` section."""

from pydantic import BaseModel, ConfigDict, Field


class PlanSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    enabled: bool = True
    confirm: bool = False
    max_cycles: int = Field(default=2, ge=0, le=100)
    fork_turns: int = Field(default=40, ge=1, le=100_000)
