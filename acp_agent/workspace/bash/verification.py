"""Keeps track of whether the code that a run edited has been checked since. No I/O."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from acp_agent.workspace.bash.checks import Check


_NOT_CODE = re.compile(r"\.(?:md|markdown|mdx|rst|adoc|asciidoc|org|tex|txt|text|rtf|log|csv|tsv|svg|png|jpe?g|gif)")
_CODE_BY_NAME = re.compile(r"(?:make|docker|just|rake|gem|jenkins)file|build|cmakelists\.txt|requirements.*\.txt")
_JOB_NUMBER = re.compile(r"\bjob (\d+)")


def is_code(path: str, text: str | None) -> bool:
    """Whether a build or test could tell anything about this file. Prose and plain data are not code."""
    file = PurePath(path.lower())
    if _CODE_BY_NAME.fullmatch(file.name):
        return True
    return not _NOT_CODE.fullmatch(file.suffix) if file.suffix else (text or "").startswith("#!")


class Verification:
    def __init__(self, check_commands: Sequence[str] = ()) -> None:
        self._check_commands = check_commands
        self.edits = 0  # of code files, in total
        self.unchecked_edits = 0  # since the last check with a known result
        # The state of the current code. "masked" means that a check ran but its exit status was lost, as in a pipe.
        self.state: Literal["unchecked", "masked", "failed", "passed"] = "unchecked"
        self.suite_passed = False
        self.last_check = ""
        self._jobs: dict[int, str] = {}  # the background commands that were started on this code

    def record(self, call: Any) -> list[Check]:
        """Record a ToolMessage (a type that this package may not import), and return the checks that passed in it."""
        result, command = call.result, call.proposal and call.proposal.command
        if any(
            change.old != change.new and is_code(change.path, change.new or change.old) for change in result.changes
        ):
            self._edited()
        if call.name == "job" and result.exit_code is not None:
            command = self._jobs.pop(call.arguments.get("id"), None)
        if not command or result.status not in ("ok", "error", "timeout"):
            return []
        if call.arguments.get("background") and (numbers := _JOB_NUMBER.findall(result.text)):
            self._jobs[int(numbers[-1])] = command
        return self._ran(command, result.exit_code, timed_out=result.status == "timeout")

    def _edited(self) -> None:
        self.edits += 1
        self.unchecked_edits += 1
        self.state, self.suite_passed = "unchecked", False
        self._jobs.clear()

    def _ran(self, command: str, exit_code: int | None, *, timed_out: bool) -> list[Check]:
        from acp_agent.workspace.bash.checks import find_checks

        checks = find_checks(command, self._check_commands)
        decisive = [check for check in checks if check.decisive and (exit_code is not None or timed_out)]
        if not decisive:
            if checks and self.state in ("unchecked", "masked"):
                self.state, self.last_check = "masked", checks[-1].name
            return []
        passed = decisive if exit_code == 0 else []
        self.state, self.unchecked_edits = "passed" if passed else "failed", 0
        self.last_check = " && ".join(check.name for check in decisive)
        if any(check.scope == "suite" for check in decisive):
            self.suite_passed = bool(passed)
        return passed
