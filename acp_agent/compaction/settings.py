"""The `[compaction]` section. Thresholds and tails are shares of the model's window."""

from typing import Annotated

from acp_agent.settings_schema import Constraints, settings_table

Threshold = Annotated[float, Constraints(gt=0, le=1)]
Tail = Annotated[float, Constraints(ge=0, le=0.5)]


@settings_table
class CompactionSettings:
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
    result_tokens: Annotated[int, Constraints(ge=256, le=1_000_000)] = 3_000
    read_tokens: Annotated[int, Constraints(ge=256, le=1_000_000)] = 12_000
    user_characters: Annotated[int, Constraints(ge=0, le=1_000_000)] = 6_000
    cooldown_seconds: Annotated[float, Constraints(ge=0, le=86_400)] = 600
    max_failures: Annotated[int, Constraints(ge=1, le=100)] = 3

    def __post_init__(self) -> None:
        if not self.fold_at <= self.deep_fold_at <= self.hard_fold_at:
            raise ValueError("fold_at, deep_fold_at and hard_fold_at must be in increasing order; set them together")
