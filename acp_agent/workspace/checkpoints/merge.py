"""Takes the agent's changes out of a file that someone else has changed too, by a three-way merge of its bytes."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from acp_agent.workspace.checkpoints.object_store import ObjectStore
from acp_agent.workspace.checkpoints.steps import FileStep, Version, same_content, unbroken
from acp_agent.workspace.text.charsets import WIDE_BOMS
from acp_agent.workspace.text.diffs import changed_blocks, split_lines


class _Replacement(NamedTuple):
    """`lines` take the place of the base's lines from `start` up to `end`."""

    start: int
    end: int
    lines: tuple[str, ...]
    earliest: int  # among equal lines, it could as well start here


def without_steps(
    store: ObjectStore, chain: Sequence[FileStep], current: Version | None
) -> tuple[Version | None, bool]:
    """The file less these steps but with all other changes, and whether every step could be taken out. Blocks."""
    reached, is_whole = current, True
    for steps in reversed(unbroken(chain)):
        before, after = steps[0].before, steps[-1].after
        if same_content(reached, before) or any(same_content(reached, step.after) for step in steps):
            reached = before
        elif same_content(before, after):
            continue
        elif reached and before and after and not (reached.is_link or before.is_link or after.is_link):
            now = store.get(reached.blob)
            data, is_clean = revert(store.get(before.blob), store.get(after.blob), now)
            reached = Version(store.put(data, like=now), before.mode)
            is_whole &= is_clean
        else:
            is_whole = False
    last = chain[-1].after if chain else None
    if reached and current and last and not current.is_link and not reached.is_link and current.mode != last.mode:
        reached = Version(reached.blob, current.mode)  # someone else chose this mode
    return reached, is_whole


def revert(before: bytes, after: bytes, current: bytes) -> tuple[bytes, bool]:
    """`current` less the changes from `before` to `after`, and whether none had to stay because of an overlap."""
    versions = (before, after, current)
    encodings = {_encoding(data) for data in versions}
    if len(encodings) > 1 or (encoding := encodings.pop()) is None:
        return current, False
    try:
        old, base, now = (data.decode(encoding, "surrogatepass") for data in versions)
    except UnicodeDecodeError:
        return current, False
    text, is_clean = _revert_text(old, base, now)
    return text.encode(encoding, "surrogatepass"), is_clean


def _encoding(data: bytes) -> str | None:
    """One that finds the line ends and gives back the same bytes. None for binary data."""
    wide = next((name for mark, name in WIDE_BOMS if data.startswith(mark)), None)
    return wide or (None if b"\0" in data else "latin-1")


def _revert_text(old: str, base: str, now: str) -> tuple[str, bool]:
    lines = split_lines(base)
    theirs = _replacements(base, now, lines)
    ends = [each.end for each in theirs]
    chosen, is_clean = set(theirs), True
    for ours in _replacements(base, old, lines):
        first = last = bisect_left(ends, ours.earliest)
        while last < len(theirs) and theirs[last].earliest <= ours.end:
            last += 1
        overlapping = [each for each in theirs[first:last] if _overlap(ours, each)]
        if _are_part_of(overlapping, ours):
            chosen.difference_update(overlapping)
            chosen.add(ours)
        else:
            is_clean &= any(_includes(each, ours, lines) for each in overlapping)
    result: list[str] = []
    position = 0
    for start, end, new, _ in sorted(chosen):
        result += [*lines[position:start], *new]
        position = end
    return "".join(result + lines[position:]), is_clean


def _replacements(base: str, other: str, lines: list[str]) -> list[_Replacement]:
    """Among equal lines, a diff may put an insertion or a deletion at any of them, so each gets its whole range.

    Otherwise both sides could remove what is the same line at two places, and the merge would remove two.
    """
    blocks = changed_blocks(base, other)
    found: list[_Replacement] = []
    for index, block in enumerate(blocks):
        start, end, new, earliest = block.old_start, block.old_end, block.new, block.old_start
        if not (block.old and block.new):
            moved = block.old or block.new
            floor = found[-1].end if found else 0
            limit = blocks[index + 1].old_start - 1 if index + 1 < len(blocks) else len(lines)
            while earliest > floor and lines[earliest - 1] == moved[(earliest - 1 - start) % len(moved)]:
                earliest -= 1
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
    return covers and "".join(ours.lines) in "".join(theirs.lines) and removed.isdisjoint(theirs.lines)
