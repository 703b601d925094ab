"""Suggestions for mistyped names."""

from collections.abc import Iterable

NEAR_MISS = 0.75  # the likeness of two names of four letters with two of them swapped


def nearest(word: str, choices: Iterable[str], count: int = 1, least: float = NEAR_MISS) -> list[str]:
    from difflib import get_close_matches  # a launch with correct settings does not need it

    return get_close_matches(word, list(choices), count, least)


def did_you_mean(word: str, choices: Iterable[str], *, least: float = 0.4) -> str:
    """A question to append, with its leading space. Empty if no choice has a likeness of at least `least`."""
    names = list(choices)
    near = nearest(word, names, 2, 0.8) or nearest(word, names, 1, least)
    return f" Did you mean {' or '.join(f'`{name}`' for name in near)}?" if near else ""
