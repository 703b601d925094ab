"""What a command printed, in bounded memory: its head and tail, and a capped log of the rest."""

import itertools
import os
import re
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from io import FileIO
from pathlib import Path

from acp_agent.shortening import first_lines
from acp_agent.workspace.masking.masker import Masker
from acp_agent.workspace.masking.patterns import MAX_KEY_LENGTH
from acp_agent.workspace.process.children import Children

KEPT_BYTES = 128 << 10  # of the head, and of the tail
MAX_LOG_BYTES = 16 << 20
KEPT_LOGS = 20
MAX_LINE_LENGTH = 2000
_CUT_MARGIN = 500  # characters that are dropped next to the gap, which may have cut a secret in two
_NOTE_BYTES = 80  # reserved for the line that says what was left out

_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]"  # colours and cursor movement
    r"|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"  # titles, links and other strings
    r"|[ -/]*[0-~])"
    r"|[^\n\x08]\x08"  # overstrike
    r"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
)
_TIME = re.compile(r"\d\d?:\d\d:\d\d(?:[.,]\d+)?")
_MAX_BLOCK_LINES = 60
_MAX_FOLDED_LINES = 2000
_MAX_RECORD_BYTES = 2000
_END, _SEPARATOR = b"\x1e", "\x1f"


class StatusReports:
    """Gets the exit status of single programs out of a bash line, whose own status may hide them behind a pipe.

    Before the line runs, each such program is shadowed by a function that runs it and then writes a record to the
    original stdout. The records are taken out again before anyone sees the output. The line itself is not changed.
    """

    def __init__(self, programs: Iterable[str]) -> None:
        self.statuses: list[tuple[tuple[str, ...], int]] = []  # the words of each run, and its status
        tag = os.urandom(4).hex()
        self._start = _END + tag.encode()
        self._held = b""
        record = rf"""printf '\036{tag}%s\037%.1000s\036' $s "$*" >&199"""
        run = f"_reported() {{ local s=0; command \"$@\" 199>&- || s=$?; local IFS=$'\\037'; {record}; return $s; }}; "
        # All on the command's first line, so that bash's messages keep their line numbers.
        self.prelude = f"exec 199>&1; {run}" + "".join(
            f'function {name} {{ _reported {name} "$@"; }}; ' for name in programs
        )

    def take_from(self, data: bytes) -> bytes:
        """The data without the records. What may be the beginning of one is kept for the next call."""
        text, *records = (self._held + data).split(self._start)
        self._held = b""
        for number, record in enumerate(records, 1):
            fields, is_whole, rest = record.partition(_END)
            status, *words = fields.decode(errors="replace").split(_SEPARATOR)
            if is_whole and status.isdecimal():
                self.statuses.append((tuple(words), int(status)))
                text += rest
            elif number == len(records) and len(record) < _MAX_RECORD_BYTES:
                self._held = self._start + record
            else:
                text += record
        if not self._held and (at := text.rfind(_END)) >= 0 and self._start.startswith(text[at:]):
            text, self._held = text[:at], text[at:]
        return text


def plain_text(data: bytes) -> str:
    """Remove terminal escapes, and keep only the last state of each progress bar."""
    lines = _ESCAPES.sub("", data.decode(errors="replace")).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def _shorten_lines(text: str) -> str:
    half = MAX_LINE_LENGTH // 2
    return "\n".join(
        line if len(line) <= MAX_LINE_LENGTH else f"{line[:half]}[… long line cut …]{line[-half:]}"
        for line in text.split("\n")
    )


def _last_lines(text: str, size: int) -> str:
    part = text.encode()[-size:].decode(errors="ignore") if size else ""
    return part.partition("\n")[2] or part


