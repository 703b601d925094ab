"""The `[gates]` section."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

ReviewMode: TypeAlias = Literal["off", "advisory", "blocking"]


class GateSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    verifier_nudges: int = Field(default=1, ge=0, le=1000)
    check_commands: tuple[str, ...] = ()

    tiered_verification: Literal["off", "advisory", "blocking"] = "off"
    unchecked_edits: int = Field(default=3, ge=1, le=1000)
    fast_check_nudges: int = Field(default=5, ge=0, le=1000)
    suite_nudges: int = Field(default=3, ge=1, le=1000)

    critic_rounds: int = Field(default=1, ge=0, le=1000)
    judge_seconds: float = Field(default=60, gt=0, le=3600)
    transcript_characters: int = Field(default=24_000, ge=1000, le=4_000_000)

    review_rounds: int = Field(default=3, ge=0, le=1000)
    review_seconds: float = Field(default=180, gt=0, le=3600)
    review_characters: int = Field(default=64_000, ge=1000, le=4_000_000)

    goal_reentries: int = Field(default=12, ge=0, le=1000)
    todo_nudges: int = Field(default=3, ge=0, le=1000)
