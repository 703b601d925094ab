"""Parses and applies patches: unified diffs, whose counts models often get wrong, and the `*** Begin Patch` form.

Context decides where a chunk goes. Line numbers only choose among equal places.
"""

import codecs
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby, islice, pairwise

from acp_agent.errors import ToolError
from acp_agent.workspace.text.document import Document, Splice
from acp_agent.workspace.text.matching import Mismatch, find_lines, quote_closest, quote_matches, reindent

_RANGES = re.compile(r"@@+ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_SECTION = re.compile(r"\*\*\* (Add|Update|Delete) File:(.*)")
_GIT_NAMES = re.compile(r'diff --git ("?)(?:a/)?(.+)\1 \1(?:b/)?\2\1$')
_GIT_MODE = re.compile(r"new (?:file )?mode (\d+)")
_COMMIT = r"^(?:From [0-9a-f]{40,64} \w{3} \w{3} |commit [0-9a-f]{40,64}\b|Subject: \[PATCH)"
_MESSAGE = rf"{_COMMIT}(?s:.*?)(?=^diff --git |\Z)"
# In a hunk, `-- ` removes a line `- `, and is followed by more of the diff. In a signature, git's version follows.
_SIGNATURE = rf"^-- ?\n(?![ +\-@\\\n]|diff --git |\Z)(?:(?!@@|diff --git |{_COMMIT}).*\n?)*+(?!@@)"
_OPENINGS = ("*** Begin Patch", "--- ", "diff --git ")
_MARKS = (" ", "-", "+")
_FORMS = "Send a unified diff (`--- a/PATH`, `+++ b/PATH`, `@@`), or `*** Begin Patch` with `*** Update File: PATH`."


class PatchSyntaxError(ToolError):
    pass


@dataclass(slots=True)
class Chunk:
    lines: list[str] = field(default_factory=list)  # each with its prefix: space, minus or plus
    line: int | None = None  # how many lines the patch expects before it
    anchors: list[str] = field(default_factory=list)  # lines that come before it, outermost first
    at_end: bool = False
    final_newline: bool | None = None  # None leaves the end of the file as it is

    @property
    def old(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]

    @property
    def new(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "-"]


@dataclass(slots=True)
class FilePatch:
    source: str | None  # None adds a file
    target: str | None  # None deletes it
    chunks: list[Chunk] = field(default_factory=list)
    executable: bool | None = None


def parse_patch(patch: str) -> list[FilePatch]:
    # The messages and signatures in the output of `git format-patch` or `git show` become prose of as many lines.
    if (commit := re.search(_COMMIT, patch, re.MULTILINE)) and "\ndiff --git " in patch[commit.start() :]:
        patch = re.sub(f"(?m){_MESSAGE}|{_SIGNATURE}", lambda found: "#\n" * found[0].count("\n"), patch)
    lines = _Lines(patch)
    opening = next((line for line in lines if line.startswith(_OPENINGS) or _SECTION.match(line)), "")
    files = _begin_patch_form(lines) if opening.startswith("***") else _unified(lines)
    if not files:
        raise PatchSyntaxError(f"The patch names no file. {_FORMS}")
    return files


class _Lines(deque[str]):
    """Those that have not been parsed yet."""

    def __init__(self, patch: str) -> None:
        super().__init__(patch.lstrip().rstrip("\n").split("\n"))
        self._total = len(self)

    def next_starts(self, *starts: str) -> bool:
        return bool(self) and self[0].startswith(starts)

    def at_file_header(self) -> bool:
        return [line[:4] for line in islice(self, 2)] == ["--- ", "+++ "]

    def error(self, problem: str) -> PatchSyntaxError:
        quote = f" ({self[0][:80]!r})" if self else ""
        return PatchSyntaxError(f"Line {self._total - len(self) + 1} of the patch{quote}: {problem}")


def _begin_patch_form(lines: _Lines) -> list[FilePatch]:
    files: list[FilePatch] = []
    while lines:
        line = lines[0].strip()
        if section := _SECTION.match(lines[0]):
            files.append(_section(lines, section[1], section[2].strip()))
        elif not files and lines.next_starts("-", "+", "@@"):
            raise lines.error("expected `*** Add File:`, `*** Update File:` or `*** Delete File:`.")
        elif files and line and not line.startswith(("*** Begin Patch", "*** End Patch")):
            raise lines.error("expected a line that starts with a space, `-`, `+`, `@@` or `*** `.")
        elif line == "*** End Patch" and not any(map(_SECTION.match, lines)):
            return files
        else:
            lines.popleft()
    if files:
        raise lines.error("`*** End Patch` is missing, so the patch may have been cut short.")
    return files


def _section(lines: _Lines, verb: str, path: str) -> FilePatch:
    if not path:
        raise lines.error("the path is missing.")
    lines.popleft()
    file = FilePatch(None if verb == "Add" else path, None if verb == "Delete" else path)
    if verb == "Update" and lines.next_starts("*** Move to:"):
        file.target = lines.popleft().partition(":")[2].strip() or path
    while lines and (not lines[0] or lines.next_starts("@@", *_MARKS)):
        chunk = _chunk(lines, unified=False)
        if lines.next_starts("*** End of File"):
            lines.popleft()
            chunk.at_end = True
        if verb == "Add":
            chunk.lines = ["+" if line == " " else line for line in chunk.lines]
        if chunk.lines:
            file.chunks.append(chunk)
    return file


def _chunk(lines: _Lines, *, unified: bool) -> Chunk:
    """Its headings and its body, in which an empty line is empty context."""
    chunk, body = Chunk(), list[str]()
    certain = 0  # this many lines belong to it whatever they look like
    while lines.next_starts("@@"):
        if ranges := _RANGES.match(heading := lines.popleft()):
            chunk.line = max(0, int(ranges[1]) - (ranges[2] != "0"))
            certain = _counted_length(lines, int(ranges[2] or 1), int(ranges[3] or 1)) if unified else 0
        elif anchor := heading.strip().removeprefix("@@").removesuffix("@@").strip(". "):
            chunk.anchors.append(anchor)
        if unified:
            break
    while lines and (not lines[0] or lines.next_starts(*_MARKS, "\\ ") or len(body) < certain):
        if unified and len(body) >= certain and lines.at_file_header():
            break
        body.append(lines.popleft())
    while len(body) > certain and not body[-1]:
        body.pop()
    if unterminated := {before[:1] or " " for before, line in pairwise(body) if line.startswith("\\")}:
        chunk.at_end, chunk.final_newline = True, unterminated == {"-"}
    chunk.lines = [line or " " for line in body if not line.startswith("\\")]
    return chunk


def _unified(lines: _Lines) -> list[FilePatch]:
    files: list[FilePatch] = []
    while lines:
        if lines.next_starts("diff --git ") or lines.at_file_header():
            files.append(_file_header(lines))
        elif lines.next_starts("@@"):
            if not files:
                raise lines.error(f"no file is named before this hunk. {_FORMS}")
            files[-1].chunks.append(chunk := _chunk(lines, unified=True))
            if not chunk.lines:
                raise lines.error("the hunk before it is empty.")
        elif lines.next_starts("Binary files ", "GIT binary patch", "copy from "):
            raise lines.error("binary changes and copies cannot be applied; use a command.")
        elif files and lines.next_starts("+", "-"):
            raise lines.error("it is outside any hunk. Every line of a hunk starts with a space, `-` or `+`.")
        else:
            lines.popleft()  # prose, a code fence, or a header that we do not need
    return files


def _file_header(lines: _Lines) -> FilePatch:
    file = _git_header(lines) if lines.next_starts("diff --git ") else FilePatch(None, None)
    if lines.at_file_header():
        source, target = (_path(lines.popleft()[4:]) for _ in range(2))
        if (source or "a/").startswith("a/") and (target or "b/").startswith("b/"):
            source, target = source and source[2:], target and target[2:]
        file.source, file.target = source or None, target or None
    if file.source is None and file.target is None:
        raise lines.error("the header before it names no file.")
    return file


def _git_header(lines: _Lines) -> FilePatch:
    names = _GIT_NAMES.match(lines.popleft())
    name = _path(f"{names[1]}{names[2]}{names[1]}") if names else None
    file = FilePatch(name, name)
    while lines.next_starts("index ", "new ", "old mode", "deleted file", "rename ", "similarity", "dissimilarity"):
        if (mode := _GIT_MODE.match(lines[0])) and not mode[1].startswith("100"):
            raise lines.error("links and submodules cannot be patched; use a command.")
        line = lines.popleft()
        if mode:
            file.executable = mode[1].endswith("755")
        if line.startswith(("new file", "rename from ")):
            file.source = _path(line[12:]) if line.startswith("rename") else None
        elif line.startswith(("deleted file", "rename to ")):
            file.target = _path(line[10:]) if line.startswith("rename") else None
    return file


def _path(written: str) -> str | None:
    path = written.partition("\t")[0].strip()  # a time may follow
    if len(path) > 1 and path[0] == path[-1] == '"':  # git's quoting
        escaped = path[1:-1].encode()
        path = codecs.decode(escaped, "unicode_escape", "replace").encode("latin-1", "replace").decode(errors="replace")
    return None if path in ("/dev/null", "") else path


def _counted_length(lines: _Lines, old: int, new: int) -> int:
    """How many lines the hunk has if its counts are right, else 0. They tell a removed `-- x` from a header."""
    recent = ["", ""]
    for length, line in enumerate(lines, start=1):
        mark = line[:1] or " "
        if mark not in (*_MARKS, "\\"):
            return 0
        old, new, recent = old - (mark in " -"), new - (mark in " +"), [recent[1], line[:4]]
        if old <= 0 and new <= 0:
            following = next(islice(lines, length, None), "")
            ran_into_header = recent == ["--- ", "+++ "] and following.startswith("@@")
            ran_into_header |= recent[1] == "--- " and following.startswith("+++ ")
            return length if old == new == 0 and not ran_into_header else 0
    return 0


def apply_chunks(document: Document, chunks: Sequence[Chunk]) -> Document:
    had_final_newline = document.text[-1:] in ("\n", "")
    document = _with_final_newline(document, True)
    lines = document.text.split("\n")[:-1]
    offsets = list(accumulate((len(line) + 1 for line in lines), initial=0))
    splices: list[Splice] = []
    cursor = drift = 0
    for number, chunk in enumerate(chunks, start=1):
        try:
            start = _locate(lines, chunk, cursor, drift)
        except Mismatch as mismatch:
            raise Mismatch(f"Hunk {number} {mismatch}") from None
        splices += _splices(lines, offsets, chunk, start)
        cursor, drift = start + len(chunk.old), 0 if chunk.line is None else start - chunk.line
    splices.sort(key=lambda splice: (splice.start, splice.end))
    if any(second.start < first.end for first, second in pairwise(splices)):
        raise Mismatch("Two hunks change the same lines. Join them into one.")
    stated = [chunk.final_newline for chunk in chunks if chunk.final_newline is not None]
    return _with_final_newline(document.spliced(splices), stated[-1] if stated else had_final_newline)


def _with_final_newline(document: Document, wanted: bool) -> Document:
    end = len(document.text)
    if not end or document.text.endswith("\n") == wanted:
        return document
    return document.spliced([Splice(end, end, "\n") if wanted else Splice(end - 1, end, "")])


def _locate(lines: list[str], chunk: Chunk, cursor: int, drift: int) -> int:
    old = chunk.old
    expected = None if chunk.line is None else max(0, chunk.line + drift)
    anchor = _find_anchors(lines, chunk.anchors, cursor)
    if not old:
        if expected is not None:
            return min(expected, len(lines))
        if chunk.anchors and anchor is None:
            closest = quote_closest(lines, chunk.anchors[-1:])
            raise Mismatch(f"has no context, and its `@@` line was not found. {closest}")
        return len(lines) if anchor is None or chunk.at_end else anchor + 1
    if expected is not None and not chunk.at_end and lines[expected : expected + len(old)] == old:
        return expected
    exact = [start for start in find_lines(lines, old) if start >= (anchor or 0)]
    starts = exact or [start for start in find_lines(lines, old, loosely=True) if start >= (anchor or 0)]
    if not starts:
        raise Mismatch(f"does not match the file. {quote_closest(lines, old)}")
    if chunk.at_end and starts[-1] + len(old) == len(lines):
        return starts[-1]
    starts = [start for start in starts if start >= cursor] or starts
    if expected is not None:
        least = min(abs(start - expected) for start in starts)
        starts = [start for start in starts if abs(start - expected) == least]
    if len(starts) > 1 and anchor is None:
        raise Mismatch(f"matches several places. Give it more context.\n{quote_matches(lines, starts)}")
    return starts[0]


def _find_anchors(lines: Sequence[str], anchors: Sequence[str], cursor: int) -> int | None:
    """The line of the last anchor, or None if there is none or one is missing."""
    found = None
    for anchor in anchors:
        places = find_lines(lines, [anchor], loosely=True) or [n for n, line in enumerate(lines) if anchor in line]
        if found is None:  # the previous chunk may lie inside the same function
            places = [place for place in places if place >= cursor] or places[-1:]
        else:
            places = [place for place in places if place > found]
        if not places:
            return None
        found = places[0]
    return found


def _splices(lines: list[str], offsets: Sequence[int], chunk: Chunk, start: int) -> Iterator[Splice]:
    """One splice for each block of changed lines, so that context is never written."""
    old, new = chunk.old, chunk.new
    if lines[start : start + len(old)] != old:
        new = reindent(lines, start, old, new)
    taken = 0
    for is_context, group in groupby((line[0] for line in chunk.lines), key=" ".__eq__):
        marks = list(group)
        end, upto = start + len(marks) - marks.count("+"), taken + len(marks) - marks.count("-")
        if not is_context:
            yield Splice(offsets[start], offsets[end], "".join(f"{line}\n" for line in new[taken:upto]))
        start, taken = end, upto
