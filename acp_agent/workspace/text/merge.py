"""The three-way merge. An edit uses it to keep what the user typed meanwhile, and undo to keep all later changes."""

from bisect import bisect_left
from typing import NamedTuple

from acp_agent.workspace.text.charsets import decode
from acp_agent.workspace.text.diffs import blocks_between, spliced, split_lines


class _Replacement(NamedTuple):
    """`lines` take the place of the base's lines from `start` up to `end`."""

    start: int
    end: int
    lines: tuple[str, ...]
    earliest: int  # among equal lines, it could as well start here


def revert(before: bytes, after: bytes, current: bytes) -> tuple[bytes, bool]:
    """`current` without the changes from `before` to `after`, and whether none had to stay because of an overlap."""
    versions = (before, after, current)
    codecs = {decoded.charset.line_codec if (decoded := decode(data)) else None for data in versions}
    if len(codecs) > 1 or (codec := codecs.pop()) is None:
        return current, False
    old, base, now = (data.decode(codec, "surrogateescape") for data in versions)
    text, is_clean = merge(base, old, now)
    return text.encode(codec, "surrogateescape"), is_clean


def merge(base: str, ours: str, theirs: str) -> tuple[str, bool]:
    """Both sides' changes to `base`, and whether all of ours fitted. Where the two conflict, theirs stays."""
    lines = split_lines(base)
    their_changes = _replacements(lines, theirs)
    ends = [each.end for each in their_changes]
    chosen, is_clean = set(their_changes), True
    for change in _replacements(lines, ours):
        first = last = bisect_left(ends, change.earliest)
        while last < len(their_changes) and their_changes[last].earliest <= change.end:
            last += 1
        overlapping = [each for each in their_changes[first:last] if _overlap(change, each)]
        if _are_part_of(overlapping, change):
            chosen.difference_update(overlapping)
            chosen.add(change)
        else:
            is_clean &= any(_includes(each, change, lines) for each in overlapping)
    return "".join(spliced(lines, (each[:3] for each in sorted(chosen)))), is_clean


def _replacements(lines: list[str], other: str) -> list[_Replacement]:
    """Among equal lines, a diff may put an insertion or a deletion at any of them, so each gets its whole range.

    Otherwise both sides could remove what is the same line at two places, and the merge would remove two.
    """
    blocks = blocks_between(lines, split_lines(other))
    found: list[_Replacement] = []
    for index, block in enumerate(blocks):
        start, end, new, earliest = block.old_start, block.old_end, block.new, block.old_start
        # The lines that could as well be their equals next door. In a replacement, that is only the first.
        moved = block.old[:1] if block.old and block.new else block.old or block.new
        floor = found[-1].end if found else 0
        while earliest > floor and lines[earliest - 1] == moved[(earliest - 1 - start) % len(moved)]:
            earliest -= 1
        if not (block.old and block.new):
            limit = blocks[index + 1].old_start - 1 if index + 1 < len(blocks) else len(lines)
            shift = 0
            while end + shift < limit and lines[end + shift] == moved[shift % len(moved)]:
                shift += 1
            cut = shift % len(moved)
            start, end, new = start + shift, end + shift, new[cut:] + new[:cut]
        found.append(_Replacement(start, end, new, earliest))
    return found


def _overlap(one: _Replacement, other: _Replacement) -> bool:
    first, second = sorted((one, other))
    if first.start == first.end and second.start == second.end and second.earliest <= first.end:
        return True  # two insertions at one place have no order
    would_join_lines = bool(first.lines and second.lines) and not first.lines[-1].endswith("\n")
    return (first.earliest < second.end and second.earliest < first.end) or would_join_lines


def _are_part_of(theirs: list[_Replacement], ours: _Replacement) -> bool:
    """Whether the other side has only begun our replacement, as by rejecting one of two edits in adjacent lines."""
    remaining = iter(ours.lines)
    return all(
        ours.start <= each.start
        and each.end <= ours.end
        # A blank line or a bracket may be the user's own, and match one of ours by chance.
        and (not ours.lines or any(map(str.isalnum, "".join(each.lines))))
        and all(line in remaining for line in each.lines)
        for each in theirs
    )


def _includes(theirs: _Replacement, ours: _Replacement, lines: list[str]) -> bool:
    """Whether the other side has made our replacement itself, perhaps as part of a larger one."""
    if theirs[:3] == ours[:3]:
        return True
    covers = theirs.start <= ours.start and ours.end <= theirs.end and bool(ours.lines or not theirs.lines)
    removed = set(lines[ours.start : ours.end]).difference(ours.lines)
    has_our_lines = "".join(("\n", *ours.lines)) in "".join(("\n", *theirs.lines))
    return covers and has_our_lines and removed.isdisjoint(theirs.lines)
