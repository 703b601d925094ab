"""Differences between texts with LF endings, and renames among them. Only LF ends a line: a form feed is content."""

import io
import re
import string
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, takewhile
from operator import eq
from pathlib import PurePath
from typing import NamedTuple, TypeVar

from acp_agent.loop.proposals import FileChange

T = TypeVar("T")

CONTEXT_LINES = 3
MAX_LINE_PAIRS = 8000 * 8000  # the best alignment takes memory in proportion to the product of the line counts
MAX_LINES_TIMES_EDITS = 4 * 10**9  # a larger text is aligned in time in proportion to this
LONG_LINE = 1000
_KEPT_CHARACTERS = 40  # at each end of what is cut from a long line
_WORD_CHARACTERS = string.ascii_letters + string.digits + "_+/=.~-"  # half a key could not be masked later
MIN_SIMILARITY = 0.5
MAX_COMPARISONS = 10_000  # past this, only identical files and files of the same name are paired as renames


class Hunk(NamedTuple):
    """The lines `old`, found at index `old_start`, become the lines `new`. Lines keep their LF."""

    old_start: int
    new_start: int
    old: tuple[str, ...]
    new: tuple[str, ...]

    @property
    def old_end(self) -> int:
        return self.old_start + len(self.old)

    @property
    def new_end(self) -> int:
        return self.new_start + len(self.new)


def split_lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def pieces(whole: Sequence[T], parts: Iterable[tuple[int, int, Sequence[T]]]) -> Iterator[Sequence[T]]:
    """Each part replaces a range of the whole, and they are in order. Gives what stays and what is new in turn."""
    position = 0
    for start, end, new in parts:
        yield whole[position:start]
        yield new
        position = max(position, end)
    yield whole[position:]


def spliced(whole: Sequence[T], parts: Iterable[tuple[int, int, Sequence[T]]]) -> list[T]:
    return list(chain.from_iterable(pieces(whole, parts)))


def common_prefix_length(one: str, other: str) -> int:
    """How many characters are the same at the start of both."""
    return bisect_left(range(min(len(one), len(other))), True, key=lambda last: not other.startswith(one[: last + 1]))


