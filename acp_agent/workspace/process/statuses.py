"""Gets the exit status of single programs out of a bash command line, whose own status may hide them behind a pipe.

Before the line runs, each such program is shadowed by a function that runs it and then writes a record to the command's
original stdout. The records are taken out again before anyone sees the output. The line itself is not changed.
"""

import os
from collections.abc import Iterable

_MAX_RECORD_BYTES = 2000
_END, _SEPARATOR = b"\x1e", "\x1f"


class StatusReports:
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
