"""Replaces secrets by markers, and markers by the secrets that they stand for.

A marker names the kind of secret and has a short salted hash of it, so the same value always gets the same marker and
nothing has to be stored. No secret spans lines, so masking keeps line numbers. Masking twice changes nothing more.
Whoever cuts a text short masks it first, since half a secret cannot be recognized.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation

from acp_agent.shortening import short_hash
from acp_agent.workspace.masking.known import KnownValue, values_in_output
from acp_agent.workspace.masking.patterns import KEY_ANCHOR, PATTERNS, key_lines, looks_random
from acp_agent.workspace.text.diffs import common_prefix_length
from acp_agent.workspace.text.document import Document
from acp_agent.workspace.text.matching import Mismatch

_WHOLE_MARKER = re.compile(r"\[masked:[a-z-]{1,20}:[0-9a-f]{6}\]")
_PLAIN_MARKER = f"[{'-' * 40}]"  # without a hash, which could make the text around it look random
# Also as a model may garble one: with its brackets escaped, or without its hash.
MARKER = re.compile(r"masked:(?:[a-z-]{1,20}:[0-9a-f]{6}|(?<=\[masked:)[a-z-]{1,20}(?=[]:]))")
_IN_PARTS = 500  # this many of the first and of the latest known secrets, since a state file can hold thousands
_MAX_DFA_NEEDLES = 2000  # past this, it would take too much memory
_BLOCK = 8  # a part of a known secret is found by any whole block of this many characters in it
_ANCHORS = [(anchor, row) for row in PATTERNS for anchor in row.anchors.split()]
_ANY_ENDING = "a1B2" * 16 + "@host"  # completes whatever secret has begun

_compiled = cache(re.compile)  # most rows are never needed


class SecretSpan(NamedTuple):
    start: int
    end: int
    kind: str


class Masker:
    """One for a session. Any thread may use it."""

    def __init__(self, salt: str = "", refresh: Callable[[], None] = lambda: None) -> None:
        self._salt = salt
        self.refresh = refresh  # learns the project's secret files as they are now; it blocks
        self._known: dict[str, KnownValue] = {}
        self._approved: set[str] = set()
        self._finder: _SecretFinder | None = None

    def learn(self, values: Iterable[KnownValue]) -> None:
        for value in values:
            self._known.setdefault(value.text, value)

    def remember(self, text: str) -> None:
        """Know the secrets in this text from now on, also in part, or where no pattern would find them."""
        found = (KnownValue(text[start:end], kind) for start, end, kind in self.find(text))
        self.learn([value for value in found if looks_random(value.text)])

    def approve(self, text: str) -> None:
        """The user lets the model see the secrets in this text."""
        self._approved.update(text[start:end] for start, end, _ in self.find(text))

    def find(self, text: str) -> list[SecretSpan]:
        if (finder := self._finder) is None or finder.count != len(self._known):
            finder = self._finder = _SecretFinder(list(self._known.values()))
        return finder.find(text)

    def mask(self, text: str) -> str:
        return self._replace(text, lambda value, _: value in self._approved)

    def mask_all(self, text: str) -> str:
        """Also what the user has approved."""
        return self._replace(text, lambda *_: False)

    def mask_output(self, text: str, earlier: str = "") -> str:
        """What a command printed, right after the `earlier` text, in which a secret may have begun."""
        self.learn(values_in_output(text))
        return self._replace(earlier + text, lambda value, _: value in self._approved, len(earlier))

    def may_go_on(self, text: str) -> bool:
        """Whether an unfinished text may end in the first part of a secret."""
        line = text.rpartition("\n")[2]
        starts = ((known, line.rfind(known[:4])) for known in list(self._known))
        if any(at >= 0 and known.startswith(line[at:]) for known, at in starts):
            return True
        return any(start < len(text) < end for start, end, _ in self.find(text + _ANY_ENDING))

    def unmasked(self, text: str, source: str) -> str:
        """A file's new text, with the secrets of its old one put back. Raises Mismatch if a marker would remain."""
        if not MARKER.search(text):
            return text
        values: dict[str, str] = {}
        for start, end, kind in self.find(source):
            value, marker = source[start:end], self._marker(source[start:end], kind)
            values[marker] = value if values.get(marker, value) == value else marker  # two may share a hash
        self.remember(source)  # the edit may move a secret away from the name that gave it away
        text = _WHOLE_MARKER.sub(lambda found: values.get(found[0], found[0]), text)
        if strays := set(MARKER.findall(text)).difference(MARKER.findall(source)):
            problem = f"[{min(strays)}] stands for a secret that is not in this file, and a marker is never written."
            raise Mismatch(f"{problem} Refer to the secret where it is, or ask the user to put it here.")
        return text

    def edited(self, original: Document, edit: Callable[[Document], Document], request: str) -> Document:
        """Make an edit on the text as the model sees it, so that it can neither damage a secret nor quote one.

        The model's `request` may name a secret by its marker or, if it knows that, by its value. Raises Mismatch.
        """

        def is_shown(value: str, marker: str) -> bool:
            return marker not in request and (value in self._approved or value in request)

        shown = self._replace(original.text, is_shown)
        after = edit(original if shown == original.text else Document(shown))
        text = self.unmasked(after.text, original.text)
        return after if shown == original.text and text == after.text else original.rewritten(text)

    def _replace(self, text: str, is_shown: Callable[[str, str], bool], position: int = 0) -> str:
        pieces = []
        for start, end, kind in self.find(text):
            if end > position and not is_shown(text[start:end], marker := self._marker(text[start:end], kind)):
                pieces += [text[position:start], marker]
                position = end
        return "".join([*pieces, text[position:]])

    def _marker(self, value: str, kind: str) -> str:
        return f"[masked:{kind}:{short_hash(self._salt + value, 6)}]"