def common_lines(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Indexes of equal lines, increasing on both sides."""
    # A line that is on one side only can match nothing. The others are compared as numbers.
    numbers = {line: number for number, line in enumerate(set(old).intersection(new))}
    xs, ys = ([at for at, line in enumerate(side) if line in numbers] for side in (old, new))
    return [(xs[x], ys[y]) for x, y in _align([numbers[old[x]] for x in xs], [numbers[new[y]] for y in ys])]


def blocks_between(old: Sequence[str], new: Sequence[str]) -> list[Hunk]:
    """Each block of consecutive changed lines."""
    head = _count_equal(old, new)
    tail = _count_equal(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    blocks, i, j = [], 0, 0
    for x, y in [*common_lines(old, new), (len(old), len(new))]:
        if x > i or y > j:
            blocks.append(Hunk(head + i, head + j, tuple(old[i:x]), tuple(new[j:y])))
        i, j = x + 1, y + 1
    return blocks


def changed_blocks(old: str, new: str) -> list[Hunk]:
    return [] if old == new else blocks_between(split_lines(old), split_lines(new))


def counterparts(old: Sequence[str], new: Sequence[str]) -> list[int]:
    """For each new line, the index of the old one that it equals, takes the place of, or stands next to."""
    parts = []
    for block in blocks_between(old, new):
        nearest = range(block.old_start, block.old_end) or [max(0, min(block.old_start, len(old) - 1))]
        places = [nearest[min(at, len(nearest) - 1)] for at in range(len(block.new))]
        parts.append((block.old_start, block.old_end, places))
    return spliced(range(len(old)), parts)


def hunks(old: str, new: str) -> list[Hunk]:
    """The changes grouped as `unified_diff` shows them, without the context around each group."""
    before, after = split_lines(old), split_lines(new)
    ends = [(group[0], group[-1]) for group in _groups(blocks_between(before, after))]
    return [
        Hunk(a.old_start, a.new_start, tuple(before[a.old_start : z.old_end]), tuple(after[a.new_start : z.new_end]))
        for a, z in ends
    ]


def apply_hunks(old: str, chosen: Iterable[Hunk]) -> str:
    """Apply any of the hunks that were made from `old`."""
    parts = sorted((hunk.old_start, hunk.old_end, hunk.new) for hunk in chosen)
    return "".join(spliced(split_lines(old), parts))


def line_counts(old: str | None, new: str | None) -> tuple[int, int]:
    """How many lines were added, and how many removed."""
    blocks = changed_blocks(old or "", new or "")
    return sum(len(block.new) for block in blocks), sum(len(block.old) for block in blocks)


def unified_diff(
    name: str, old: str | None, new: str | None, *, renamed_from: str | None = None, abridged: bool = False
) -> str:
    """A diff in git's form; empty when nothing differs. None means no file.

    An `abridged` one is for reading. Of a very long line, it leaves out most of what stays the same.
    """
    old_name, new_name = f"a/{(renamed_from or name).lstrip('/')}", f"b/{name.lstrip('/')}"
    rename = f"diff --git {old_name} {new_name}\nrename from {renamed_from}\nrename to {name}\n" if renamed_from else ""
    if old == new:
        return rename
    source, target = "/dev/null" if old is None else old_name, "/dev/null" if new is None else new_name
    before = split_lines(old or "")
    groups = _groups(blocks_between(before, split_lines(new or "")))
    body = (line for group in groups for line in _render(group, before, abridged))
    ended = (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in body)
    return f"{rename}--- {source}\n+++ {target}\n{''.join(ended)}"


def short_diff(name: str, old: str | None, new: str | None, *, max_lines: int = 60, max_width: int = 200) -> str:
    """A diff of bounded size that says how much it leaves out."""
    lines = unified_diff(name, old, new, abridged=True).split("\n")[:-1]
    shown = [line if len(line) <= max_width else f"{line[:max_width]}…" for line in lines[:max_lines]]
    if len(lines) > max_lines:
        shown.append(f"… {len(lines) - max_lines} more lines of diff")
    return "\n".join(shown)


def _count_equal(old: Sequence[str], new: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, old, new)))


def _align(old: list[int], new: list[int]) -> list[tuple[int, int]]:
    if old == new:
        return [(at, at) for at in range(len(old))]
    from rapidfuzz.distance import LCSseq, Levenshtein  # slow to import

    most_edits = MAX_LINES_TIMES_EDITS // max(len(old), len(new))
    if len(old) * len(new) <= MAX_LINE_PAIRS:
        edits = LCSseq.editops(old, new)
    elif (distance := Levenshtein.distance(old, new, score_cutoff=most_edits, score_hint=1)) <= most_edits:
        edits = Levenshtein.editops(old, new, score_hint=distance)
    else:
        return []  # the diff is then larger than it must be, but still correct
    return [(run.a + at, run.b + at) for run in edits.as_matching_blocks() for at in range(run.size)]


def _groups(blocks: Iterable[Hunk]) -> list[list[Hunk]]:
    groups: list[list[Hunk]] = []
    for block in blocks:
        if groups and block.old_start - groups[-1][-1].old_end <= 2 * CONTEXT_LINES:
            groups[-1].append(block)
        else:
            groups.append([block])
    return groups


def _render(group: Sequence[Hunk], old: Sequence[str], abridged: bool) -> Iterator[str]:
    def context(lines: Sequence[str]) -> Iterator[str]:
        return (f" {_ends(line) if abridged and len(line) > LONG_LINE else line}" for line in lines)

    first, last = group[0], group[-1]
    lead, trail = min(CONTEXT_LINES, first.old_start), min(CONTEXT_LINES, len(old) - last.old_end)
    position = first.old_start - lead
    yield f"@@ -{_range(position, last.old_end + trail)} +{_range(first.new_start - lead, last.new_end + trail)} @@\n"
    for block in group:
        is_cut = abridged and max(map(len, block.old + block.new)) > LONG_LINE
        removed, added = _without_shared_text(block) if is_cut else (block.old, block.new)
        yield from context(old[position : block.old_start])
        yield from (f"-{line}" for line in removed)
        yield from (f"+{line}" for line in added)
        position = block.old_end
    yield from context(old[position : position + trail])


def _without_shared_text(block: Hunk) -> list[Sequence[str]]:
    """The lines of both sides. Every word that differs is kept."""
    word = f"(?s)[{_WORD_CHARACTERS}]{{1,{LONG_LINE}}}|."
    old, new = (re.findall(word, "".join(side)) for side in (block.old, block.new))
    removed, added, position = [], [], 0
    for change in [*blocks_between(old, new), Hunk(len(old), len(new), (), ())]:
        shared = "".join(map(_ends, split_lines("".join(old[position : change.old_start]))))
        removed += [shared, *change.old]
        added += [shared, *change.new]
        position = change.old_end
    return [split_lines("".join(side)) for side in (removed, added)]


def _ends(line: str) -> str:
    start, end = line[:_KEPT_CHARACTERS].rstrip(_WORD_CHARACTERS), line[-_KEPT_CHARACTERS:].lstrip(_WORD_CHARACTERS)
    return f"{start}[…]{end}" if len(line) > 3 * _KEPT_CHARACTERS else line


def _range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


class ShownChange(NamedTuple):
    path: str
    old: str | None
    new: str | None
    source: str | None = None  # the path that the file was renamed from


def with_renames(changes: Iterable[FileChange]) -> list[ShownChange]:
    """The changes in their order. As in git, a deleted and a created file that share most lines are one rename."""
    shown = [ShownChange(change.path, change.old, change.new) for change in changes]
    deleted = {each.path: each.old for each in shown if each.new is None and each.old is not None}
    created = {each.path: each.new for each in shown if each.old is None and each.new is not None}
    sources = _pair_renames(deleted, created) if deleted and created else {}
    moved = set(sources.values())
    return [
        each._replace(old=deleted[source], source=source) if (source := sources.get(each.path)) else each
        for each in shown
        if each.path not in moved
    ]


def diff_with_renames(changes: Iterable[FileChange], name: Callable[[str], str]) -> str:
    """All the changes, to read. A pure rename comes last, or git would take the next file's hunks for its own."""
    return "".join(
        unified_diff(name(each.path), each.old, each.new, renamed_from=each.source and name(each.source), abridged=True)
        for each in sorted(with_renames(changes), key=lambda each: each.old == each.new)
    )


def _pair_renames(deleted: dict[str, str], created: dict[str, str]) -> dict[str, str]:
    """Each renamed file's old path, by its new one. The most similar pairs are taken first."""
    lines = {path: Counter(filter(str.strip, text.split("\n"))) for path, text in (deleted | created).items()}
    by_text, by_name = defaultdict(list), defaultdict(list)
    for path, text in deleted.items():
        by_text[text].append(path)
        by_name[PurePath(path).name].append(path)
    is_small = len(deleted) * len(created) <= MAX_COMPARISONS
    ranked = []
    for target, text in created.items():
        namesakes = by_name[PurePath(target).name]
        for source in deleted if is_small else {*by_text[text][:10], *namesakes[:10]}:
            shared, size = (lines[source] & lines[target]).total(), max(lines[source].total(), lines[target].total())
            score = 2 if deleted[source] == text else shared / (size or 1)
            # Any two empty files are equal, so they are paired only by name, or when there is no other choice.
            if score >= MIN_SIMILARITY and (size or source in namesakes or len(deleted) == len(created) == 1):
                ranked.append((-score, source not in namesakes, source, target))
    sources: dict[str, str] = {}
    unpaired = set(deleted)
    for *_, source, target in sorted(ranked):
        if source in unpaired and target not in sources:
            unpaired.remove(source)
            sources[target] = source
    return sources
