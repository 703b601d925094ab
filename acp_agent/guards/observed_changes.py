"""Puts what a call changed on the disk into its result, where cards, language servers, gates and guards read it."""

from __future__ import annotations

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
from acp_agent.workspace.files.files import Files

if TYPE_CHECKING:
    from acp_agent.changes.history import ChangeHistory

MAX_NAMED_FILES = 40


@dataclass(eq=False)
class ObservedChanges(Hooks):
    """Goes ahead of the policies that read a result. `history` gives None while nothing has been recorded.

    What a job or a cancelled command changed with no call waiting gets a card and a note before the next request,
    and `late_readers` are shown it. A sub-agent has none, and leaves such changes to its parent.
    """

    files: Files
    history: Callable[[], ChangeHistory | None]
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
        named = [each for each in paths[:MAX_NAMED_FILES] if not hidden(Path(each.path))]
        result = result.with_remark(f"[Files changed: {list_paths(named, len(paths))}]")
        result = replace(result, observed=texts, changed_paths=paths)
        if unsaved := await self.files.note_command_changes([Path(each.path) for each in paths], texts):
            names = ", ".join(map(display, unsaved))
            advice = "Saving it as it is would overwrite that change, and reloading would drop your text."
            await run.emit(Notice(f"A command changed {names}, in which you have unsaved text. {advice}", "warning"))
            if names := ", ".join(display(path) for path in unsaved if not hidden(path)):
                result = result.with_remark(prompt("guards/unsaved", files=names))
        return result
