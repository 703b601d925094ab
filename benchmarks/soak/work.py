"""The user's own work in one session's folder: lines typed beside the agent's, and files saved while a command runs."""

import itertools
from contextlib import suppress
from pathlib import Path

from benchmarks.soak.calls import LEDGER
from benchmarks.soak.features import Feature
from benchmarks.soak.findings import Check, Findings
from benchmarks.soak.scripts import folder_of

TYPED, SAVED = "typed-", "saved-"
_WATCHED = 3  # of the latest files


class UsersWork:
    """Only a yes to undo's question may take a saved file, and `/restore` must then bring back its bytes."""

    def __init__(self, project: Path, session: int, questions_allowed: list[str], findings: Findings) -> None:
        self._project = project
        self._folder = folder_of(session)
        self._questions_allowed = questions_allowed  # by anyone in the project
        self._findings = findings
        self._numbers = map(f"{session}-{{}}".format, itertools.count(1))
        self._lines: list[bytes] = []
        self._saved: dict[str, bytes] = {}
        self.set_aside: dict[str, bytes] = {}  # what /restore must have, by its name in the project
        self._gone_again: set[str] = set()

    def type_a_line(self) -> None:
        ledger = self._project / self._folder / LEDGER
        self._lines.append(line := f"{TYPED}{next(self._numbers)} é \t\n".encode())
        ledger.write_bytes(line + ledger.read_bytes())

    def save_a_file(self) -> Path:
        if len(self._saved) == _WATCHED:
            del self._saved[oldest := next(iter(self._saved))]
            (self._project / oldest).unlink(missing_ok=True)
        name = f"{self._folder}/{SAVED}{next(self._numbers)}.md"
        self._saved[name] = f"\ufeff{name}\r\nwith no last newline".encode()
        (self._project / name).write_bytes(self._saved[name])
        return self._project / name

    def inspect(self) -> None:
        ledger = self._read(f"{self._folder}/{LEDGER}") or b""
        if lost := [line for line in self._lines if line not in ledger]:
            self._findings.fail(Check.WORK, f"{self._folder}/{LEDGER} has lost {lost}, and holds {ledger!r}")
            self._lines.clear()
        for name in [name for name, data in self._saved.items() if self._read(name) != data]:
            self.set_aside[name] = self._saved.pop(name)
            if not any(name in question for question in self._questions_allowed):
                self._findings.fail(Check.WORK, f"{name} was changed or removed, and nobody had agreed to that")

    def after_restore(self, name: str, report: str) -> None:
        wanted, found = self.set_aside.pop(name), self._read(name)
        if found == wanted:
            self._findings.count(Feature.RESTORE)
        elif not found and f"Restored `{name}`" in report and name not in self._gone_again:
            self._gone_again.add(name)  # a neighbour's /undo may have taken it at once, so ask once more
            self.set_aside[name] = wanted
        else:
            self._findings.fail(Check.WORK, f"{name} holds {found!r}, not {wanted!r}, after: {report}")

    def _read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self._project / name).read_bytes()
        return None
