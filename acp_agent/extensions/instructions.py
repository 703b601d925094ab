"""AGENTS.md files: those above the cwd go in the system prompt, those below it arrive as notes."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeGuard

import anyio

from acp_agent.extensions.folders import Excerpt, ExtensionFolders, ExtensionPath, UnusableFile
from acp_agent.loop.hooks import Hooks
from acp_agent.loop.messages import Message, Note, ToolMessage
from acp_agent.loop.state import Run
from acp_agent.prompts import prompt
from acp_agent.workspace.bash.parser import parse
from acp_agent.workspace.roots import Roots, real_path

FILE_BYTES = 32 * 1024
TOTAL_BYTES = 64 * 1024
_NAMES = ("AGENTS.md", "CLAUDE.md")
_TAG = "instructions"
_LIKE_A_PATH = r"(?=.*/)\S{1,500}"
# What these hold is addressed to another project's contributors.
_DEPENDENCY_FOLDERS = frozenset({"node_modules", "site-packages", "vendor", ".venv", ".git"})


@dataclass(frozen=True, slots=True)
class Instructions:
    text: str  # for the system prompt; empty when there are none
    problems: tuple[str, ...]  # for the user


def load_instructions(places: ExtensionFolders) -> Instructions:
    """The user's file, then each from the repository root down to the cwd. Blocks on the disk."""
    user = ExtensionPath(places.config_dir)
    sections: dict[ExtensionPath, str] = {}
    problems: list[str] = []
    seen: set[Path] = set()
    room = TOTAL_BYTES
    for place in (user, *places.in_project(".")):  # the order in which they keep their room
        path = _file_in(place.folder)
        if path is None or real_path(path) in seen:
            continue
        seen.add(real_path(path))
        allowed = min(FILE_BYTES, room)
        try:
            excerpt = place.read(path, allowed)
        except UnusableFile as error:
            problems.append(error.notice(path))
            continue
        if excerpt.is_cut:
            problems.append(f"{path} is too long: the model is given only its first {allowed // 1024} KB.")
        if excerpt.is_cut or excerpt.text.strip():
            sections[place] = _section(path, excerpt)
        room = max(0, room - len(excerpt.text.encode()))
    ordered = [sections[place] for place in sorted(sections, key=lambda p: 0 if p is user else len(p.folder.parts))]
    return Instructions(prompt("extensions/instructions", files="\n\n".join(ordered)) if ordered else "", (*problems,))


def init_prompt(wishes: str = "") -> str:
    """What `/init` sends to the model."""
    return f"{prompt('extensions/init')}\n\n{wishes}".strip()


class FolderInstructions(Hooks):
    """Adds a folder's file once the agent has worked there.

    The history is the record of what the model has, so a reload repeats nothing, and a note that
    compaction or undo took away comes again.
    """

    def __init__(self, places: ExtensionFolders, roots: Roots) -> None:
        self._places = places
        self._roots = roots
        self._history: list[Message] | None = None
        self._settled: set[Path] = set()  # locations and folders that need no second look in this history

    async def get_steering_messages(self, run: Run) -> Sequence[Message]:
        if run.last_turn is None or run.finishing:
            return ()
        if self._history is not run.context.messages:
            self._history, self._settled = run.context.messages, set()
        worked_on = (path for message in run.last_turn.results for path in _worked_on(message, self._roots.cwd))
        paths = [path for path in worked_on if path not in self._settled]
        if not paths:
            return ()
        folders = self._folders_with_file(paths)  # a few stats, which cost less than a thread hop
        self._settled.update(paths)
        if not folders:
            return ()
        self._settled.update(place.folder for place in folders)
        given = {note.data["folder"] for note in self._history if _is_ours(note) and note.data}
        new = {place: path for place, path in folders.items() if str(place.folder) not in given}
        return await anyio.to_thread.run_sync(self._notes, new, abandon_on_cancel=True) if new else ()

    def _folders_with_file(self, paths: list[Path]) -> dict[ExtensionPath, Path]:
        passed = {*self._places.project_folders(), *self._settled}
        places = dict.fromkeys(place for path in paths for place in self._way_to(path) if place.folder not in passed)
        return {place: file for place in places if (file := _file_in(place.folder))}

    def _way_to(self, path: Path) -> Iterator[ExtensionPath]:
        """Each folder from the root that holds the path down to the path itself."""
        root = next((root for root in (self._places.root, *self._roots.all) if path.is_relative_to(root)), None)
        if root is None:
            return
        parts = path.relative_to(root).parts
        for depth in range(len(parts) + 1):
            folder = root.joinpath(*parts[:depth])
            if folder.name in _DEPENDENCY_FOLDERS and not self._places.cwd.is_relative_to(folder):
                return
            yield ExtensionPath(folder, root, self._places.trusted)

    def _notes(self, files: dict[ExtensionPath, Path]) -> list[Note]:
        return [self._note(place, path) for place, path in files.items()]

    def _note(self, place: ExtensionPath, path: Path) -> Note:
        name, data = self._roots.display(path), {"folder": str(place.folder)}
        try:
            section = _section(path, place.read(path, FILE_BYTES))
        except UnusableFile as error:
            return Note(_TAG, f"{name} was left out.", summary=error.notice(path), data=data)
        text = prompt("extensions/folder_instructions", folder=self._roots.display(place.folder), file=section)
        return Note(_TAG, text, summary=f"Following {name}", data=data)


def _is_ours(message: Message) -> TypeGuard[Note]:
    return isinstance(message, Note) and message.tag == _TAG


def _worked_on(message: ToolMessage, cwd: Path) -> list[Path]:
    if message.proposal is None or message.result.status not in ("ok", "error", "timeout"):
        return []
    if message.proposal.command:
        return list(_named_in(message.proposal.command, cwd))
    paths = [location.path for location in message.proposal.locations]
    return [Path(path) for path in (*paths, *(change.path for change in message.proposal.changes))]


def _named_in(line: str, folder: Path) -> Iterator[Path]:
    """The folders that a command line enters, and its arguments that look like paths."""
    for command in parse(line).commands if "/" in line or "cd " in line else ():
        words = [word.text for word in command.words[1:] if word.is_literal]
        if command.argv[:1] == ("cd",) and words:
            yield (folder := Path(os.path.normpath(folder / words[-1])))
        else:
            yield from (Path(os.path.normpath(folder / word)) for word in words if re.fullmatch(_LIKE_A_PATH, word))


def _file_in(folder: Path) -> Path | None:
    return next((folder / name for name in _NAMES if _has_content(folder / name)), None)


def _has_content(path: Path) -> bool:
    try:
        return os.lstat(path).st_size > 0 or path.is_symlink()
    except (OSError, ValueError):
        return False


def _section(path: Path, excerpt: Excerpt) -> str:
    text = excerpt.text.strip()
    if excerpt.is_cut:
        line = excerpt.text.count("\n") + 1
        text += f"\n[Cut here. Read the file from line {line} for the rest.]"
    return f'<instructions file="{path}">\n{text}\n</instructions>'
