"""The commands that show and take back what the agent has changed."""

import time
from collections.abc import Awaitable, Sequence

import anyio

from acp_agent.loop.events import Notice
from acp_agent.loop.messages import Note
from acp_agent.loop.proposals import FileChange
from acp_agent.markdown import fenced_diff
from acp_agent.prompts import prompt as prompt_text
from acp_agent.session.commands.registry import CommandContext
from acp_agent.session.inbox import Prompt
from acp_agent.workspace.checkpoints.errors import CheckpointError
from acp_agent.workspace.checkpoints.restorer import Progress, UndoReport
from acp_agent.workspace.roots import Roots

PROGRESS_SECONDS = 1.0
_MAX_NAMED = 50


async def undo(context: CommandContext, prompt: Prompt, text: str) -> str:
    if text not in ("", "force", "skip"):
        return "Nothing was changed. Use `/undo`, `/undo force` or `/undo skip`; `/rewind N` goes back several prompts."
    checkpoints = context.workspace.checkpoints
    try:
        work = checkpoints.undo(force=text == "force", skip=text == "skip", progress=_progress(context))
        report = await _changing_files(context, "undo", work)
        if report is None and not await checkpoints.covers():
            return "There is nothing to undo. The checkpoints of earlier prompts have expired."
    except CheckpointError as error:
        return f"Cannot undo: {error}."
    return _tell(context, "undo", report) if report else "There is nothing to undo."


async def redo(context: CommandContext, prompt: Prompt, text: str) -> str:
    if text:
        return "Nothing was changed. `/redo` takes no words; repeat it to bring back more."
    try:
        report = await _changing_files(context, "redo", context.workspace.checkpoints.redo(progress=_progress(context)))
    except CheckpointError as error:
        return f"Cannot redo: {error}."
    return _tell(context, "redo", report) if report else "There is nothing to redo."


async def diff(context: CommandContext, prompt: Prompt, text: str) -> str:
    if text not in ("", "all"):
        return "Use `/diff` for the last prompt's changes, or `/diff all` for the whole session's."
    checkpoints = context.workspace.checkpoints
    try:
        found = await (checkpoints.session_changes() if text else checkpoints.diff())
        gap = "\n\nThe checkpoints of earlier prompts have expired." if text and not await checkpoints.covers() else ""
    except CheckpointError as error:
        return f"Cannot show the changes: {error}."
    if not found:
        return f"There are no changes to show.{gap}"
    changes = [FileChange(*change) for change in found]
    return await anyio.to_thread.run_sync(fenced_diff, changes, context.workspace.roots, abandon_on_cancel=True) + gap


async def _changing_files(
    context: CommandContext, command: str, work: Awaitable[UndoReport | None]
) -> UndoReport | None:
    try:
        return await work
    except anyio.get_cancelled_exc_class():
        context.conversation.leave_note(Note(command, prompt_text("session/undo_stopped", command=command)))
        context.conversation.say(f"`/{command}` was stopped, perhaps part of the way. Run it again to finish.")
        raise


def _progress(context: CommandContext) -> Progress:
    pause = PROGRESS_SECONDS
    due = time.monotonic() + pause

    def show(done: int, total: int) -> None:
        nonlocal due, pause
        if done < total and time.monotonic() >= due:
            pause *= 2  # some editors keep each notice in the conversation
            due = time.monotonic() + pause
            context.conversation.show(Notice(f"Restoring files: {done:,} of {total:,} done."))

    return show


def _tell(context: CommandContext, command: str, report: UndoReport) -> str:
    """Leave a note for the model, and return the answer for the user."""
    details = _details(report, context.workspace.roots)
    if details:
        context.conversation.leave_note(Note(command, prompt_text("session/undone", command=command, report=details)))
    return _paragraphs(_headline(command, report), details, _advice(command, report))


def _headline(command: str, report: UndoReport) -> str:
    verb = "brought back" if command == "redo" else "took back"
    subject = f"“{report.label}”" if report.label else "the resumed prompt"
    if not report.restored and not report.removed:
        return f"No file was changed for {subject}."
    is_partial = report.left_alone or report.remarks
    return f"{f'Partly {verb}' if is_partial else verb.capitalize()} the changes of {subject}."


def _advice(command: str, report: UndoReport) -> str:
    if report.is_blocked:
        way_out = " `/undo skip` goes on without those files." if command == "undo" else ""
        return f"Fix what is in the way, and run `/{command}` again to finish.{way_out}"
    return "`/undo force` also takes back the files that were kept as a precaution." if report.held_back else ""


def _details(report: UndoReport, roots: Roots) -> str:
    partly = set(report.restored).intersection(each.path for each in report.left_alone)
    lines = [
        *_first([f"- Restored `{roots.display(path)}`" for path in report.restored if path not in partly]),
        *_first([f"- Removed `{roots.display(path)}`" for path in report.removed]),
        *_first(
            [
                f"- {'Partly restored' if each.path in partly else 'Left alone'} `{roots.display(each.path)}`: "
                + each.reason
                for each in report.left_alone
            ]
        ),
    ]
    return _paragraphs("\n".join(lines), *report.remarks)


def _first(lines: Sequence[str]) -> list[str]:
    return [*lines[:_MAX_NAMED], *([f"- and {len(lines) - _MAX_NAMED:,} more"] if lines[_MAX_NAMED:] else [])]


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
