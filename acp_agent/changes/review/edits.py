"""Finds the agent's edits in a text that others have changed since. No I/O."""

import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from acp_agent.workspace.text.diffs import Hunk, blocks_between, common_lines, spliced, split_lines
from acp_agent.workspace.text.merge import merge

_WORD = re.compile(r"\w+")
_TOKEN = re.compile(r"\w+|\W")


@dataclass(eq=False)
class LineEdit:
    """The agent put the lines from `start` up to `end` of its version in the place of `removed`."""

    start: int
    end: int
    removed: Sequence[str]
    prompt: str
    call: str
    id: str = field(default_factory=lambda: os.urandom(6).hex())
    is_mixed: bool = False  # its lines may include the user's work
    is_committed: bool = False  # HEAD has it
    is_gone: bool = False  # when the file was last looked at
    last_seen: str = ""  # its lines when they were last there, if the user had changed them


class Found(NamedTuple):
    """Without these edits, `lines` would stand in the place of the text's lines from `start` up to `end`."""

    start: int
    end: int
    lines: Sequence[str]
    edits: Sequence[LineEdit]
    typed: str = ""  # the text's lines there, unless they are just as the agent left them
    is_mixed: bool = False  # `lines` lack some of the typing


def carry(edits: Sequence[LineEdit], blocks: Sequence[Hunk]) -> bool:
    """Move the edits to their places after the blocks, unless a block touches one. Returns whether they moved."""
    ends = [block.old_end for block in blocks]
    following = {edit: bisect_left(ends, edit.start) for edit in edits}
    if any(index < len(blocks) and blocks[index].old_start <= edit.end for edit, index in following.items()):
        return False
    for edit, index in following.items():
        shift = blocks[index - 1].new_end - ends[index - 1] if index else 0
        edit.start, edit.end = edit.start + shift, edit.end + shift
    return True


def find(edits: Sequence[LineEdit], written: Sequence[str], now: Sequence[str]) -> Iterator[Found]:
    """What is left in `now` of the edits that led to `written`, in order."""
    if now == written:
        yield from (Found(edit.start, edit.end, edit.removed, [edit]) for edit in edits)
        return
    places, text = {-1: -1, **dict(common_lines(written, now)), len(written): len(now)}, "".join(now)
    # What the user writes in the place of a rejected edit may well resemble it, and is still the user's.
    edits = [e for e in edits if not e.is_gone or _is_whole(e, places) or (e.last_seen and e.last_seen in text)]
    for start, end, inside in _stretches(edits, written, now, places) if edits else ():
        first, last = places[start - 1] + 1, places[end]
        if now[first:last] == written[start:end]:
            yield from (Found(e.start + first - start, e.end + first - start, e.removed, [e]) for e in inside)
            continue
        lines, is_mixed = _without(inside, start, written[start:end], now[first:last])
        if lines != now[first:last]:
            yield Found(first, last, lines, inside, "".join(now[first:last]) or "\0", is_mixed)


def _is_whole(edit: LineEdit, places: dict[int, int]) -> bool:
    """Its lines are all there, with none between them. For a deletion, that goes for the two around it."""
    span = range(edit.start, edit.end) or range(edit.start - 1, edit.end + 1)
    return all(line in places for line in span) and places[span[-1]] - places[span[0]] == len(span) - 1


def _stretches(
    edits: Sequence[LineEdit], written: Sequence[str], now: Sequence[str], places: dict[int, int]
) -> Iterator[tuple[int, int, list[LineEdit]]]:
    """Ranges of `written` with their edits, between lines whose place is certain.

    Among equal lines one diff may pick the wrong one, so a place counts only if the text before the edits agrees.
    """
    before = spliced(written, ((edit.start, edit.end, edit.removed) for edit in edits))
    earlier_places = dict(common_lines(before, now))
    shifts = list(accumulate((len(edit.removed) - (edit.end - edit.start) for edit in edits), initial=0))
    start, inside = 0, list[LineEdit]()
    for index, shift in enumerate(shifts):
        following = edits[index : index + 1]
        between = range(edits[index - 1].end if index else 0, following[0].start if following else len(written))
        certain = [line for line in between if places.get(line, -1) == earlier_places.get(line + shift)]
        if inside and (certain or not following):
            yield start, certain[0] if certain else len(written), inside
        if certain:
            start, inside = certain[-1] + 1, []
        inside += following


def _without(
    edits: Sequence[LineEdit], offset: int, new: Sequence[str], now: Sequence[str]
) -> tuple[Sequence[str], bool]:
    """Lines that the user has changed, less the edits, and whether some of the typing had to go too."""
    old = spliced(new, ((edit.start - offset, edit.end - offset, edit.removed) for edit in edits))
    texts = ["".join(lines) for lines in (new, old, now)]
    # A blank line or a bracket may be the user's own, so only lines with words count as back or as still there.
    removed = {line for edit in edits for line in edit.removed if _WORD.search(line)}
    back = removed.intersection(Counter(now) - Counter(new))
    if not back:  # a merge could bring those lines back a second time
        text, is_clean = merge(*texts)
        if not is_clean and all(len(edit.removed) == edit.end - edit.start for edit in edits):
            text, is_clean = _merge_words(texts)  # only line for line, or the typing could end up in another line
        if is_clean:
            return split_lines(text), False
    own = {line - offset for edit in edits for line in range(edit.start, edit.end)}
    new_words, old_words, words = (set(_WORD.findall(each)) for each in texts)
    has_a_line = any(_WORD.search(new[line]) for line, _ in common_lines(new, now) if line in own)
    is_undone = back == removed if back else new_words - old_words
    if is_undone and not (has_a_line or (new_words - old_words) & words):
        return now, False
    parts = [(edit.start - offset, edit.start - offset, edit.removed) for edit in edits]
    parts += [(line, line + 1, ()) for line in own]
    is_mixed = False
    for block in blocks_between(new, now):
        typed = [line for line in block.new if line not in back]
        if own.isdisjoint(range(block.old_start, block.old_end)):
            parts.append((block.old_start, block.old_end, typed))
        else:
            is_mixed |= bool(typed)
    lines = spliced(new, sorted(parts, key=lambda part: part[:2]))
    return [line if line.endswith("\n") else f"{line}\n" for line in lines[:-1]] + lines[-1:], is_mixed


def _merge_words(texts: Sequence[str]) -> tuple[str, bool]:
    """The merge works on lines, so each word is put on a line of its own."""
    apart = ("".join("\\n\n" if token == "\n" else f"{token}\n" for token in _TOKEN.findall(text)) for text in texts)
    text, is_clean = merge(*apart)
    return "".join("\n" if token == "\\n" else token for token in text.split("\n")), is_clean
