"""Keeps track of whether the code that a run edited has been checked since. No I/O."""

from __future__ import annotations

import re
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Literal

from acp_agent.loop.hooks import Hooks, Run
from acp_agent.loop.messages import ToolMessage

if TYPE_CHECKING:
    from acp_agent.commands.analysis import Analysis
    from acp_agent.commands.checks import Check, Checks
    from acp_agent.commands.words import Words

# The patterns are left for `re` to compile on first use, since the first prompt loads this file.
_NOT_CODE = r"\.(?:md|markdown|mdx|rst|adoc|asciidoc|org|tex|txt|text|rtf|log|csv|tsv|svg|png|jpe?g|gif)"
_CODE_BY_NAME = r"(?:make|docker|just|rake|gem|jenkins)file|build|cmakelists\.txt|requirements.*\.txt"
# Commands also write reports, lock files and builds, so of their changes only these count.
_SOURCE_FILE = (
    r"\.(?:pyi?|[cm]?[jt]sx?|vue|svelte|rs|go|[ch](?:pp|xx|c|h)?|mm?|java|kts?|scala|groovy|cs|fs|swift|rb|php|pl|lua|"
    r"(?:ba|z)?sh|ps1|exs?|erl|hs|ml|clj|dart|zig|nim|jl|r|sql|proto|tf)$"
)
_JOB_NUMBER = r"\bjob (\d+)"
_CUT_OFF = 141  # by SIGPIPE, as in `pytest | head`
_NOT_FOUND = (126, 127)
_PYTEST_FOUND_NO_TESTS = (4, 5)


def is_code(path: str, text: str | None) -> bool:
    """Whether a build or test could tell anything about this file. Prose and plain data are not code."""
    file = PurePath(path.lower())
    if re.fullmatch(_CODE_BY_NAME, file.name):
        return True
    return not re.fullmatch(_NOT_CODE, file.suffix) if file.suffix else (text or "").startswith("#!")


class Verification(Hooks):
    """The edits and checks of one run. Its sub-agents get the same object as a hook, so theirs count too."""

    def __init__(self) -> None:
        self.edits = 0  # of code files, in total
        self.unchecked_edits = 0  # since the last check with a known result
        self.suite_passed = False
        self.edited_paths: set[str] = set()
        self.programs_run: list[tuple[Path, Words]] = []  # with success since the last edit, each with its folder
        self.failures: dict[Check, int | None] = {}  # each stays, also over edits, until a check that covers it passes
        self.failed_in: dict[Words, str] = {}  # for each tool, the first call in which it failed on the code as it is
        self._last_passed = ""  # on the code as it is now
        self._masked = ""  # a check whose exit status is not known
        self._written: set[str] = set()
        self._jobs: dict[int, Checks] = {}  # of the background commands that were started on this code

    @property
    def state(self) -> Literal["unchecked", "masked", "failed", "passed"]:
        if self.unchecked_edits or not (self.failures or self._last_passed):
            return "masked" if self._masked else "unchecked"
        return "failed" if self.failures else "passed"

    @property
    def last_check(self) -> str:
        """The check that `state` is about."""
        if self.state == "failed":
            return "`, `".join(check.name for check in self.failures)
        return self._last_passed or self._masked

    async def after_tool_call(self, run: Run, message: ToolMessage) -> None:
        if self.edits or message.result.changes or message.result.changed_paths:
            self.record(message)

    def record(self, call: ToolMessage) -> list[Check]:
        """Returns the checks that passed in the call."""
        result = call.result
        analysis: Analysis | None = call.proposal.analysis if call.proposal else None
        checks = analysis.checks if analysis else None
        self._written |= {change.path for change in result.changes if change.old is None}
        changes = (each for each in result.changes if each.old != each.new)
        if code := {each.path for each in changes if is_code(each.path, each.new or each.old)}:
            self._edited(code)
        if call.name == "job" and result.exit_code is not None:
            checks = self._jobs.pop(call.arguments["id"], None)
        line = checks or (self._jobs.get(call.arguments.get("id", 0)) if call.name == "job" else None)
        changed = result.changed_paths if line is None or line.may_edit else ()
        counted = (each for each in changed if re.search(_SOURCE_FILE, each.path.lower()) and not each.is_ignored)
        # Removing a file that this run wrote only tidies up.
        sources = {each.path for each in counted if each.how != "deleted" or each.path not in self._written}
        self._written.update(each.path for each in changed if each.how == "created")
        edited_last = bool(sources and checks and checks.edits_afterwards)
        if sources and not edited_last:
            self._edited(sources)
        if not checks or result.status not in ("ok", "error", "timeout"):
            return []
        if call.arguments.get("background") and (numbers := re.findall(_JOB_NUMBER, result.text)):
            self._jobs[int(numbers[-1])] = checks
        passed = [] if checks.is_stashed else self._ran(checks, call)
        if edited_last:
            self._edited(sources)
        elif result.exit_code == 0 and analysis and sources <= set(map(str, analysis.writes)):  # or it did the editing
            self.programs_run += [(analysis.start, argv) for argv in checks.programs]
        return [] if edited_last else passed

    def _edited(self, paths: set[str]) -> None:
        self.edited_paths |= paths
        self.programs_run, self.failed_in, self._jobs = [], {}, {}
        self.edits += 1
        self.unchecked_edits += 1
        self._last_passed, self._masked, self.suite_passed = "", "", False

    def _ran(self, checks: Checks, call: ToolMessage) -> list[Check]:
        result = call.result
        statuses = [(argv, code) for argv, code in result.statuses or () if code != _CUT_OFF]
        results: list[tuple[Check, int | None]]  # the code is None after a timeout
        results = [(check, code) for argv, code in statuses for check in checks.run_by(argv) if check.decisive]
        timed_out = result.status == "timeout"
        # The line's own exit code has to stand in for the checks that the shell did not report.
        has_code = timed_out or result.exit_code == 0 or (result.exit_code is not None and result.statuses is None)
        reported = {check.tool for check, _ in results}
        for check in checks.found:
            if check.tool not in reported and check.decisive and has_code:
                results.append((check, result.exit_code))
            elif check.tool not in reported and not (check.decisive and result.exit_code):
                self._masked = check.name
        for check, code in results:
            self.unchecked_edits = 0
            if check.scope == "suite":
                self.suite_passed = code == 0
            for failed, its_code in list(self.failures.items()):
                if _never_ran(failed, its_code) or (check.covers(failed) and (code == 0 or check.tool == failed.tool)):
                    del self.failures[failed]
            if code != 0:
                self.failures[check] = code
                self.failed_in.setdefault(check.tool, call.call_id)
        passed = [check for check, code in results if code == 0]
        if passed:
            self._last_passed = " && ".join(check.name for check in passed)
        return passed if len(passed) == len(results) else []


class PassingChecks(Hooks):
    """For a reviewer. The main model never sees its failures, so it is not sent back for them."""

    def __init__(self, checked: Verification) -> None:
        self._checked = checked

    async def after_tool_call(self, run: Run, message: ToolMessage) -> None:
        if not (message.result.is_error or any(code for _, code in message.result.statuses or ())):
            await self._checked.after_tool_call(run, message)


def _never_ran(check: Check, code: int | None) -> bool:
    """Such a failure is a mistake in the command, so any later check replaces it."""
    return code in _NOT_FOUND or (check.tool == ("pytest",) and code in _PYTEST_FOUND_NO_TESTS)
