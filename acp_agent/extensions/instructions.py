"""Instruction files: AGENTS.md, Claude Code's files and rules, and those of Copilot and Cursor.

The general ones go into the system prompt. Those for a path, and those that have changed, reach the model as notes.
The functions that find and read them block on the disk.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import anyio

from acp_agent.extensions.folders import ExtensionFolders, ExtensionPath, UnusableFile, Unused, files_in, skipping
from acp_agent.extensions.front_matter import is_yes, list_items, split_front_matter
from acp_agent.loop.hooks import Context, Hooks, Run
from acp_agent.loop.messages import Message, Note, ToolMessage, UserMessage
from acp_agent.prompts import prompt
from acp_agent.shortening import first_bytes
from acp_agent.workspace.listings import PACKAGE_FOLDERS
from acp_agent.workspace.roots import Roots, real_path
from acp_agent.workspace.search.ignores import Glob, expand_braces

MAX_FILE_BYTES = 32 * 1024
MAX_TOTAL_BYTES = 64 * 1024  # in the system prompt
MAX_IMPORT_DEPTH = 5
MAX_IMPORTS = 50  # of one file

_CACHED = 2000  # rules, patterns or paths
_glob = lru_cache(_CACHED)(Glob)
_MAIN_FILES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
_OTHER_AGENTS_FILES = (".github/copilot-instructions.md", ".cursorrules", ".rules")
_OTHER_AGENTS_RULES = (".github/instructions", ".cursor/rules")
_CODE_OR_COMMENT = re.compile(
    r"^[ \t]*(`{3,}(?![^\n]*`)|~{3,}).*?(?:^[ \t]*\1|\Z)|(`+)[^\n]*?\2|<!--.*?-->", re.DOTALL | re.MULTILINE
)
_IMPORT = re.compile(r"""(?<![^\s(*\["'])@((?:\\ |(?!\]\()[^\s\0])+)""")
_SURELY_A_PATH = re.compile(r"^(?:\.\.?|~)/|\.(?:md|mdc|txt)$", re.IGNORECASE)
_TAG = "instructions"
_SECTION = re.compile(r'^<instructions file="(.*?)">\n(.*?)\n</instructions>$', re.DOTALL | re.MULTILINE)
_MENTION = re.compile(r'<mention path="([^"\n\0]+)"')  # as session/mentions.py writes it
# The instructions in these are addressed to another project's contributors.
_DEPENDENCY_FOLDERS = PACKAGE_FOLDERS | {".git"}


class InstructionFile(NamedTuple):
    path: Path
    text: str
    folder: Path  # where it applies, and where its patterns start
    patterns: tuple[str, ...] = ()  # with any, it applies only to the paths that match one

    @property
    def section(self) -> str:
        return f'<instructions file="{self.path}">\n{self.text}\n</instructions>'

    def applies_to(self, path: Path) -> bool:
        if (names := _names_below(self.folder, path)) is None:
            return False
        applies = not self.patterns or self.patterns[0].startswith("!")
        for pattern in self.patterns:  # as in .gitignore: a folder stands for all that is in it, and `!` excludes
            if any(map(_glob(pattern.removeprefix("!")).matches, names)):
                applies = not pattern.startswith("!")
        return applies


@lru_cache(_CACHED)
def _names_below(folder: Path, path: Path) -> list[str] | None:
    """The path and the folders that hold it, relative to the folder. None if it lies elsewhere."""
    if not path.is_relative_to(folder):
        return None
    return [each.relative_to(folder).as_posix() for each in (path, *path.parents) if folder in each.parents]


class Instructions:
    def __init__(self) -> None:
        self.general: list[InstructionFile] = []  # for the system prompt, the most general first
        self.scoped: list[InstructionFile] = []  # rules that name paths
        self.copies: list[InstructionFile] = []  # left out, since another file has the same text
        self.uses_other_agents_files = True
        self.problems: list[str] = []

    @property
    def text(self) -> str:
        sections = "\n\n".join(file.section for file in self.general)
        return prompt("extensions/instructions", files=sections) if sections else ""


def load_instructions(folders: ExtensionFolders) -> Instructions:
    """The user's instructions, and those of each folder from the project's root down to the cwd."""
    project, found = folders.in_project("."), Instructions()
    other_agents = not any(_NameIndex(place.folder).find(*_MAIN_FILES) for place in project)
    found.uses_other_agents_files = other_agents
    groups = [[file._replace(folder=folders.root) for file in _read_users_files(folders, found.problems)]]
    groups += [read_folder(place, found.problems, other_agents=other_agents) for place in project]
    # The user's files get their share of the room first, and then the folders from the cwd upwards.
    available, seen = MAX_TOTAL_BYTES, set[str]()
    kept: list[list[InstructionFile]] = [[] for _ in groups]
    for group, general in zip(groups, kept, strict=True):
        for file in group:
            if file.patterns or file.text in seen:
                (found.scoped if file.patterns else found.copies).append(file)
                continue
            seen.add(file.text)
            size = min(len(file.text.encode()), MAX_FILE_BYTES)
            general.append(file if size <= available else _cut(file, available, found.problems))
            available = max(0, available - size)
    found.general = [file for group in (kept[0], *reversed(kept[1:])) for file in group]
    return found


def read_folder(place: ExtensionPath, problems: list[str], *, other_agents: bool) -> list[InstructionFile]:
    """One folder's files and rules, each followed by what it imports. `other_agents` adds Copilot's and Cursor's."""
    find = _NameIndex(place.folder).find
    files = find(*_MAIN_FILES, "CLAUDE.local.md")
    if files and files[0].name.lower() == "agents.override.md" and _read_all(place, files[:1], []):
        replaced = [path for path in files if path.name.lower() == "agents.md"]
        problems += [Unused(f"Not using {path}: {files[0].name} replaces it.") for path in replaced]
        files = [path for path in files if path not in replaced]
    found = _read_all(place, files, problems, rules=find(".claude/rules"))
    files, rules = find(*_OTHER_AGENTS_FILES), find(*_OTHER_AGENTS_RULES)
    if other_agents:
        return found + _read_all(place, files, problems, rules=rules)
    left_out = _read_all(place, files, [], rules=rules)
    _report_left_out(left_out, found, "the project has an AGENTS.md or CLAUDE.md", problems)
    return found


def _read_users_files(folders: ExtensionFolders, problems: list[str]) -> list[InstructionFile]:
    """Of the user's files for several agents, the first is used."""
    found = read_folder(folders.in_config("."), problems, other_agents=False)
    names = ("CLAUDE.md", "AGENTS.override.md", "AGENTS.md")
    for place, name in zip(folders.in_home(".claude", ".codex", ".codex"), names, strict=False):
        files = _NameIndex(place.folder).find(name)
        if found:
            _report_left_out(_read_all(place, files, []), found, f"{found[0].path} comes first", problems)
        else:
            found = _read_all(place, files, problems)
    for place in folders.in_home(".claude"):
        found += _read_all(place, (), problems, rules=_NameIndex(place.folder).find("rules"))
    return found


def _report_left_out(files: list[InstructionFile], used: list[InstructionFile], why: str, problems: list[str]) -> None:
    """A file that is used after all, as an import, a link or a copy, is not named."""
    paths, texts = {real_path(file.path) for file in used}, {file.text for file in used}
    if names := [str(file.path) for file in files if real_path(file.path) not in paths and file.text not in texts]:
        advice = "To use a file too, import it there with `@path`."
        problems.append(Unused(f"Not using {', '.join(dict.fromkeys(names))}: {why}. {advice}"))


def _read_all(
    place: ExtensionPath, files: Iterable[Path], problems: list[str], rules: Iterable[Path] = ()
) -> list[InstructionFile]:
    found: list[InstructionFile] = []
    seen: set[tuple[Path, tuple[str, ...]]] = set()  # rules for different paths may import the same file

    def add(path: Path, patterns: tuple[str, ...] = (), depth: int = 0, *, is_rule: bool = False) -> None:
        if {(real := real_path(path), patterns), (real, ())} & seen:
            return
        seen.add((real, patterns))
        with skipping(path, problems):
            if depth:
                place.check(path, is_import=True)
            text = place.read(path).strip().replace("\n</instructions>", "\n </instructions>")  # or it ends the section
            file = InstructionFile(path, text, place.folder, patterns)
            file = _as_rule(file) if is_rule else file
            if len(file.text.encode()) > MAX_FILE_BYTES:
                file = _cut(file, MAX_FILE_BYTES, problems)
            if file.text:
                found.append(file)
            for imported in _imports(file, depth, problems):
                add(imported, file.patterns, depth + 1)

    for path in files:
        add(path)
    for _, path in files_in([place._replace(folder=each) for each in rules], problems):
        add(path, is_rule=True)
    return found


@lru_cache(_CACHED)  # the rules are read again for each prompt
def _as_rule(file: InstructionFile) -> InstructionFile:
    """Claude Code names a rule's paths in `paths`, Cursor in `globs`, and Copilot in `applyTo`."""
    fields, body = split_front_matter(file.text)
    try:
        listed = list_items(fields.get("paths") or fields.get("globs") or fields.get("applyto") or "")
        patterns = tuple(re.sub(r"^(!?)\./", r"\1", glob) for item in listed for glob in expand_braces(item))
    except ValueError as error:
        raise UnusableFile(str(error).rstrip(".")) from None
    if is_yes(fields.get("alwaysapply", "")) or patterns in (("*",), ("**",), ("**/*",)):
        patterns = ()
    elif not patterns and "alwaysapply" in fields:  # Cursor applies such a rule only on request
        body = prompt("extensions/optional_rule", description=fields.get("description") or file.path.stem)
    return file._replace(text=body, patterns=patterns)


def _imports(file: InstructionFile, depth: int, problems: list[str]) -> Iterator[Path]:
    """An `@word` that names no file is most often a person or a package, so only a sure path is reported."""
    words = _IMPORT.findall(_CODE_OR_COMMENT.sub("", file.text))
    names = (word.rstrip(".,;:!?)]*\"'").replace("\\ ", " ") for word in words)
    count = 0
    for name in dict.fromkeys(name.partition("#")[0] for name in names):
        path = Path(os.path.normpath(file.path.parent / os.path.expanduser(name)))
        if not os.path.isfile(path):
            if _SURELY_A_PATH.search(name):
                problems.append(f"{file.path} imports `@{name}`, but there is no such file.")
        elif depth == MAX_IMPORT_DEPTH or count == MAX_IMPORTS:
            problems.append(f"Skipped {path}: a file may have {MAX_IMPORTS} imports, nested {MAX_IMPORT_DEPTH} deep.")
        else:
            count += 1
            yield path


class _NameIndex:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._names: dict[str, list[str]] = {}  # by their lower case
        with suppress(OSError, ValueError):
            for name in os.listdir(path):
                self._names.setdefault(name.lower(), []).append(name)

    def find(self, *names: str) -> list[Path]:
        """Those of some relative paths that exist, in any letter case."""
        found: list[Path] = []
        for first, _, rest in (name.lower().partition("/") for name in names):
            for path in (self._path / each for each in sorted(self._names.get(first, ()))):
                found += _NameIndex(path).find(rest) if rest else [path]
        return found


def _cut(file: InstructionFile, max_bytes: int, problems: list[str]) -> InstructionFile:
    problems.append(f"{file.path} is too long: the model is given only its first {max_bytes // 1024} KB.")
    text = first_bytes(file.text, max_bytes)
    line = text.count("\n") + 1
    return file._replace(text=f"{text}\n[Cut here. Read the file from line {line} for the rest.]")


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
        reported = {each.summary for each in run.context.messages if isinstance(each, Note)} if problems else set()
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
    match message:
        case UserMessage(text=text):
            return [Path(path) for path in _MENTION.findall(text)]
        case ToolMessage(proposal=proposal) if proposal and message.result.status in ("ok", "error", "timeout"):
            if proposal.analysis:
                return list(proposal.analysis.worked_on)
            return [Path(each.path) for each in proposal.locations] + [Path(each.path) for each in proposal.changes]
    return []
