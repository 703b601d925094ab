"""Finds the lines that two texts have in common, in close to linear time for any input.

difflib takes minutes on a large repetitive file. Here, lines that occur once on each side anchor the texts (patience
diff), and the gaps between them get Myers' search with a step limit. Past it, the diff is larger but still correct.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

Pair: TypeAlias = tuple[int, int]

BASE_STEPS = 200_000
STEPS_PER_LINE = 6


def common_lines(old: Sequence[str], new: Sequence[str]) -> list[Pair]:
    """Indexes of equal lines, increasing on both sides."""
    return _Aligner(old, new).align()


class _Aligner:
    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        self._old = old
        self._new = new
        self._steps = BASE_STEPS + STEPS_PER_LINE * (len(old) + len(new))

    def align(self) -> list[Pair]:
        pairs: list[Pair] = []
        stretches = [(0, len(self._old), 0, len(self._new))]
        while stretches:
            i, old_end, j, new_end = stretches.pop()
            while i < old_end and j < new_end and self._old[i] == self._new[j]:
                pairs.append((i, j))
                i, j = i + 1, j + 1
            while i < old_end and j < new_end and self._old[old_end - 1] == self._new[new_end - 1]:
                old_end, new_end = old_end - 1, new_end - 1
                pairs.append((old_end, new_end))
            if i == old_end or j == new_end:
                continue
            old, new = self._old[i:old_end], self._new[j:new_end]
            self._steps -= len(old) + len(new)
            anchors = [(i + x, j + y) for x, y in _anchors(old, new)] if self._steps > 0 else []
            if not anchors:
                pairs += [(i + x, j + y) for x, y in self._without_anchors(old, new)]
                continue
            pairs += anchors
            for x, y in [*anchors, (old_end, new_end)]:
                if i < x and j < y:
                    stretches.append((i, x, j, y))
                i, j = x + 1, y + 1
        return sorted(pairs)

    def _without_anchors(self, old: Sequence[str], new: Sequence[str]) -> list[Pair]:
        # Lines found on one side only can match nothing; without them, most replacements cost no search.
        common = set(old).intersection(new)
        xs = [x for x, line in enumerate(old) if line in common]
        ys = [y for y, line in enumerate(new) if line in common]
        pairs = self._search([old[x] for x in xs], [new[y] for y in ys])
        if pairs is None:
            return [(x, x) for x in range(min(len(old), len(new))) if old[x] == new[x]]
        return [(xs[x], ys[y]) for x, y in pairs]

    def _search(self, old: Sequence[str], new: Sequence[str]) -> list[Pair] | None:
        """Myers' greedy search, or None once the budget is spent. A round maps each diagonal to how far it got."""
        rounds = [{1: 0}]
        while self._steps > 0:
            distance, reached = len(rounds) - 1, {}
            for diagonal in range(-distance, distance + 1, 2):
                x = start = _step_onto(diagonal, rounds[-1])[1]
                while x < len(old) and x - diagonal < len(new) and old[x] == new[x - diagonal]:
                    x += 1
                self._steps -= 1 + x - start
                reached[diagonal] = x
                if x >= len(old) and x - diagonal >= len(new):
                    return _walk_back(rounds, diagonal, x)
            rounds.append(reached)
        return None


def _step_onto(diagonal: int, before: dict[int, int]) -> Pair:
    """The neighbouring diagonal that leads furthest onto this one, and where it arrives."""
    by_adding, by_removing = before.get(diagonal + 1, -1), before.get(diagonal - 1, -2) + 1
    return (diagonal + 1, by_adding) if by_adding >= by_removing else (diagonal - 1, by_removing)


def _walk_back(rounds: list[dict[int, int]], diagonal: int, end: int) -> list[Pair]:
    pairs: list[Pair] = []
    for before in reversed(rounds):
        source, start = _step_onto(diagonal, before)
        pairs += [(x, x - diagonal) for x in range(start, end)]
        diagonal, end = source, before[source]
    return pairs


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[Pair]:
    """The longest increasing chain of lines that occur exactly once on each side."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: y for y, line in enumerate(new) if in_new[line] == 1 and in_old.get(line) == 1}
    unique = [(x, places[line]) for x, line in enumerate(old) if line in places]
    tails: list[int] = []  # for each length of chain, the lowest end so far
    lengths = []
    for _, y in unique:
        length = bisect_left(tails, y)
        tails[length : length + 1] = [y]
        lengths.append(length)
    chain: list[Pair] = []
    for pair, length in zip(reversed(unique), reversed(lengths), strict=True):
        if length == len(tails) - 1 - len(chain):
            chain.append(pair)
    return chain[::-1]
