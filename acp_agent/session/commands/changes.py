"""Commands about what has changed in the project."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import anyio

from acp_agent.gates.judge import JudgeError
from acp_agent.loop.messages import Note
from acp_agent.loop.proposals import FileChange
from acp_agent.prompts import prompt as prompt_text
from acp_agent.session.inbox import Prompt
from acp_agent.session.markdown import fenced_diff
from acp_agent.session.review import review_for_user
from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.rewinder import UndoReport
from acp_agent.workspace.checkpoints.uncommitted import uncommitted_changes
from acp_agent.workspace.roots import Roots

if TYPE_CHECKING:
    from acp_agent.session.runtime import Runtime

_MAX_NAMED = 50


async def undo(runtime: Runtime, prompt: Prompt, text: str) -> str:
    return await _rewind(runtime, "undo", "Took back", runtime.bench.checkpoints.undo)


async def redo(runtime: Runtime, prompt: Prompt, text: str) -> str:
    return await _rewind(runtime, "redo", "Brought back", runtime.bench.checkpoints.redo)


async def diff(runtime: Runtime, prompt: Prompt, text: str) -> str:
    try:
        changes = [FileChange(*change) for change in await runtime.bench.checkpoints.diff()]
    except CheckpointError as error:
        return f"Cannot show the changes: {error}."
    if not changes:
        return "There are no changes to show."
    return await anyio.to_thread.run_sync(fenced_diff, changes, runtime.bench.roots, abandon_on_cancel=True)


async def code_review(runtime: Runtime, prompt: Prompt, text: str) -> str:
    bench = runtime.bench
    try:
        changes = [FileChange(*each) for each in await uncommitted_changes(bench.roots.cwd, bench.keyless_environ)]
        return (await review_for_user(runtime, changes, text or "Review the uncommitted changes.")).report
    except (CheckpointError, JudgeError) as error:
        return f"Cannot review the changes: {str(error).rstrip('.')}."


async def _rewind(runtime: Runtime, command: str, verb: str, rewind: Callable[[], Awaitable[UndoReport | None]]) -> str:
    try:
        report = await rewind()
    except CheckpointError as error:
        return f"Cannot {command}: {error}."
    except anyio.get_cancelled_exc_class():
        runtime.thread.leave_note(Note(command, prompt_text("session/rewind_stopped", command=command)))
        runtime.thread.say(f"`/{command}` was stopped, perhaps part of the way. Run it again to finish.")
        raise
    if report is None:
        return f"There is nothing to {command}."
    details = _details(report, runtime.bench.roots)
    if not report.restored and not report.removed:
        return f"No file was changed.\n\n{details}"
    runtime.thread.leave_note(Note(command, prompt_text("session/rewound", command=command, report=details)))
    return f"{verb} the changes of “{report.label}”.\n\n{details}"


def _details(report: UndoReport, roots: Roots) -> str:
    groups = (
        [f"- Restored `{roots.display(path)}`" for path in report.restored],
        [f"- Removed `{roots.display(path)}`" for path in report.removed],
        [f"- Left alone `{roots.display(each.path)}`: {each.reason}" for each in report.left_alone],
    )
    lines = []
    for group in groups:
        lines += group[:_MAX_NAMED] + ([f"- and {len(group) - _MAX_NAMED:,} more"] if group[_MAX_NAMED:] else [])
    return "\n".join(lines)
