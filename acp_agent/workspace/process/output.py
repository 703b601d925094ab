"""What a command printed, in bounded memory: its head and tail, and a capped log of the rest."""

import itertools
import re
import threading
from contextlib import suppress
from io import FileIO
from pathlib import Path

from acp_agent.workspace.process.children import Children

KEPT_BYTES = 128 << 10  # of the head, and of the tail
LOG_BYTES = 16 << 20
KEPT_LOGS = 20
MAX_LINE = 2000
_NOTE_BYTES = 80  # room for the line that stands for what was left out

_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]"  # colours and cursor movement
    r"|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"  # titles, links and other strings
    r"|[ -/]*[0-~])"
    r"|[^\n\x08]\x08"  # overstrike
    r"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
)


def plain_text(data: bytes) -> str:
    """Without terminal escapes, and with a progress bar only as it was last drawn."""
    lines = _ESCAPES.sub("", data.decode(errors="replace")).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def _shorten(line: str) -> str:
    if len(line) <= MAX_LINE:
        return line
    half = MAX_LINE // 2
    return f"{line[:half]}[… long line cut …]{line[-half:]}"


def _shorten_lines(text: str) -> str:
    return "\n".join(map(_shorten, text.split("\n")))


def _opening(text: str, size: int) -> str:
    part = text.encode()[:size].decode(errors="ignore")
    return part.rpartition("\n")[0] or part


def _ending(text: str, size: int) -> str:
    part = text.encode()[-size:].decode(errors="ignore") if size else ""
    return part.partition("\n")[2] or part


class Output:
    """A thread adds to it while the event loop reads it."""

    def __init__(self, log: Path | None) -> None:
        self.size = 0
        self._lock = threading.Lock()
        self._head = bytearray()  # this and the tail hold what has not been taken
        self._tail = bytearray()
        self._taken = 0
        self._log = log
        self._log_file: FileIO | None = None
        self._log_named = False
        self.closed = False

    def add(self, data: bytes) -> None:
        with self._lock:
            if self.closed:
                return
            if self.size < LOG_BYTES:
                self._write_log(data[: LOG_BYTES - self.size])
            self.size += len(data)
            room = KEPT_BYTES - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            del self._tail[:-KEPT_BYTES]

    def latest(self, size: int) -> str:
        """The end of it, for someone who is watching."""
        with self._lock:
            data = bytes(self._head[-size:] + self._tail[-size:])
        text = plain_text(data[-size:])
        return _ending(text, size) if self.size > size else text

    def take(self, limit: int) -> str:
        """What was printed since the last take, in about `limit` bytes at most."""
        with self._lock:
            head, tail, size = bytes(self._head), bytes(self._tail), self.size - self._taken
            self._head, self._tail, self._taken = bytearray(), bytearray(), self.size
        if size == len(head) + len(tail):
            whole = plain_text(head + tail).rstrip("\n")
            first = last = _shorten_lines(whole)
            if first == whole and len(whole.encode()) <= limit:
                return whole
        else:
            whole = None
            first, last = _shorten_lines(plain_text(head)), _shorten_lines(plain_text(tail)).rstrip("\n")
        pointer = self._point_to_log()
        room = max(0, limit - len(pointer.encode()) - _NOTE_BYTES)
        if whole is not None and len(first.encode()) <= room:
            return f"{first}\n[Long lines were cut. {pointer}]"
        # A failure is usually explained at the end.
        note = f"[… the middle of {size:,} bytes is left out. {pointer} …]"
        return f"{_opening(first, room // 3)}\n{note}\n{_ending(last, room - room // 3)}"

    def close(self) -> None:
        """Take no more. The log stays only if it was named to the model."""
        with self._lock:
            self.closed = True
            if self._log_file:
                self._log_file.close()
        if not self._log_named:
            self.remove_log()

    @property
    def has_log(self) -> bool:
        return self._log is not None

    def remove_log(self) -> None:
        if self._log and self._log_file:
            with suppress(OSError):
                self._log.unlink()
        self._log = None

    def _point_to_log(self) -> str:
        if self._log is None:
            return "Send the output to a file to see it all"
        self._log_named = True
        return f"{'All of it is' if self.size <= LOG_BYTES else f'Its first {LOG_BYTES >> 20} MB are'} in {self._log}"

    def _write_log(self, data: bytes) -> None:
        if self._log is None:
            return
        try:
            if self._log_file is None:
                self._log.touch(0o600)
                self._log_file = FileIO(self._log, "w")
            self._log_file.write(data)
        except OSError:  # a full disk must not stop the command
            self._log = None


class Logs:
    """Gives each command its Output, and keeps a session's logs from piling up."""

    def __init__(self, children: Children) -> None:
        self._children = children
        self._numbers = itertools.count(1)
        self._outputs: list[Output] = []

    def new_output(self) -> Output:
        self._outputs = [output for output in self._outputs if output.has_log]
        for output in [output for output in self._outputs if output.closed][: 1 - KEPT_LOGS]:
            output.remove_log()
        try:
            self._outputs.append(Output(self._children.folder() / f"output-{next(self._numbers)}.log"))
        except OSError:
            return Output(None)
        return self._outputs[-1]
