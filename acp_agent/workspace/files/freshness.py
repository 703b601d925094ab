"""Decides whether an editor's buffer or the disk is newer, when the two differ.

Theory of operation
-------------------

A file that is open in an editor exists twice: in the buffer and on the disk. They differ when the user has typed
without saving, and also when a command has rewritten the file and the editor has not reloaded it yet. The two cases
need opposite handling. An edit must build on unsaved text, or the typing is lost. It must not build on an outdated
buffer, or the command's work is lost. ACP gives us the buffer's text, but does not say which case it is.

So `BufferHistory` remembers a base for each file: the last text from which both the buffer and the disk are known to
descend. It also remembers when commands ran. `judge` compares both sides with the base, as a three-way merge does:

    clean     They are equal.                           Edit that text, and write through the editor.
    unsaved   The buffer has all of the disk's changes. Edit the buffer's text, and write through the editor.
    stale     The disk has all of the buffer's changes. Edit the disk's text, and write to the disk.
    conflict  Each has a change that the other lacks.   Read the disk's text, and write nothing.

After "clean" or "unsaved", the disk's text becomes the new base. After the other two the base stays, and the disk's
text is recorded as superseded: a slow editor may show it later, and it must not then be mistaken for typing. A file
with no base yet counts as unsaved, unless it changed while a command ran. In doubt the answer is "conflict", which
loses nothing and ends when the user saves or reloads.

Before that, `interpret_buffer` removes the differences that the editor itself causes. Editors strip BOMs, convert line
endings and misread legacy encodings, and none of that may reach the disk. Afterwards, `reader` gives a stale buffer a
moment to reload. `writer` reads the file again after the user's approval, merges what was typed meanwhile, and checks
what the editor saved.
"""

import math
import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from acp_agent.workspace.text.charsets import BOM, LEGACY_ENCODINGS
from acp_agent.workspace.text.diffs import Hunk, changed_blocks
from acp_agent.workspace.text.document import Document
from acp_agent.workspace.text.merge import merge

UNREADABLE = "\N{REPLACEMENT CHARACTER}"
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
Freshness: TypeAlias = Literal["clean", "unsaved", "stale", "conflict"]

MAX_REMEMBERED_CHARACTERS = 16_000_000
MAX_REMEMBERED_COMMANDS = 1000
CLOCK_LAG_SECONDS = 0.01  # file times come from a coarser clock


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
        escaped = data.decode(errors="surrogateescape")
        yield as_shown(re.sub("[\udc80-\udcff]", UNREADABLE, escaped))  # one for each byte
        yield from (as_shown(data.decode(encoding, "replace")) for encoding in ("utf-8", *LEGACY_ENCODINGS))


def _differs_only_in_non_ascii(shown: str, saved: Document) -> bool:
    try:
        saved.charset.encode(shown)
    except UnicodeEncodeError:
        return _NON_ASCII.sub("", shown) == _NON_ASCII.sub("", saved.text)
    return False


class _Base(NamedTuple):
    text: str
    superseded: set[int]  # hashes of later texts that the disk has since replaced


class BufferHistory:
    def __init__(self) -> None:
        self._bases: dict[Path, _Base] = {}
        self._characters = 0
        self._commands: deque[list[float]] = deque(maxlen=MAX_REMEMBERED_COMMANDS)

    @contextmanager
    def command_running(self) -> Iterator[None]:
        period = [time.time() - CLOCK_LAG_SECONDS, math.inf]
        self._commands.append(period)
        try:
            yield
        finally:
            period[1] = time.time()

    def during_command(self, moment: float) -> bool:
        return any(start <= moment <= end for start, end in tuple(self._commands))

    def record(self, path: Path, disk: str, verdict: Freshness) -> None:
        if verdict in ("clean", "unsaved"):
            self.set_base(path, disk)
        elif path in self._bases:
            self.supersede(path, disk)

    def set_base(self, path: Path, text: str) -> None:
        """Record that the buffer and the disk both descend from this text."""
        self._forget(path)
        self._bases[path] = _Base(text, set())
        self._characters += len(text)
        while self._characters > MAX_REMEMBERED_CHARACTERS:
            self._forget(next(iter(self._bases)))

    def supersede(self, path: Path, text: str) -> None:
        """Record that we replaced this text on the disk, so a buffer that still shows it is stale."""
        if path not in self._bases:
            self.set_base(path, text)
        if base := self._bases.get(path):
            base.superseded.add(hash(text))

    def _forget(self, path: Path) -> None:
        if base := self._bases.pop(path, None):
            self._characters -= len(base.text)

    def judge(self, path: Path, buffer: str, disk: str, changed_at: float) -> Freshness:
        """Changes nothing, so it may run in a thread."""
        if buffer == disk:
            return "clean"
        base, by_command = self._bases.get(path), self.during_command(changed_at)
        if base is None:
            return "conflict" if by_command else "unsaved"
        if buffer == base.text or hash(buffer) in base.superseded:
            return "stale"
        if disk == base.text:
            return "unsaved"
        # Without their places in the new text, the two sides' changes can be compared.
        typed, saved = changed_blocks(base.text, buffer), changed_blocks(base.text, disk)
        if {each._replace(new_start=0) for each in typed} <= {each._replace(new_start=0) for each in saved}:
            return "stale"
        if _keeps_all(saved, changed_blocks(disk, buffer)):
            return "unsaved"
        # If the user saved and then kept typing in the same lines, that is not a conflict.
        typed_in = {place for block in typed for place in _places(block)}
        lacks_a_change = any(typed_in.isdisjoint(_places(block)) for block in saved)
        return "conflict" if by_command or lacks_a_change else "unsaved"


def _keeps_all(changes: list[Hunk], later: list[Hunk]) -> bool:
    """Whether the later changes keep all the lines that the first ones added, and bring back none that they removed."""
    gained = {index for block in changes for index in range(block.new_start, block.new_end)}
    lost = {line for block in changes for line in block.old}
    return all(gained.isdisjoint(range(each.old_start, each.old_end)) and lost.isdisjoint(each.new) for each in later)


def _places(block: Hunk) -> range:
    """Lines have odd numbers here, and the gaps between them even ones."""
    return range(2 * block.old_start, 2 * block.old_end + 1)
