"""Commands about what has changed in the project."""

from collections.abc import Awaitable, Callable

import anyio

from acp_agent.loop.messages import Note
from acp_agent.loop.proposals import FileChange
from acp_agent.markdown import fenced_diff
from acp_agent.prompts import prompt as prompt_text
from acp_agent.session.commands.registry import CommandContext
from acp_agent.session.inbox import Prompt
from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.rewinder import UndoReport
from acp_agent.workspace.roots import Roots

_MAX_NAMED = 50


async def undo(context: CommandContext, prompt: Prompt, text: str) -> str:
    return await _rewind(context, "undo", "Took back", context.workspace.checkpoints.undo)


async def redo(context: CommandContext, prompt: Prompt, text: str) -> str:
    return await _rewind(context, "redo", "Brought back", context.workspace.checkpoints.redo)


async def diff(context: CommandContext, prompt: Prompt, text: str) -> str:
    try:
        changes = [FileChange(*change) for change in await context.workspace.checkpoints.diff()]
    except CheckpointError as error:
        return f"Cannot show the changes: {error}."
    if not changes:
        return "There are no changes to show."
    return await anyio.to_thread.run_sync(fenced_diff, changes, context.workspace.roots, abandon_on_cancel=True)


async def _rewind(
    context: CommandContext, command: str, verb: str, rewind: Callable[[], Awaitable[UndoReport | None]]
) -> str:
    try:
        report = await rewind()
    except CheckpointError as error:
        return f"Cannot {command}: {error}."
    except anyio.get_cancelled_exc_class():
        context.conversation.leave_note(Note(command, prompt_text("session/rewind_stopped", command=command)))
        context.conversation.say(f"`/{command}` was stopped, perhaps part of the way. Run it again to finish.")
        raise
    if report is None:
        return f"There is nothing to {command}."
    details = _details(report, context.workspace.roots)
    if not report.restored and not report.removed:
        return f"No file was changed.\n\n{details}"
    context.conversation.leave_note(Note(command, prompt_text("session/rewound", command=command, report=details)))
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
