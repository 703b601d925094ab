"""Cuts a page of numbered lines out of a text of any size, and says how to get the rest."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple, TextIO

from anyio.from_thread import check_cancelled

from acp_agent.workspace.text.charsets import SAMPLE_BYTES, decode

MAX_LINE_WIDTH = 2000
_PIECE_CHARACTERS = 1 << 16
_MAX_MEASURED = 1 << 20  # characters of a line in a file that is not loaded; its end may be gigabytes away
_FOOTER_BYTES = 220  # reserved for the line that says how to read more
_MIN_BYTES = 100

# What a page adds to the file's text.
NUMBERED_LINE = re.compile(r" *(\d{1,9})\t(.*)")
CUT_REMARK = re.compile(r"… \[(?:\d+|many) characters; for more: offset=\d+ limit=1 column=\d+\]$")
FOOTER = re.compile(r"\[Lines \d+-\d+( of \d+)?\. For more: offset=\d+\]")


class FilePage(NamedTuple):
    first_line: int
    max_lines: int | None
    first_column: int
    max_bytes: int

    @property
    def columns(self) -> slice:
        """What is shown of each line at most."""
        width = max(self.max_bytes, _MIN_BYTES) if self.max_lines == 1 else MAX_LINE_WIDTH
        return slice(self.first_column - 1, self.first_column - 1 + width)


def page_of_text(text: str, page: FilePage) -> str:
    lines, wanted = text.removesuffix("\n").split("\n"), page.columns
    skipped = min(page.first_line - 1, len(lines))
    rest = ((line[wanted], len(line)) for line in lines[skipped:])
    return _render(rest, page, skipped, f" of {len(lines)}")


def page_of_file(file: BinaryIO, page: FilePage, mask: Callable[[str], str]) -> str | None:
    """For a file that is too large to load. It needs a worker thread, and returns None if the file is binary."""
    sample = file.read(SAMPLE_BYTES)
    if b"\0" not in sample:  # half a character would mislead the guess of a legacy encoding
        sample = sample.rpartition(b"\n")[0] or sample
    if (decoded := decode(sample, is_cut=True)) is None:
        return None
    file.seek(len(decoded.charset.bom))
    with io.TextIOWrapper(file, decoded.charset.encoding, "replace", newline="\n") as source:
        skipped = _skip_blocks(source, page.first_line - 1)
        return _render(_lines(source, page.columns, mask), page, skipped)


def _render(lines: Iterable[tuple[str, int | None]], page: FilePage, skipped: int, of_total: str = "") -> str:
    """Each line comes as the page's columns of it, and its whole length. One of unknown length ends the page."""
    budget = max(_MIN_BYTES, page.max_bytes - _FOOTER_BYTES)
    number, skip, shown = skipped, page.first_column - 1, list[str]()
    for number, (line, length) in enumerate(lines, start=skipped + 1):
        if number < page.first_line:
            continue
        if not shown:  # a page is never empty, so that paging makes progress
            line = line.encode(errors="replace")[:budget].decode(errors="ignore")
        entry = f"{number}\t{line}"
        if length is None or skip + len(line) < length:
            more = f"offset={number} limit=1 column={skip + len(line) + 1}"
            entry += f"… [{length or 'many'} characters; for more: {more}]"
        budget -= len(entry.encode(errors="replace")) + 1
        if shown and (budget < 0 or len(shown) == page.max_lines):
            shown.append(f"[Lines {page.first_line}-{number - 1}{of_total}. For more: offset={number}]")
            break
        shown.append(entry)
        if length is None:
            shown.append(f"[Lines {page.first_line}-{number}. For more: offset={number + 1}]")
            break
    return "\n".join(shown) or f"[offset={page.first_line} is past the end: the last line is {number}.]"


def _skip_blocks(source: TextIO, lines: int) -> int:
    """Skip up to this many lines in whole blocks, which is much faster than line by line. Returns how many."""
    skipped = 0
    while skipped < lines:
        check_cancelled()
        position, block = source.tell(), source.read(_PIECE_CHARACTERS) + source.readline(_PIECE_CHARACTERS)
        if not block.endswith("\n") or skipped + block.count("\n") > lines:
            source.seek(position)
            break
        skipped += block.count("\n")
    return skipped


def _lines(source: TextIO, columns: slice, mask: Callable[[str], str]) -> Iterator[tuple[str, int | None]]:
    """A long line is never held whole, and a very long one is read to its end only if the next is asked for."""
    kept, length, previous, is_given = "", 0, "", False
    while piece := mask(source.readline(_PIECE_CHARACTERS)):
        check_cancelled()
        kept += piece[max(0, columns.start - length) : max(0, columns.stop - length)]
        length += len(piece)
        if piece.endswith("\n"):
            length -= 1 + (previous + piece[-2:]).endswith("\r\n")
            if not is_given:
                yield kept[: max(0, length - columns.start)], length
            kept, length, is_given = "", 0, False
        elif length > columns.stop + _MAX_MEASURED and not is_given:
            is_given = True
            yield kept, None
        previous = piece[-1]
    if length and not is_given:
        yield kept, length
