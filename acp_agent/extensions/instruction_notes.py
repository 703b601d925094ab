"""Gives the model the instructions that its system prompt lacks: those for a path, and those that have changed."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import anyio

from acp_agent.extensions.folders import ExtensionFolders
from acp_agent.extensions.instructions import InstructionFile, Instructions, read_folder
from acp_agent.loop.hooks import Context, Hooks, Run
from acp_agent.loop.messages import Message, Note, ToolMessage, UserMessage
from acp_agent.prompts import prompt
from acp_agent.workspace.roots import Roots

_TAG = "instructions"
_SECTION = re.compile(r'^<instructions file="(.*?)">\n(.*?)\n</instructions>$', re.DOTALL | re.MULTILINE)
_MENTION = re.compile(r'<mention path="([^"\n\0]+)"')  # as session/mentions.py writes it
# The instructions in these are addressed to another project's contributors.
_DEPENDENCY_FOLDERS = frozenset({"node_modules", "site-packages", "vendor", ".venv", ".git"})


class InstructionNotes(Hooks):
    """The context itself is the record of what the model has.

    So a reload repeats nothing, and a note that compaction or a rewind removed comes again.
    """

    def __init__(self, current: Instructions, folders: ExtensionFolders, roots: Roots) -> None:
        self._current = current
        self._folders = folders
        self._roots = roots
        self._history: list[Message] | None = None
        self._seen: set[Path] = set()  # paths that need no second look in this history
        self._by_folder: dict[Path, list[InstructionFile]] = {folder: [] for folder in folders.project_folders}
        self._messages_read = 0  # of `run.added`

    async def transform_context(self, run: Run, context: Context) -> Context:
        problems: list[str] = []
        if self._history is not run.context.messages:
            self._history, self._seen = run.context.messages, set()
            for note in await self._changes(run.context):
                await run.add(note)
        news, self._messages_read = run.added[self._messages_read :], len(run.added)
        paths = {path for message in news for path in _worked_on(message)} - self._seen
        self._seen |= paths
        candidates = [*self._current.scoped, *await self._files_on_way_to(paths, problems)]
        due = [file for file in candidates if any(map(file.applies_to, paths))]
        reported = {each.summary for each in run.context.messages if isinstance(each, Note)}
        reports = [Note(_TAG, problem, summary=problem) for problem in problems if problem not in reported]
        for note in (*self._new(due, run.context), *reports):
            await run.add(note)
        return context

    async def _files_on_way_to(self, paths: Iterable[Path], problems: list[str]) -> list[InstructionFile]:
        roots = {folder: root for path in sorted(paths) for folder, root in self._way_to(path)}
        for folder, root in roots.items():
            if folder not in self._by_folder:
                read = partial(read_folder, other_agents=self._current.uses_other_agents_files)
                place = self._folders.place(folder, root)
                self._by_folder[folder] = await anyio.to_thread.run_sync(read, place, problems)
        return [file for folder in roots for file in self._by_folder[folder]]

    async def _changes(self, context: Context) -> list[Note]:
        """The general files that the model lacks, and what has become of each file that it was given."""
        given, general = given_instructions(context), self._current.general
        folders_files = await self._files_on_way_to(given.keys() - {file.path for file in general}, [])
        current = {file.path: file for file in (*self._current.scoped, *folders_files) if file.path in given}
        current |= {file.path: file for file in general}
        notes = []
        for path in {**given, **current}:
            name = self._roots.display(path)
            if path not in current:
                text = prompt("extensions/removed_instructions", file=InstructionFile(path, "", path.parent).section)
                notes.append(Note(_TAG, text, summary=f"No longer following {name}."))
            elif path not in given or given[path].text != current[path].text:
                text = prompt("extensions/changed_instructions", file=current[path].section)
                notes.append(Note(_TAG, text, summary=f"Following the new text of {name}."))
        return notes

    def _new(self, files: Sequence[InstructionFile], context: Context) -> Iterator[Note]:
        given = {file.text for file in given_instructions(context).values()} if files else set()
        for file in files:
            if file.text not in given:
                given.add(file.text)
                scope = ", ".join(file.patterns) or f"{self._roots.display(file.folder)}/"
                text = prompt("extensions/folder_instructions", scope=scope, file=file.section)
                yield Note(_TAG, text, summary=f"Following {self._roots.display(file.path)}")

    def _way_to(self, path: Path) -> Iterator[tuple[Path, Path]]:
        """Each folder from the root that holds the path down to the path itself, with that root."""
        root = next((root for root in (self._folders.root, *self._roots.all) if path.is_relative_to(root)), None)
        if root is None:
            return
        parts = path.relative_to(root).parts
        for depth in range(len(parts) + 1):
            folder = root.joinpath(*parts[:depth])
            is_dependency = folder.name in _DEPENDENCY_FOLDERS and not self._folders.cwd.is_relative_to(folder)
            if is_dependency or not os.path.isdir(folder):
                return
            yield folder, root


def given_instructions(context: Context) -> dict[Path, InstructionFile]:
    """The latest text that the model has of each file that still holds."""
    texts = (context.system, *(each.text for each in context.messages if isinstance(each, Note) and each.tag == _TAG))
    latest = {Path(path): text for each in texts for path, text in _SECTION.findall(each)}
    return {path: InstructionFile(path, text, path.parent) for path, text in latest.items() if text}


def _worked_on(message: Message) -> list[Path]:
    if isinstance(message, UserMessage):
        return [Path(path) for path in _MENTION.findall(message.text)]
    if not isinstance(message, ToolMessage):
        return []
    proposal = message.proposal
    if proposal is None or message.result.status not in ("ok", "error", "timeout"):
        return []
    if proposal.analysis:
        return list(proposal.analysis.worked_on)
    return [Path(each.path) for each in proposal.locations] + [Path(each.path) for each in proposal.changes]
