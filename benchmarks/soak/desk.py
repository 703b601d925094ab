"""One session's files, and which writes to them the user has approved."""

from contextlib import suppress
from pathlib import Path

from benchmarks.soak.findings import Check, Findings
from benchmarks.soak.scripts import LEDGER, LEDGER_END, PUT, Script, folder_of

_MAX_MARKS = 12


class Desk:
    def __init__(self, project: Path, session: int, findings: Findings) -> None:
        self.project = project
        self._folder = project / folder_of(session)
        self._findings = findings
        self._approved: set[str] = set()
        self._found: set[str] = set()
        self._folder.mkdir(parents=True)
        (project / "long.txt").write_text("".join(f"line {number}\n" for number in range(300)))
        self._tidy()

    def approve_by_mode(self, script: Script, mode: str) -> None:
        self._approved.update(script.edits if mode in ("accept-edits", "full-access") else ())
        self._approved.update(script.commands if mode == "full-access" else ())

    def approve(self, call: str) -> None:
        self._approved.update(PUT.findall(call))

    def inspect(self) -> None:
        marks = set()
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):  # a neighbour's /undo may take it
                marks.update(PUT.findall(path.name + " " + path.read_text()))
        for mark in marks - self._found:
            self._findings.count("writes")
            if mark not in self._approved:
                self._findings.fail(Check.APPROVAL, f"{mark} is in {self._folder}")
        self._found |= marks
        if len(marks) > _MAX_MARKS:
            self._tidy()

    def _tidy(self) -> None:
        """To the agent, this is a change from outside."""
        for path in self._folder.glob("put-*"):
            path.unlink(missing_ok=True)
        (self._folder / LEDGER).write_text(f"{LEDGER_END}\n")
