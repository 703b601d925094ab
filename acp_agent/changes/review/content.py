"""A version of a file as the lines that the review compares, and the way back to bytes. Everything here blocks."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Literal, NamedTuple

from acp_agent.changes.record import Version
from acp_agent.workspace.text.charsets import BOM, decode
from acp_agent.workspace.text.diffs import split_lines
from acp_agent.workspace.text.notebooks import Notebook, parse_notebook

_CELL_BREAK = "\x1e"  # stands for a line break inside a cell


class FileLines(NamedTuple):
    """Lines keep their endings and the BOM, so that taking a change out gives exact bytes. A cell is one line."""

    version: Version | None = None  # None: there is no file. It gives the mode, while `lines` may have moved on
    kind: Literal["text", "notebook", "binary"] = "binary"
    lines: Sequence[str] = ()
    codec: str = "utf-8"  # also for legacy encodings, since two versions of a file may be guessed differently
    encoding: str = "utf-8"  # in which the lines are shown
    notebook: Notebook | None = None

    @classmethod
    def of(cls, path: PurePath, version: Version, data: bytes) -> "FileLines":
        if (decoded := decode(data)) is None:
            return cls(version)
        if notebook := parse_notebook(path, decoded.text):
            cells = [f"{kind} {source.replace(chr(10), _CELL_BREAK)}\n" for kind, source in notebook.cells]
            return cls(version, "notebook", cells, notebook=notebook)
        codec, encoding = decoded.charset.line_codec, decoded.charset.encoding
        return cls(version, "text", split_lines(data.decode(codec, "surrogateescape")), codec, encoding)

    def encode(self, earlier: Iterable["FileLines"] = ()) -> bytes:
        """A cell that comes back has the outputs that it had in an `earlier` version."""
        text = "".join(self.lines)
        if self.notebook:
            others = [each.notebook for each in earlier if each.notebook]
            text = self.notebook.with_cells(list(map(_cell, self.lines)), others)
        return text.encode(self.codec, "surrogateescape")

    def shown(self, lines: Sequence[str]) -> str:
        """Some of its lines, as an editor has them."""
        if self.notebook:
            return "".join(_cell(line)[1] for line in lines)
        text = "".join(lines).encode(self.codec, "surrogateescape").decode(self.encoding, "replace")
        return text.removeprefix(BOM).replace("\r\n", "\n")


def _cell(line: str) -> tuple[str, str]:
    kind, _, source = line.removesuffix("\n").partition(" ")
    return kind, source.replace(_CELL_BREAK, "\n")
