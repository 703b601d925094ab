"""The gate that asks the model to check the code that it edited. It needs no judge."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from acp_agent.gates.settings import GateSettings
from acp_agent.loop.hooks import Hooks, Run
from acp_agent.loop.messages import Message, Note, ToolMessage
from acp_agent.prompts import prompt
from acp_agent.verification import Verification
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.search.ignores import first_entries

_TEST_NAME = r"^(?:_*tests?_*|spec)(?:\.py)?$|^test_.*\.\w+$|(?:[._](?:test|spec)|[a-z]Tests?)\.\w+$"
_RUNS_PROJECT = {("run",), ("run", "."), ("run", "--"), ("start",)}  # as after `cargo`, `go` or `npm`
_IDENTIFIER = r"\b(?=\w*(?:_|[a-z][A-Z]|[A-Za-z]\d))\w{4,}"  # test_login, KeyError or E501, but no plain word
_MAX_ENTRIES, _WALK_SECONDS = 20_000, 1  # of the search for tests
_MAX_SCRIPT_BYTES = 200_000
_SUMMARIES = {
    "unchecked": "Code was edited but not checked, so the model is asked to check it.",
    "masked": "The last check's exit status was lost, so the model is asked to run it on its own.",
    "failed": "A check's last run failed, so the model is asked to fix it or say why not.",
}


class PassingChecks(Hooks):
    """For a reviewer. The main model never sees its failures, so it is not sent back for them."""

    def __init__(self, checked: Verification) -> None:
        self._checked = checked

    async def after_tool_call(self, run: Run, message: ToolMessage) -> None:
        if not (message.result.is_error or any(code for _, code in message.result.statuses or ())):
            await self._checked.after_tool_call(run, message)


class Verifier(Hooks):
    """With tiers, it also asks for a fast check along the way, and for the whole suite at the end."""

    name = "verifier"

    def __init__(self, settings: GateSettings, checked: Verification, roots: Roots) -> None:
        self._settings, self._checked, self._roots = settings, checked, roots
        tiers = settings.tiered_verification
        self._nudges_left = settings.verifier_nudges
        self._fast_nudges_left = 0 if tiers == "off" else settings.fast_check_nudges
        self._suite_nudges_left = {"off": 0, "advisory": 1, "blocking": settings.suite_nudges}[tiers]
        self._edits_when_asked = 0

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        checked = self._checked
        edits = min(checked.unchecked_edits, checked.edits - self._edits_when_asked)
        if run.finishing or not self._fast_nudges_left or edits < self._settings.unchecked_edits:
            return ()
        self._fast_nudges_left -= 1
        self._edits_when_asked = checked.edits
        summary = f"{checked.unchecked_edits} edits are unchecked, so the model is asked for a fast check."
        return [Note("verify", prompt("gates/fast_check", edits=checked.unchecked_edits), summary=summary)]

    async def object_to_stop(self, run: Run) -> Note | None:
        checked, state = self._checked, self._checked.state
        if checked.edits and state == "passed" and self._suite_nudges_left and not checked.suite_passed:
            self._suite_nudges_left -= 1
            summary = "Only fast checks ran, so the model is asked for the whole suite."
            return Note("verify", prompt("gates/whole_suite"), summary=summary)
        if not self._nudges_left or not checked.edits or state == "passed":
            return None
        if state == "failed" and all(_cites(run, checked.failed_in.get(check.tool)) for check in checked.failures):
            return None
        only_ran = state == "unchecked" and checked.programs_run and not self._settings.check_commands
        if only_ran and await anyio.to_thread.run_sync(_is_enough, checked, self._roots, abandon_on_cancel=True):
            return None
        self._nudges_left -= 1
        return Note("verify", prompt(f"gates/{state}", check=checked.last_check), summary=_SUMMARIES[state])


def _cites(run: Run, call_id: str | None) -> bool:
    """Whether the answer has a name that first appeared in that call's output. Then it tells of that output."""
    names = set(re.findall(_IDENTIFIER, run.last_turn.reply.text if run.last_turn else ""))
    for message in run.context.messages:
        if isinstance(message, ToolMessage) and message.call_id == call_id:
            return any(name in message.result.text for name in names)
        known = repr(message)  # with the arguments of calls
        names = {name for name in names if name not in known}
    return False


def _is_enough(checked: Verification, roots: Roots) -> bool:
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
    paths = first_entries(roots.cwd, _MAX_ENTRIES, _WALK_SECONDS)
    return not any(re.search(_TEST_NAME, path.name) for path in paths)
