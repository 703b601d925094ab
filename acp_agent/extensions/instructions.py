"""Finds and reads instruction files: AGENTS.md, Claude Code's files and rules, and those of Copilot and Cursor.

Everything here blocks on the disk.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from acp_agent.extensions.folders import ExtensionFolders, ExtensionPath, UnusableFile, Unused, collect
from acp_agent.extensions.front_matter import is_yes, list_items, split_front_matter
from acp_agent.prompts import prompt
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.search.globs import Glob, expand_braces

MAX_FILE_BYTES = 32 * 1024
MAX_TOTAL_BYTES = 64 * 1024  # in the system prompt
MAX_IMPORT_DEPTH = 5
MAX_IMPORTS = 50  # of one file

_MAIN_FILES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
_OTHER_AGENTS_FILES = (".github/copilot-instructions.md", ".cursorrules", ".rules")
_OTHER_AGENTS_RULES = (".github/instructions", ".cursor/rules")
_CODE = re.compile(r"^ *(```|~~~).*?(?:^ *\1|\Z)|`[^`\n]*`", re.DOTALL | re.MULTILINE)
_IMPORT = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s\0])+)")
_SURELY_A_PATH = re.compile(r"^(?:\.\.?|~)/|\.(?:md|mdc|txt)$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class InstructionFile:
    path: Path
    text: str
    folder: Path  # where it applies, and where its patterns start
    patterns: tuple[str, ...] = ()  # with any, it applies only to the paths that match one

    @property
    def section(self) -> str:
        return f'<instructions file="{self.path}">\n{self.text}\n</instructions>'

    def applies_to(self, path: Path) -> bool:
        if not path.is_relative_to(self.folder):
            return False
        name = path.relative_to(self.folder).as_posix()
        return not self.patterns or any(Glob(pattern).matches(name) for pattern in self.patterns)


@dataclass(slots=True)
class Instructions:
    general: list[InstructionFile] = field(default_factory=list)  # for the system prompt, the most general first
    scoped: list[InstructionFile] = field(default_factory=list)  # rules that name paths
    problems: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        sections = "\n\n".join(file.section for file in self.general)
        return prompt("extensions/instructions", files=sections) if sections else ""


def load_instructions(folders: ExtensionFolders) -> Instructions:
    """The user's instructions, and those of each folder from the project's root down to the cwd."""
    found, project = Instructions(), folders.in_project(".")
    own = read_folder(folders.in_config("."), found.problems)
    for place in folders.in_home(".claude"):
        files = [] if own else _existing(place.folder, ["CLAUDE.md"])
        own += _read_all(place, files, found.problems, rules=_existing(place.folder, ["rules"]))
    has_main = any(_existing(place.folder, _MAIN_FILES) for place in project)
    groups = [[replace(file, folder=folders.root) for file in own]]
    for place in project:
        groups.append(read_folder(place, found.problems))
        files, rules = _existing(place.folder, _OTHER_AGENTS_FILES), _existing(place.folder, _OTHER_AGENTS_RULES)
        if not has_main:
            groups[-1] += _read_all(place, files, found.problems, rules=rules)
        elif files or rules:
            names = ", ".join(map(str, (*files, *rules)))
            advice = "To use a file too, import it there with `@path`."
            found.problems.append(Unused(f"Not using {names}: the project has an AGENTS.md or CLAUDE.md. {advice}"))
    _share_budget(groups, found)
    return found


def read_folder(place: ExtensionPath, problems: list[str]) -> list[InstructionFile]:
    """One folder's own files and rules, each followed by what it imports."""
    files = _existing(place.folder, (*_MAIN_FILES, "CLAUDE.local.md"))
    if files and files[0].name.lower() == "agents.override.md":
        replaced = [path for path in files if path.name.lower() == "agents.md"]
        problems += [Unused(f"Not using {path}: {files[0].name} replaces it.") for path in replaced]
        files = [path for path in files if path not in replaced]
    return _read_all(place, files, problems, rules=_existing(place.folder, [".claude/rules"]))


