"""Tells what an editor did to a file's text from what the user did to it.

Editors strip BOMs, convert line endings and misread legacy encodings, on the way out and on the way back. None of
that is the user's typing, and none of it may reach the disk.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from acp_agent.workspace.text.charsets import LEGACY
from acp_agent.workspace.text.diffs import merge
from acp_agent.workspace.text.document import UNREADABLE, Document

BOM = "\ufeff"
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")


@dataclass(frozen=True, slots=True)
class Reading:
    text: str  # the buffer, in the terms of Document.text
    verbatim: bool = False  # the editor passed the BOM and line endings through
    garbled: bool = False  # the editor misreads this file
    damaged: bool = False  # the user typed in misread lines, so `text` is not fit to be saved


def interpret(answer: str, saved: Document) -> Reading | None:
    """Make sense of an editor's answer to a read. None if it says nothing about the file."""
    if (not answer and saved.raw.strip()) or ("\0" in answer and "\0" not in saved.raw):
        return None  # some editors answer a failed read with "", and some read UTF-16 as UTF-8
    shown = _as_lf(answer)
    is_utf8 = saved.is_utf8
    same_marks = (answer.startswith(BOM), "\r" in answer) == (bool(saved.charset.bom), "\r" in saved.raw)
    if saved.text in (shown, f"{shown}\n"):  # some editors join the buffer's lines and add no last newline
        return Reading(saved.text, verbatim=is_utf8 and same_marks)
    if shown in _misreadings(saved, is_utf8) or (not is_utf8 and _differs_only_in_foreign_letters(shown, saved)):
        return Reading(saved.text, garbled=True)
    lines = set(shown.split("\n"))
    candidates = chain([saved.text], _misreadings(saved, is_utf8))
    basis = max(candidates, key=lambda text: len(lines.intersection(text.split("\n"))))
    text = shown if basis is saved.text else merge(basis, shown, saved.text)
    if text is None or (not is_utf8 and text.count(UNREADABLE) > saved.text.count(UNREADABLE)):
        return Reading(shown, garbled=True, damaged=True)
    if not is_utf8 and not saved.text.isascii() and not _letters(text) & _letters(saved.text):
        return None  # misread in a way that we do not know
    return Reading(text, verbatim=is_utf8 and same_marks, garbled=basis is not saved.text)


def in_own_form(written: bytes, intended: Document) -> bytes:
    """What an editor saved, with the file's encoding, BOM and line endings put back. A formatter's work is kept."""
    text = _decode_saved(written, intended)
    if text is None or (not text and intended.text.strip()):
        return intended.encode()
    return intended.rewritten(text).encode()


def _decode_saved(written: bytes, intended: Document) -> str | None:
    """The text in `written`, unless letters were lost in the saving."""
    for encoding in dict.fromkeys([intended.charset.encoding, "utf-8"]):
        text = _as_lf(written.decode(encoding, "replace"))
        if _letters(text) == _letters(intended.text) and text.count("\r") == intended.text.count("\r"):
            return text
    return None


def _as_lf(text: str) -> str:
    return Document(text.removeprefix(BOM)).text


def _letters(text: str) -> set[str]:
    return set() if text.isascii() else set("".join(_NON_ASCII.findall(text)))


def _misreadings(saved: Document, is_utf8: bool) -> Iterator[str]:
    if "\r" in saved.text:
        yield saved.text.replace("\r", "\n")
        yield saved.text.replace("\r", "")
    data = saved.encode()
    if data.isascii():
        return
    yield _as_lf(data.decode("latin-1"))
    if not is_utf8:
        yield _as_lf(data.decode(errors="surrogateescape"))
        yield from (_as_lf(data.decode(encoding, "replace")) for encoding in ("utf-8", *LEGACY))


def _differs_only_in_foreign_letters(shown: str, saved: Document) -> bool:
    try:
        saved.charset.encode(shown)
    except UnicodeEncodeError:
        return _NON_ASCII.sub("", shown) == _NON_ASCII.sub("", saved.text)
    return False
