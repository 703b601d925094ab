"""How hard a model may think, in terms that no provider owns."""

from typing import Literal, TypeAlias, get_args

ThinkingLevel: TypeAlias = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
THINKING_LEVELS: tuple[ThinkingLevel, ...] = get_args(ThinkingLevel)
