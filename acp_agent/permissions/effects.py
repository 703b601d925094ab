"""What a command line would touch, worked out from its words and the disk. Nothing is run."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from acp_agent.permissions.file_expansion import TooManyFilesError, expand, is_predictable, searched_files
from acp_agent.permissions.paths import PathClassifier
from acp_agent.permissions.read_only_commands import ReadOnlyCommand, RecursiveSearch, as_read_only
from acp_agent.permissions.wrappers import TooDeepError, program_name, unwrap
from acp_agent.workspace.bash.parser import SimpleCommand, parse
from acp_agent.workspace.bash.words import Word
from acp_agent.workspace.repository import repository_root
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.secrets import is_secret

# These bound the time to judge one command line. A line that exceeds one counts as not fully checked.
MAX_FOLDERS = 16
MAX_PATHS = 10_000
MAX_PROGRAMS = 5_000
MAX_PATH_LENGTH = 4_096

_WRITERS = frozenset({"rm", "rmdir", "mv", "tee", "touch", "mkdir", "truncate", "chmod", "chown", "shred", "unlink"})
_WRITERS_OF_LAST_OPERAND = frozenset({"cp", "ln", "install", "rsync"})


@dataclass(frozen=True, slots=True)
class CommandEffect:
    """A simple command that is not read-only."""

    command: SimpleCommand
    folders: frozenset[Path]  # where it may run
    is_plain: bool  # it has no expansion and no redirect into a file


@dataclass(slots=True)
class Effects:
    understood: bool
    steps: list[CommandEffect] = field(default_factory=list)
    programs: list[SimpleCommand] = field(default_factory=list)  # everything that might run, also inside wrappers
    lists: set[Path] = field(default_factory=set)
    reads: set[Path] = field(default_factory=set)
    writes: set[Path] = field(default_factory=set)
    mentions: set[Path] = field(default_factory=set)  # arguments that may be paths, of programs that we do not know
    has_unknown_programs: bool = False
    has_unchecked_files: bool = False  # it touches too many files to check them all


def effects_of(line: str, classifier: PathClassifier, is_restricted: Callable[[Path], bool]) -> Effects:
    """Of the files in a searched folder, `reads` holds only links, secrets and those that `is_restricted` picks."""
    script = parse(line)
    collector = _EffectCollector(Effects(script.understood), classifier, is_restricted)
    collector.follow(script.commands)
    collector.effects.has_unknown_programs |= script.cut_short
    return collector.effects


class _EffectCollector:
    def __init__(self, effects: Effects, classifier: PathClassifier, is_restricted: Callable[[Path], bool]) -> None:
        self.effects = effects
        self._classifier = classifier
        self._is_restricted = is_restricted
        self._searches: set[tuple[RecursiveSearch, Path]] = set()
        self._paths_left = MAX_PATHS

    def follow(self, commands: Sequence[SimpleCommand]) -> None:
        """A `cd` may fail or be skipped, so each command is judged in every folder that it could be in."""
        current = visited = frozenset({self._classifier.roots.cwd})
        before = ";"
        for command in commands:
            if before not in ("&&", "|"):
                current = visited
            if not self._record(command, current):
                is_plain = _is_predictable(command) and not any(redirect.writes for redirect in command.redirects)
                self.effects.steps.append(CommandEffect(command, current, is_plain))
            if targets := self._cd_targets(command, current):
                is_certain = before in ("&&", ";") and command.then == "&&" and self.effects.understood
                current, visited = targets if is_certain else current | targets, visited | targets
            if len(visited) > MAX_FOLDERS:
                self.effects.understood, self.effects.has_unchecked_files = False, True
                current = visited = frozenset({self._classifier.roots.cwd})
            before = command.then
        self._record_wrapped(commands, visited)

    def _record_wrapped(self, commands: Sequence[SimpleCommand], folders: frozenset[Path]) -> None:
        written = set(commands)
        try:
            for command in unwrap(commands):
                self.effects.programs.append(command)
                if len(self.effects.programs) > MAX_PROGRAMS:
                    raise TooDeepError
                if command not in written:
                    self._record(command, folders)
                elif command.words and not command.words[0].is_literal:
                    self.effects.has_unknown_programs = True
        except TooDeepError:
            self.effects.has_unknown_programs = True

    def _cd_targets(self, command: SimpleCommand, folders: Iterable[Path]) -> frozenset[Path]:
        if command.argv[:1] not in (("cd",), ("pushd",)):
            return frozenset()
        target = command.words[-1] if len(command.words) > 1 else Word(os.path.expanduser("~"))
        if not target.is_literal or not _may_be_path(target.text):
            self.effects.understood = False
            return frozenset()
        # After a link, the shell first resolves `..` by name, and falls back to the real parent.
        paths = [folder / target.text for folder in folders]
        by_name = {Path(os.path.normpath(path)) for path in paths}
        targets = frozenset(by_name | {real_path(path) for path in paths if ".." in path.parts})
        self.effects.lists |= targets
        return targets

    def _record(self, command: SimpleCommand, folders: Iterable[Path]) -> bool:
        """Record the paths that the command touches, and return whether it is read-only."""
        try:
            verdicts = [self._record_in(command, folder) for folder in folders]
        except TooManyFilesError:
            self.effects.has_unchecked_files = True
            return False
        return all(verdicts)

    def _record_in(self, command: SimpleCommand, folder: Path) -> bool:
        for redirect in command.redirects:
            if redirect.names_file:
                touched = self.effects.writes if redirect.writes else self.effects.reads
                touched |= self._paths(folder, self._expand([redirect.target], folder))
        argv = self._expand(command.words, folder)
        is_known = argv and command.words[0].is_literal and self._is_installed(argv[0], folder)
        read_only = as_read_only(argv) if is_known else None
        if read_only is None or not self._record_reads(read_only, folder):
            self._record_unknown(argv, command.assignments, folder)
            return False
        writes = any(redirect.writes for redirect in command.redirects)
        return _is_predictable(command) and not command.assignments and not writes

    def _is_installed(self, program: str, folder: Path) -> bool:
        """False where PATH would find a program of that name in the project."""
        for entry in os.get_exec_path():
            if _may_be_path(program) and os.path.isfile(file := folder / entry / program):
                return not self._classifier.roots.contains(file.parent)
        return True

    def _record_reads(self, read_only: ReadOnlyCommand, folder: Path) -> bool:
        if read_only.git_folder is not None:
            return _may_be_path(read_only.git_folder) and self._record_git(read_only, folder / read_only.git_folder)
        self.effects.lists |= self._paths(folder, read_only.lists)
        self.effects.reads |= self._paths(folder, read_only.reads)
        if read_only.search:
            self._record_search(read_only.search, folder)
        return True

    def _record_git(self, read_only: ReadOnlyCommand, folder: Path) -> bool:
        self.effects.lists |= {folder, *self._paths(folder, read_only.lists)}
        self.effects.reads |= self._paths(folder, read_only.reads)
        real = real_path(folder)
        top = repository_root(real, git_only=True)
        # A clone can carry a bare repository as plain files, and git runs programs that its config names.
        if any(os.path.lexists(up / "HEAD") for up in (real, *real.parents) if not top or up.is_relative_to(top)):
            return False
        if top is None:  # outside a repository, `git diff` compares folders
            self._record_search(RecursiveSearch(read_only.reads), folder)
            return True
        for name in (word.rpartition(":")[2] for word in read_only.reads if ":" in word):  # REVISION:PATH
            self.effects.reads |= self._paths(folder if name.startswith(("./", "../")) else top, [name])
        return True

    def _record_search(self, search: RecursiveSearch, folder: Path) -> None:
        def may_enter(path: Path) -> bool:
            return self._classifier.listing_risk(path) is None

        for start in self._paths(folder, search.folders):
            if (search, start) in self._searches or not os.path.isdir(start):
                continue
            self._searches.add((search, start))
            try:
                for file, is_link in searched_files(search, start, may_enter):
                    if is_link or is_secret(file) or self._is_restricted(file):
                        self.effects.reads.add(file)
            except TooManyFilesError:
                self.effects.has_unchecked_files = True

    def _record_unknown(self, argv: Sequence[str], assignments: Sequence[Word], folder: Path) -> None:
        words = [*argv[1:], *(word.text for word in assignments)]
        attached = [found[1] for word in words if (found := re.match(r"(?:[^=\s]*=@?|-\w|@)(.+)", word))]
        self.effects.mentions |= self._paths(folder, [*words, *attached])
        self.effects.writes |= self._paths(folder, _written_operands(argv))

    def _expand(self, words: Iterable[Word], folder: Path) -> list[str]:
        return [text for word in words for text in (expand(word, folder) if _may_be_path(word.text) else [word.text])]

    def _paths(self, folder: Path, words: Sequence[str]) -> set[Path]:
        self._paths_left -= len(words)
        if self._paths_left < 0:
            self.effects.has_unchecked_files = True
            return set()
        return {folder / word for word in words if _may_be_path(word) and word != "/dev/null"}


def _may_be_path(word: str) -> bool:
    return len(word) <= MAX_PATH_LENGTH and "\0" not in word


def _is_predictable(command: SimpleCommand) -> bool:
    targets = (redirect.target for redirect in command.redirects)
    return all(map(is_predictable, (*command.assignments, *command.words, *targets)))


def _written_operands(argv: Sequence[str]) -> Sequence[str]:
    name = program_name(argv[0]) if argv else ""
    operands = [word for word in argv[1:] if not word.startswith("-")]
    if name in _WRITERS or (name == "sed" and any(re.match(r"-\w*i|--in-place", word) for word in argv)):
        return operands
    return operands[-1:] if name in _WRITERS_OF_LAST_OPERAND else ()