def _fold(lines: list[str]) -> list[str]:
    """Of a block that is repeated back to back, with at most the time of day changed, keep the last."""
    keys, folded, at = [_TIME.sub("", line) for line in lines], [], 0
    while at < len(lines):
        for size in range(1, min(_MAX_BLOCK_LINES, (len(lines) - at) // 2) + 1):
            end = at + size
            while keys[end : end + size] == keys[at : at + size]:
                end += size
            if end - at - size > 1:  # the note takes a line too
                what = "line above was" if size == 1 else f"{size} lines above were"
                folded += [*lines[end - size : end], f"[The {what} printed {(end - at) // size} times in a row.]"]
                at = end
                break
        else:
            folded.append(lines[at])
            at += 1
    return folded


class Output:
    """One command's output. A thread adds to it while the event loop reads it."""

    def __init__(self, log: Path | None, reports: StatusReports | None = None, masker: Masker | None = None) -> None:
        self.reports = reports
        self.masker = masker or Masker()
        self._earlier = ""  # the end of what was taken, in which a secret may have begun
        self.size = 0
        self._lock = threading.Lock()
        self._head = bytearray()  # this and the tail hold what has not been taken
        self._tail = bytearray()
        self._taken = 0
        self.log = log
        self._log_file: FileIO | None = None
        self._log_reported = False
        self.closed = False

    def add(self, data: bytes) -> bytes:
        """Returns the part that is meant to be seen."""
        with self._lock:
            data = self.reports.take_from(data) if self.reports else data
            if self.closed or not data:
                return data
            if self.size < MAX_LOG_BYTES:
                self._write_log(data[: MAX_LOG_BYTES - self.size])
            self.size += len(data)
            space = KEPT_BYTES - len(self._head)
            self._head += data[:space]
            self._tail += data[space:]
            del self._tail[:-KEPT_BYTES]
        return data

    @property
    def statuses(self) -> tuple[tuple[tuple[str, ...], int], ...] | None:
        return tuple(self.reports.statuses) if self.reports and self.reports.statuses else None

    def latest(self, size: int) -> str:
        """The last `size` bytes, to show as progress."""
        with self._lock:
            data = bytes(self._head[-size:] + self._tail[-size:])
        text = plain_text(data[-size:])
        return _last_lines(text, size) if self.size > size else text

    def take(self, limit: int, *, more_may_come: bool = False) -> str:
        """What was printed since the last take, masked, in about `limit` bytes at most."""
        with self._lock:
            head, tail, size = bytes(self._head), bytes(self._tail), self.size - self._taken
            is_whole = size == len(head) + len(tail)
            head, tail = (b"", head + tail) if is_whole else (head, tail)
            must_wait = more_may_come and self.masker.may_go_on(self._earlier + plain_text(tail[-MAX_KEY_LENGTH:]))
            held = tail.rpartition(b"\n")[2][-MAX_LINE_LENGTH:] if must_wait else b""  # half a secret
            self._head, self._tail, self._taken = bytearray(held), bytearray(), self.size - len(held)
        mask, earlier = self.masker.mask_output, self._earlier
        ending = plain_text(tail.removesuffix(held))
        self._earlier = (earlier + ending)[-MAX_KEY_LENGTH:]
        if is_whole:
            whole = mask(ending, earlier).rstrip("\n")
            first = last = _shorten_lines(whole)
            if first == whole and len(whole.encode()) <= limit:
                return whole
        else:
            whole = None
            first = _shorten_lines(mask(plain_text(head), earlier)[:-_CUT_MARGIN])
            last = _shorten_lines(mask(ending)[_CUT_MARGIN:]).rstrip("\n")
        hint = self._log_hint()
        space = max(0, limit - len(hint.encode()) - _NOTE_BYTES)
        if whole is not None and len(first.encode()) <= space:
            return f"{first}\n[Long lines were cut. {hint}]"
        # A failure is usually explained at the end.
        note = f"[… the middle of {size:,} bytes is left out. {hint} …]"
        return f"{first_lines(first, space // 3)}\n{note}\n{_last_lines(last, space - space // 3)}"

    def take_tail(self, limit: int, count: int, *, more_may_come: bool) -> str:
        """Like `take`, but with repeated blocks folded, and only the last `count` lines."""
        lines = self.take(8 * KEPT_BYTES, more_may_come=more_may_come).split("\n")
        folded = _fold(lines[-_MAX_FOLDED_LINES:])
        text = "\n".join(folded[-count:])
        if len(lines) <= _MAX_FOLDED_LINES and len(folded) <= count and len(text.encode()) <= limit:
            return text
        note = f"[Earlier lines are left out. {self._log_hint()}]"
        space = max(0, limit - len(note.encode()) - 1)
        return f"{note}\n{text if len(text.encode()) <= space else _last_lines(text, space)}"

    def close(self) -> None:
        """Ignore further output. The log is kept only if the model was given its path."""
        with self._lock:
            self.closed = True
            if self._log_file:
                self._log_file.close()
        if not self._log_reported:
            self.remove_log()

    def remove_log(self) -> None:
        if self.log and self._log_file:
            with suppress(OSError):
                self.log.unlink()
        self.log = None

    def _log_hint(self) -> str:
        if self.log is None:
            return "Send the output to a file to see it all"
        self._log_reported = True
        part = "All of it is" if self.size <= MAX_LOG_BYTES else f"Its first {MAX_LOG_BYTES >> 20} MB are"
        return f"{part} in {self.log}"

    def _write_log(self, data: bytes) -> None:
        if self.log is None:
            return
        try:
            if self._log_file is None:
                self._log_file = FileIO(self.log, "w", opener=partial(os.open, mode=0o600))
            self._log_file.write(data)
        except OSError:  # a full disk must not stop the command
            self.log = None


class Logs:
    """Gives each command its Output, and keeps a session's logs from piling up."""

    def __init__(self, children: Children, masker: Masker | None = None) -> None:
        self._masker = masker
        self._children = children
        self._numbers = itertools.count(1)
        self._outputs: list[Output] = []

    def new_output(self, reports: StatusReports | None = None) -> Output:
        self._outputs = [output for output in self._outputs if output.log]
        for output in [output for output in self._outputs if output.closed][: 1 - KEPT_LOGS]:
            output.remove_log()
        try:
            log = self._children.command_folder() / f"output-{next(self._numbers)}.log"
        except OSError:
            return Output(None, reports, self._masker)
        self._outputs.append(Output(log, reports, self._masker))
        return self._outputs[-1]
