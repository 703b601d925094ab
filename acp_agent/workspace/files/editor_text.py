"""Separates what an editor did to a file's text from what the user typed.

Editors strip BOMs, convert line endings and misread legacy encodings. None of those changes may reach the disk.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from acp_agent.workspace.text.charsets import BOM, LEGACY_ENCODINGS
from acp_agent.workspace.text.document import Document
from acp_agent.workspace.text.merge import merge

UNREADABLE = "\N{REPLACEMENT CHARACTER}"
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")


class BufferText(NamedTuple):
    text: str  # normalized like Document.text
    verbatim: bool = False  # the editor passed the BOM and line endings through
    garbled: bool = False  # the editor misreads this file
    typed_in_garbled_lines: bool = False  # then `text` must not be saved


def interpret_buffer(answer: str, saved: Document) -> BufferText | None:
    """Normalize an editor's answer to a read. Returns None if the answer is unusable."""
    if (not answer and saved.raw.strip()) or ("\0" in answer and "\0" not in saved.raw):
        return None  # some editors answer a failed read with "", and some read UTF-16 as UTF-8
    shown, is_utf8 = as_shown(answer), saved.is_utf8
    same_format = (answer.startswith(BOM), "\r" in answer) == (bool(saved.charset.bom), "\r" in saved.raw)
    verbatim = is_utf8 and same_format
    if saved.text in (shown, f"{shown}\n"):  # some editors join the buffer's lines and add no last newline
        return BufferText(saved.text, verbatim)
    readings = [saved.text, *_misreadings(saved)]
    if shown in readings or (not is_utf8 and _differs_only_in_non_ascii(shown, saved)):
        return BufferText(saved.text, garbled=True)
    lines = set(shown.split("\n"))
    basis = max(readings, key=lambda text: len(lines.intersection(text.split("\n"))))
    text, is_clean = (shown, True) if basis is saved.text else merge(basis, shown, saved.text)
    if not is_clean or (not is_utf8 and text.count(UNREADABLE) > saved.text.count(UNREADABLE)):
        return BufferText(shown, garbled=True, typed_in_garbled_lines=True)
    if not is_utf8 and not saved.text.isascii() and not _non_ascii_characters(text) & _non_ascii_characters(saved.text):
        return None  # misread in a way that we do not know
    return BufferText(text, verbatim, garbled=basis is not saved.text)


def restore_format(written: bytes, intended: Document) -> bytes:
    """What an editor saved, with the file's encoding, BOM and line endings put back. A formatter's work is kept."""
    for encoding in (intended.charset.encoding, "utf-8"):
        text = as_shown(written.decode(encoding, "replace"))
        same_letters = _non_ascii_characters(text) == _non_ascii_characters(intended.text)
        is_emptied = not text and intended.text.strip()
        if same_letters and not is_emptied and text.count("\r") == intended.text.count("\r"):
            return intended.rewritten(text).encode()
    return intended.encode()  # the editor lost characters when it saved


def as_shown(text: str) -> str:
    """Without a BOM, and with LF endings."""
    return Document(text.removeprefix(BOM)).text


def _non_ascii_characters(text: str) -> set[str]:
    return set() if text.isascii() else set("".join(_NON_ASCII.findall(text)))


def _misreadings(saved: Document) -> Iterator[str]:
    if "\r" in saved.text:
        yield saved.text.replace("\r", "\n")
        yield saved.text.replace("\r", "")
    data = saved.encode()
    if data.isascii():
        return
    yield as_shown(data.decode("latin-1"))
    if not saved.is_utf8:
        yield as_shown(
            re.sub("[\udc80-\udcff]", UNREADABLE, data.decode(errors="surrogateescape"))
        )  # one for each byte
        yield from (as_shown(data.decode(encoding, "replace")) for encoding in ("utf-8", *LEGACY_ENCODINGS))


def _differs_only_in_non_ascii(shown: str, saved: Document) -> bool:
    try:
        saved.charset.encode(shown)
    except UnicodeEncodeError:
        return _NON_ASCII.sub("", shown) == _NON_ASCII.sub("", saved.text)
    return False