class _SecretFinder:
    """One pass over a text finds every anchor and every known value, however many there are."""

    def __init__(self, known: list[KnownValue]) -> None:
        self.count = len(known)
        self.find = lru_cache(4)(self._find)  # a file's text comes up in a proposal, a result and the next edit
        self._known = [(value, 0, len(value.text)) for value in known]
        for value in dict.fromkeys([*known[:_IN_PARTS], *known[-_IN_PARTS:]]):
            if not value.offset and looks_random(value.text):
                self._known += [(value, at, at + _BLOCK) for at in range(0, len(value.text) - _BLOCK + 1, _BLOCK)]
        parts = (value.text[start:end] for value, start, end in self._known)
        needles = (KEY_ANCHOR, *(anchor for anchor, _ in _ANCHORS), *parts)
        fastest = Implementation.DFA if len(self._known) < _MAX_DFA_NEEDLES else None
        self._automaton = BytesAhoCorasick([_folded(needle) for needle in needles], implementation=fastest)

    def _find(self, text: str) -> list[SecretSpan]:
        """In order, and joined where they overlap. Of two that are the same, a token's shape gives the kind."""
        spans: list[SecretSpan] = []
        if not (candidates := list(self._candidates(text))):
            return spans
        markers = [(found.start(), -found.end(), 0, "") for found in _WHOLE_MARKER.finditer(text)]
        for start, negative_end, _, kind in sorted(markers + candidates):
            if not spans or start >= spans[-1].end:
                spans.append(SecretSpan(start, -negative_end, kind))
            elif -negative_end > spans[-1].end:
                spans[-1] = SecretSpan(spans[-1].start, -negative_end, spans[-1].kind or kind)
        return [span for span in spans if span.kind]

    def _candidates(self, text: str) -> Iterator[tuple[int, int, int, str]]:
        """Each with its start, its end negated so that the longest sorts first, its rank and its kind."""
        read_until: dict[str, int] = {}  # by each row and value, so that none reads a part twice
        has_key = False
        for number, start, end in self._automaton.find_matches_as_indexes(_folded(text), overlapping=True):
            if number == 0:
                has_key = True
            elif number > len(_ANCHORS):
                value, at, _ = self._known[number - len(_ANCHORS) - 1]
                if text[start:end] == value.text:
                    if not (value.offset and text[end : end + 1].isalnum()):
                        yield start + value.offset, -end, number, value.kind
                elif start >= read_until.get(value.text, 0):
                    end = start + common_prefix_length(text[start : start + len(value.text)], value.text[at:])
                    start -= common_prefix_length(text[max(0, start - at) : start][::-1], value.text[:at][::-1])
                    read_until[value.text] = end
                    if looks_random(text[start:end]):
                        yield start, -end, number, value.kind
            else:
                row = _ANCHORS[number - 1][1]
                if start >= read_until.get(row.regex, 0) and (found := _compiled(row.regex).match(text, start)):
                    start, end = found.span(found.lastindex or 0)
                    read_until[row.regex] = end
                    if row.is_secret(_WHOLE_MARKER.sub(_PLAIN_MARKER, text[start:end])):
                        yield start, -end, number, row.kind
        for line in key_lines(text) if has_key else ():
            yield line.start(), -line.end(), 0, "private-key"


def _folded(text: str) -> bytes:
    """One byte for each character, so that positions hold."""
    return text.encode("ascii", "replace").lower()
