"""Gates that ask the model to check the code that it edited. None needs a model."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import anyio

from acp_agent.gates.settings import GateSettings
from acp_agent.loop.hooks import Hooks, Run
from acp_agent.loop.messages import Message, Note, ToolMessage
from acp_agent.prompts import prompt
from acp_agent.verification import Verification
from acp_agent.workspace.roots import Roots

_TEST_NAME = r"^(?:_*tests?_*|spec)(?:\.py)?$|^test_.*\.\w+$|(?:[._](?:test|spec)|[a-z]Tests?)\.\w+$"
_NOT_OURS = r"\..*|node_modules|venv|vendor|target|site-packages"
_RUNS_PROJECT = {("run",), ("run", "."), ("run", "--"), ("start",)}  # as after `cargo`, `go` or `npm`
_MAX_FOLDERS = 2000
_MAX_SCRIPT_BYTES = 200_000
_SUMMARIES = {
    "unchecked": "Code was edited but not checked, so the model is asked to check it.",
    "masked": "The last check's exit status was lost, so the model is asked to run it on its own.",
    "failed": "A check's last run failed, so the model is asked to fix it or say why not.",
}


class CheckRecord(Hooks):
    """The edits and checks of one run. Its sub-agents get the same object as a hook, so theirs count too."""

    def __init__(self) -> None:
        self.verification = Verification()

    async def after_tool_call(self, run: Run, message: ToolMessage) -> None:
        if self.verification.edits or message.result.changes or message.result.changed_paths:
            self.verification.record(message)


class PassingChecks(Hooks):
    """For a reviewer. The main model never sees its failures, so it is not sent back for them."""

    def __init__(self, record: CheckRecord) -> None:
        self._record = record

    async def after_tool_call(self, run: Run, message: ToolMessage) -> None:
        if not (message.result.is_error or any(code for _, code in message.result.statuses or ())):
            await self._record.after_tool_call(run, message)


class Verifier:
    name = "verifier"

    def __init__(self, settings: GateSettings, record: CheckRecord, roots: Roots) -> None:
        self._record = record
        self._roots = roots
        self._has_check_commands = bool(settings.check_commands)
        self._nudges_left = settings.verifier_nudges

    async def object_to_stop(self, run: Run) -> Note | None:
        checked = self._record.verification
        if not self._nudges_left or not checked.edits or checked.state == "passed":
            return None
        if checked.state == "unchecked" and checked.programs_run and not self._has_check_commands:
            is_enough = partial(_running_is_enough, checked, self._roots)
            if await anyio.to_thread.run_sync(is_enough, abandon_on_cancel=True):
                return None
        self._nudges_left -= 1
        text = prompt(f"gates/{checked.state}", check=checked.last_check)
        return Note("verify", text, summary=_SUMMARIES[checked.state])


def _running_is_enough(checked: Verification, roots: Roots) -> bool:
    """Whether an edited file was run, itself or by a script that names it, in a project without tests. Blocks."""
    ran = ""
    for folder, argv in checked.programs_run:
        ran += f" {' '.join(argv)} "
        for word in argv:
            with suppress(OSError, ValueError):
                if (script := folder / word).is_file() and script.stat().st_size <= _MAX_SCRIPT_BYTES:
                    ran += script.read_text(errors="replace")
    names = set(re.findall(r"[\w-]+", ran))
    is_whole_project = any(argv[1:3] in _RUNS_PROJECT for _, argv in checked.programs_run)
    if not (is_whole_project or any(Path(path).stem in names for path in checked.edited_paths)):
        return False
    for _, folders, files in islice(os.walk(roots.cwd), _MAX_FOLDERS):
        folders[:] = [name for name in folders if not re.fullmatch(_NOT_OURS, name)]
        if any(re.search(_TEST_NAME, name) for name in (*folders, *files)):
            return False
    return True


class TieredVerification(Hooks):
    """Asks for a fast check along the way, and for the whole suite at the end."""

    name = "tiered verification"

    def __init__(self, settings: GateSettings, record: CheckRecord) -> None:
        self._record = record
        self._max_unchecked = settings.unchecked_edits
        self._fast_nudges_left = settings.fast_check_nudges
        self._suite_nudges_left = settings.suite_nudges if settings.tiered_verification == "blocking" else 1
        self._edits_when_asked = 0

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        checked = self._record.verification
        edits = min(checked.unchecked_edits, checked.edits - self._edits_when_asked)
        if run.finishing or not self._fast_nudges_left or edits < self._max_unchecked:
            return ()
        self._fast_nudges_left -= 1
        self._edits_when_asked = checked.edits
        summary = f"{checked.unchecked_edits} edits are unchecked, so the model is asked for a fast check."
        return [Note("verify", prompt("gates/fast_check", edits=checked.unchecked_edits), summary=summary)]

    async def object_to_stop(self, run: Run) -> Note | None:
        checked = self._record.verification
        if not self._suite_nudges_left or not checked.edits or checked.state != "passed" or checked.suite_passed:
            return None
        self._suite_nudges_left -= 1
        summary = "Only fast checks ran, so the model is asked for the whole suite."
        return Note("verify", prompt("gates/whole_suite"), summary=summary)
