"""The `[compaction]` section. Thresholds and tails are shares of the model's window."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Threshold = Annotated[float, Field(gt=0, le=1)]
Tail = Annotated[float, Field(ge=0, le=0.5)]


class CompactionSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    auto: bool = True
    tighten_at: Threshold = 0.60
    warn_at: Threshold = 0.70
    fold_at: Threshold = 0.75
    deep_fold_at: Threshold = 0.78
    hard_fold_at: Threshold = 0.80
    estimate_fold_at: Threshold = 0.90
    fold_tail: Tail = 0.20
    deep_fold_tail: Tail = 0.10
    hard_fold_tail: Tail = 0.05
    snip_gain: Threshold = 0.10
    result_tokens: int = Field(default=3_000, ge=256, le=1_000_000)
    read_tokens: int = Field(default=12_000, ge=256, le=1_000_000)
    user_characters: int = Field(default=6_000, ge=0, le=1_000_000)
    cooldown_seconds: float = Field(default=600, ge=0, le=86_400)
    max_failures: int = Field(default=3, ge=1, le=100)

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if not self.fold_at <= self.deep_fold_at <= self.hard_fold_at:
            raise ValueError("fold_at, deep_fold_at and hard_fold_at must be in increasing order; set them together")
        return self
