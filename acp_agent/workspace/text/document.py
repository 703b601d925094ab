"""A text file's content. Edits are made on LF text, and every byte that they do not touch is kept."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from acp_agent.workspace.text.charsets import Charset, decode
from acp_agent.workspace.text.diffs import counterparts, pieces, spliced, split_lines

_UTF8 = Charset()


class Splice(NamedTuple):
    """`text` takes the place of the characters from `start` up to `end` in the LF text."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Document:
    raw: str  # with its own line endings, without its BOM
    charset: Charset = _UTF8

    @classmethod
    def decode(cls, data: bytes) -> Document | None:
        """None for binary data."""
        return cls(*decoded) if (decoded := decode(data)) else None

    def encode(self) -> bytes:
        return self.charset.encode(self.raw)

    @cached_property
    def text(self) -> str:
        """What people and models see, with LF endings."""
        return self.raw.replace(self._ending or "\r\n", "\n")

    @property
    def is_utf8(self) -> bool:
        return self.charset.encoding == "utf-8" and not self.charset.has_stray_bytes

    @property
    def is_plain(self) -> bool:
        """UTF-8 with LF endings and no BOM, which every editor supports."""
        return self.is_utf8 and not self.charset.bom and "\r" not in self.raw

    @property
    def is_regular(self) -> bool:
        """Whether the encoding and one line ending, LF or CRLF, fully describe its format."""
        return self._ending in ("\n", "\r\n") and "\r" not in self.text

    def rewritten(self, text: str) -> Document:
        """A new text in this file's encoding and line endings. Unchanged parts keep their bytes."""
        return self.spliced([Splice(0, len(self.text), text)])

    def spliced(self, splices: Sequence[Splice]) -> Document:
        """Apply splices that are in order and do not overlap."""
        text = "".join(map(str, pieces(self.text, splices)))
        if self._ending:
            return Document(text.replace("\n", self._ending), self.charset)
        lines = zip(text.split("\n"), [*self._mixed_endings(splices), ""], strict=True)
        return Document("".join(line + ending for line, ending in lines), self.charset)

    @cached_property
    def _ending(self) -> str | None:
        """The file's one line ending, or None if it mixes them."""
        if "\r" not in self.raw:
            return "\n"
        lines, crlf = self.raw.count("\n"), self.raw.count("\r\n")
        return {0: "\n", lines: "\r\n"}.get(crlf) if lines else "\r"

    def _mixed_endings(self, splices: Sequence[Splice]) -> list[str]:
        """Each line's ending after the splices. A new line gets that of the line which it replaces or is put in."""
        endings = re.findall(r"\r?\n", self.raw)
        breaks = [found.start() for found in re.finditer("\n", self.text)]
        parts = []
        for start, end, new in splices:
            first, last = bisect_left(breaks, start), bisect_left(breaks, end)
            places = counterparts(split_lines(self.text[start:end]), split_lines(new))[: new.count("\n")]
            parts.append((first, last, [endings[min(first + at, len(endings) - 1)] for at in places]))
        return spliced(endings, parts)
