"""The `[gates]` section."""

from typing import Annotated, Literal, TypeAlias

from acp_agent.settings_schema import Constraints, Count, PositiveCount, settings_table

ReviewMode: TypeAlias = Literal["off", "advisory", "blocking"]


@settings_table
class GateSettings:
    verifier_nudges: Count = 1
    check_commands: tuple[str, ...] = ()

    tiered_verification: Literal["off", "advisory", "blocking"] = "off"
    unchecked_edits: PositiveCount = 3
    fast_check_nudges: Count = 5
    suite_nudges: PositiveCount = 3

    critic_rounds: Count = 1
    judge_seconds: Annotated[float, Constraints(gt=0, le=3600)] = 60
    transcript_characters: Annotated[int, Constraints(ge=1000, le=4_000_000)] = 24_000

    review_rounds: Count = 3
    review_seconds: Annotated[float, Constraints(gt=0, le=3600)] = 180
    review_characters: Annotated[int, Constraints(ge=1000, le=4_000_000)] = 64_000

    goal_reentries: Count = 12
    todo_nudges: Count = 3
