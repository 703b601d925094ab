"""Tells the model of changes to files that no edit shows: those of its commands, and those of the user."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from acp_agent.guards.chain import JOB_TOOL
from acp_agent.loop.events import Notice, ToolEnd
from acp_agent.loop.hooks import Context, Hooks, Run, with_added
from acp_agent.loop.messages import Note, ToolMessage, ToolResult, new_id
from acp_agent.loop.proposals import Proposal, list_paths
from acp_agent.prompts import prompt
from acp_agent.workspace.files.files import Files, OutsideChange
from acp_agent.workspace.files.reader import offload
from acp_agent.workspace.text.diffs import short_diff

if TYPE_CHECKING:
    from acp_agent.changes.history import ChangeHistory

MAX_OBSERVED_FILES = 40  # further files are only counted
MAX_OUTSIDE_FILES = 30
MAX_DIFF_CHARACTERS = 5000  # once the diffs have used this up, further files are only named


@dataclass(eq=False)
class ObservedChanges(Hooks):
    """Puts what a call changed on the disk into its result, where cards, language servers, gates and guards read it.

    It goes ahead of the policies that read a result. `history` gives None while nothing has been recorded.
    What a job or a cancelled command changed with no call waiting gets a card and a note before the next request,
    and `late_readers` are shown it. A sub-agent has none, and leaves such changes to its parent.
    """

    files: Files
    history: Callable[[], "ChangeHistory | None"]
    late_readers: Sequence[Hooks] = ()

    async def after_tool_call(self, run: Run, message: ToolMessage) -> ToolResult | None:
        return await self._with_changes(run, message.result, None if message.name == JOB_TOOL else message.call_id)

    async def transform_context(self, run: Run, context: Context) -> Context:
        if not (self.late_readers and (result := await self._with_changes(run, ToolResult(()), None))):
            return context
        message = ToolMessage(new_id(), "changes", result, proposal=Proposal("Changes in the background"))
        await run.emit_shielded(ToolEnd(replace(message, result=replace(result, content=()))))
        for reader in self.late_readers if run.turns > 1 else ():  # earlier ones are not this prompt's work
            message = replace(message, result=await reader.after_tool_call(run, message) or message.result)
        await run.add(note := Note("job", prompt("guards/late_changes", changes=message.result.text)))
        return with_added(run, context, [note])

    async def _with_changes(self, run: Run, result: ToolResult, call: str | None) -> ToolResult | None:
        if not (history := self.history()):
            return None
        paths, texts = await history.take_observed(call)
        if not paths:
            return None
        display, hidden = self.files.roots.display, self.files.hidden
        named = [each for each in paths[:MAX_OBSERVED_FILES] if not hidden(Path(each.path))]
        result = result.with_remark(f"[Files changed: {list_paths(named, len(paths))}]")
        result = replace(result, observed=texts, changed_paths=paths)
        if unsaved := await self.files.note_command_changes([Path(each.path) for each in paths], texts):
            names = ", ".join(map(display, unsaved))
            advice = "Saving it as it is would overwrite that change, and reloading would drop your text."
            await run.emit(Notice(f"A command changed {names}, in which you have unsaved text. {advice}", "warning"))
            if names := ", ".join(display(path) for path in unsaved if not hidden(path)):
                result = result.with_remark(prompt("guards/unsaved", files=names))
        return result


class OutsideChanges(Hooks):
    """Says what others did to the files that the model wrote, especially when they rejected its hunks in review.

    It adds its note just before a request, so it never causes a request and never delays a cancel.
    """

    def __init__(self, files: Files) -> None:
        self._files = files

    async def transform_context(self, run: Run, context: Context) -> Context:
        await self._files.detect_outside_changes(thorough=run.turns <= 1)
        if not (changes := list(self._files.tracker.unreported)):
            return context
        note = await offload(sum(len(change.new or "") for change in changes), self._note, changes)
        del self._files.tracker.unreported[: len(changes)]  # only now, so that a cancel loses none
        await run.add(note)
        return with_added(run, context, [note])

    def _note(self, changes: Sequence[OutsideChange]) -> Note:
        parts, budget = [prompt("guards/outside_changes")], MAX_DIFF_CHARACTERS
        named = sorted(changes, key=lambda change: not change.undoes)[:MAX_OUTSIDE_FILES]
        for change in named:
            name = self._files.roots.display(change.path)
            parts.append(f"{name} was {'deleted' if change.new is None else 'changed'}.")
            if change.undoes:
                parts[-1] += f" {prompt('guards/outside_undo')}"
            # Permission to write a file does not cover reading what the user adds, such as a key in `.env`.
            may_show = self._files.roots.contains(change.path) and not self._files.is_private(change.path)
            if change.new is not None and budget > 0 and may_show:
                parts.append(short_diff(name, change.old, change.new, max_lines=40, max_width=120))
                budget -= len(parts[-1])
        names = ", ".join(dict.fromkeys(self._files.roots.display(change.path) for change in named))
        if others := len(changes) - len(named):
            parts.append(f"So were {others} more files. Read a file again before you rely on it.")
            names += f" and {others} more"
        return Note("outside-changes", "\n\n".join(parts), summary=f"Told the model of your changes to {names}.")
