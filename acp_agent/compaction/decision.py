"""What to do about a context of a given size. Pure functions of numbers."""

from enum import IntEnum

from acp_agent.compaction.settings import CompactionSettings

TIGHTENING = 3  # a tightened cap is the normal one divided by this
MIN_CAP_TOKENS = 256  # below this a result says nothing, and the model only asks again


class Pressure(IntEnum):
    """Each level also brings the measures of the levels below it."""

    CARRY_ON = 0
    TIGHTEN = 1
    WARN = 2
    FOLD = 3
    DEEP_FOLD = 4
    HARD_FOLD = 5


def decide(prompt_tokens: int | None, window: int, settings: CompactionSettings) -> Pressure:
    """`prompt_tokens` is the provider's own count; None means that it gave none."""
    if prompt_tokens is None:
        return Pressure.CARRY_ON
    thresholds = {
        Pressure.TIGHTEN: settings.tighten_at,
        Pressure.WARN: settings.warn_at,
        Pressure.FOLD: settings.fold_at,
        Pressure.DEEP_FOLD: settings.deep_fold_at,
        Pressure.HARD_FOLD: settings.hard_fold_at,
    }
    reached = (level for level, threshold in thresholds.items() if prompt_tokens / window >= threshold)
    pressure = max(reached, default=Pressure.CARRY_ON)
    return pressure if settings.auto else min(pressure, Pressure.WARN)


def result_cap(normal: int, pressure: Pressure, room: int, calls: int) -> int:
    """The most tokens for one result. It gets at most a quarter of the room left, and its batch at most half."""
    cap = normal // TIGHTENING if pressure >= Pressure.TIGHTEN else normal
    return max(MIN_CAP_TOKENS, min(cap, room // max(4, 2 * calls)))
