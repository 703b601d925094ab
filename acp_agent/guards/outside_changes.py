"""Tells the model what others did to the files that it wrote, especially when they rejected its hunks in review."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from acp_agent.loop.hooks import Context, Hooks, Run, with_added
from acp_agent.loop.messages import Note
from acp_agent.prompts import prompt
from acp_agent.workspace.files.files import Files
from acp_agent.workspace.files.reader import offload
from acp_agent.workspace.files.tracker import OutsideChange
from acp_agent.workspace.secrets import leads_to_secret
from acp_agent.workspace.text.diffs import short_diff

MAX_DIFF_CHARACTERS = 5000  # once the diffs have used this up, further files are only named
MAX_NAMED_FILES = 30  # and past these, only counted


class OutsideChanges(Hooks):
    """Adds its note just before a request, so it never causes a request and never delays a cancel.

    `hides` says which files the user's rules keep from the model.
    """

    def __init__(self, files: Files, hides: Callable[[Path], bool] = lambda path: False) -> None:
        self._files = files
        self._hides = hides

    async def transform_context(self, run: Run, context: Context) -> Context:
        await self._files.detect_outside_changes(thorough=run.turns <= 1)
        changes = list(self._files.tracker.unreported)
        if not changes:
            return context
        size = sum(len(change.new or "") for change in changes)
        note = await offload(size, partial(self._note, changes))
        del self._files.tracker.unreported[: len(changes)]  # only now, so that a cancel loses none
        await run.add(note)
        return with_added(run, context, [note])

    def _note(self, changes: Sequence[OutsideChange]) -> Note:
        parts, budget = [prompt("guards/outside_changes")], MAX_DIFF_CHARACTERS
        named = sorted(changes, key=lambda change: not change.undoes)[:MAX_NAMED_FILES]
        for change in named:
            name = self._files.roots.display(change.path)
            parts.append(f"{name} was {'deleted' if change.new is None else 'changed'}.")
            if change.undoes:
                parts[-1] += f" {prompt('guards/outside_undo')}"
            if change.new is not None and budget > 0 and self._may_show(change.path):
                parts.append(short_diff(name, change.old, change.new, max_lines=40, max_width=120))
                budget -= len(parts[-1])
        names = ", ".join(dict.fromkeys(self._files.roots.display(change.path) for change in named))
        if others := len(changes) - len(named):
            parts.append(f"So were {others} more files. Read a file again before you rely on it.")
            names += f" and {others} more"
        return Note("outside-changes", "\n\n".join(parts), summary=f"Told the model of your changes to {names}.")

    def _may_show(self, path: Path) -> bool:
        """Permission to write a file does not cover reading what the user adds, such as a key in `.env`."""
        is_private = leads_to_secret(path) or self._hides(path)
        return self._files.roots.contains(path) and not is_private