def _share_budget(groups: Sequence[Sequence[InstructionFile]], found: Instructions) -> None:
    """The user's files get their room first, and then the folders from the cwd upwards."""
    seen: set[str] = set()
    room = MAX_TOTAL_BYTES
    kept: list[list[InstructionFile]] = [[] for _ in groups]
    for group, general in zip(groups, kept, strict=True):
        for file in group:
            if file.patterns:
                found.scoped.append(file)
            elif file.text not in seen:
                seen.add(file.text)
                size = min(len(file.text.encode()), MAX_FILE_BYTES)
                general.append(file if size <= room else replace(file, text=_cut(file, room, found.problems)))
                room = max(0, room - size)
    found.general = [file for group in (kept[0], *reversed(kept[1:])) for file in group]


def _read_all(
    place: ExtensionPath, files: Iterable[Path], problems: list[str], *, rules: Iterable[Path]
) -> list[InstructionFile]:
    found: list[InstructionFile] = []
    seen: set[Path] = set()

    def add(path: Path, patterns: tuple[str, ...] = (), depth: int = 0, *, is_rule: bool = False) -> None:
        if real_path(path) in seen:
            return
        seen.add(real_path(path))
        try:
            if depth:
                replace(place, trusted=False).check(path, "it is imported from outside the project")
            file = InstructionFile(path, place.read(path).strip(), place.folder, patterns)
            file = _as_rule(file) if is_rule else file
        except UnusableFile as error:
            problems.append(error.notice(path))
            return
        if len(file.text.encode()) > MAX_FILE_BYTES:
            file = replace(file, text=_cut(file, MAX_FILE_BYTES, problems))
        if file.text:
            found.append(file)
        for imported in _imports(file, depth, problems):
            add(imported, file.patterns, depth + 1)

    for path in files:
        add(path)
    rule_files, unlisted = collect([replace(place, folder=each) for each in rules], _is_rule, lambda _, path: path)
    problems += unlisted
    for path in rule_files:
        add(path, is_rule=True)
    return found


def _is_rule(name: str) -> bool:
    return name.lower().endswith((".md", ".mdc")) and name.lower() != "readme.md"


def _as_rule(file: InstructionFile) -> InstructionFile:
    """Claude Code names a rule's paths in `paths`, Cursor in `globs`, and Copilot in `applyTo`."""
    fields, body = split_front_matter(file.text)
    try:
        listed = list_items(fields.get("paths") or fields.get("globs") or fields.get("applyto") or "")
        patterns = tuple(glob.removeprefix("./") for item in listed for glob in expand_braces(item))
    except ValueError as error:
        raise UnusableFile(str(error).rstrip(".")) from None
    if is_yes(fields.get("alwaysapply", "")) or {"**", "**/*"} & set(patterns):
        patterns = ()
    elif not patterns and "alwaysapply" in fields:  # Cursor applies such a rule only on request
        body = prompt("extensions/optional_rule", description=fields.get("description") or file.path.stem)
    return replace(file, text=body, patterns=tuple(f"{each}**" if each.endswith("/") else each for each in patterns))


def _imports(file: InstructionFile, depth: int, problems: list[str]) -> Iterator[Path]:
    """An `@word` that names no file is most often a person or a package, so only a sure path is reported."""
    names = (name.rstrip(".,;:!?)*").replace("\\ ", " ") for name in _IMPORT.findall(_CODE.sub("", file.text)))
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


def _existing(folder: Path, names: Iterable[str]) -> list[Path]:
    """Those of these relative paths that exist, whatever the letter case of their last part."""
    found: list[Path] = []
    listings: dict[Path, list[str]] = {}
    for path in (folder / name for name in names):
        if path.parent not in listings:
            try:
                listings[path.parent] = os.listdir(path.parent)
            except (OSError, ValueError):
                listings[path.parent] = []
        found += sorted(path.with_name(each) for each in listings[path.parent] if each.lower() == path.name.lower())
    return found


def _cut(file: InstructionFile, max_bytes: int, problems: list[str]) -> str:
    problems.append(f"{file.path} is too long: the model is given only its first {max_bytes // 1024} KB.")
    text = file.text.encode()[:max_bytes].decode(errors="ignore")
    line = text.count("\n") + 1
    return f"{text}\n[Cut here. Read the file from line {line} for the rest.]"
