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
from acp_agent.workspace.roots import real_path
from acp_agent.workspace.secrets import is_secret

MAX_FOLDERS = 16  # that a command may be in, after the `cd`s before it
MAX_PATHS = 10_000  # that one command line may name
MAX_PROGRAMS = 5_000  # that it may run, counting every guess behind a wrapper
MAX_PATH_LENGTH = 4_096

_WRITERS = frozenset({"rm", "rmdir", "mv", "tee", "touch", "mkdir", "truncate", "chmod", "chown", "shred", "unlink"})
_WRITERS_OF_LAST_OPERAND = frozenset({"cp", "ln", "install", "rsync"})


@dataclass(frozen=True, slots=True)
class CommandEffect:
    """A simple command that does more than look."""

    command: SimpleCommand
    folders: frozenset[Path]  # where it may run
    is_plain: bool  # it is known from its words: no expansion, no redirect into a file


@dataclass(slots=True)
class Effects:
    understood: bool
    steps: list[CommandEffect] = field(default_factory=list)
    programs: list[SimpleCommand] = field(default_factory=list)  # all that might run, also behind wrappers
    lists: set[Path] = field(default_factory=set)
    reads: set[Path] = field(default_factory=set)
    writes: set[Path] = field(default_factory=set)
    mentions: set[Path] = field(default_factory=set)  # arguments that may be paths, of programs that we do not know
    hides_programs: bool = False
    hides_files: bool = False  # it reaches more of them than can be checked


def effects_of(line: str, places: PathClassifier, is_ruled: Callable[[Path], bool]) -> Effects:
    """Of the files in a searched folder, `reads` holds only links, secrets and those that `is_ruled` picks."""
    script = parse(line)
    survey = _Survey(Effects(script.understood), places, is_ruled)
    survey.follow(script.commands)
    survey.effects.hides_programs |= script.cut_short
    return survey.effects


class _Survey:
    def __init__(self, effects: Effects, places: PathClassifier, is_ruled: Callable[[Path], bool]) -> None:
        self.effects = effects
        self._places = places
        self._is_ruled = is_ruled
        self._searches: set[tuple[RecursiveSearch, Path]] = set()
        self._paths_left = MAX_PATHS

    def follow(self, commands: Sequence[SimpleCommand]) -> None:
        """A `cd` may fail or be skipped, so each command is judged in every folder that it could be in."""
        here = ever = frozenset({self._places.roots.cwd})
        before = ";"
        for command in commands:
            if before not in ("&&", "|"):
                here = ever
            if not self._only_looks(command, here):
                is_plain = _is_predictable(command) and not any(redirect.writes for redirect in command.redirects)
                self.effects.steps.append(CommandEffect(command, here, is_plain))
            if targets := self._cd_targets(command, here):
                is_certain = before in ("&&", ";") and command.then == "&&" and self.effects.understood
                here, ever = targets if is_certain else here | targets, ever | targets
            if len(ever) > MAX_FOLDERS:
                self.effects.understood, self.effects.hides_files = False, True
                here = ever = frozenset({self._places.roots.cwd})
            before = command.then
        self._look_behind_wrappers(commands, ever)

    def _look_behind_wrappers(self, commands: Sequence[SimpleCommand], folders: frozenset[Path]) -> None:
        written = set(commands)
        try:
            for command in unwrap(commands):
                self.effects.programs.append(command)
                if len(self.effects.programs) > MAX_PROGRAMS:
                    raise TooDeepError
                if command not in written:
                    self._only_looks(command, folders)
                elif command.words and not command.words[0].is_literal:
                    self.effects.hides_programs = True
        except TooDeepError:
            self.effects.hides_programs = True

    def _cd_targets(self, command: SimpleCommand, folders: Iterable[Path]) -> frozenset[Path]:
        if command.argv[:1] not in (("cd",), ("pushd",)):
            return frozenset()
        target = command.words[-1] if len(command.words) > 1 else Word(os.path.expanduser("~"))
        if not target.is_literal or not _may_be_path(target.text):
            self.effects.understood = False
            return frozenset()
        # Behind a link, the shell takes `..` by name first and by the disk second.
        paths = [folder / target.text for folder in folders]
        by_name = {Path(os.path.normpath(path)) for path in paths}
        targets = frozenset(by_name | {real_path(path) for path in paths if ".." in path.parts})
        self.effects.lists |= targets
        return targets

    def _only_looks(self, command: SimpleCommand, folders: Iterable[Path]) -> bool:
        """Note what the command touches."""
        try:
            verdicts = [self._only_looks_in(command, folder) for folder in folders]
        except TooManyFilesError:
            self.effects.hides_files = True
            return False
        return all(verdicts)

    def _only_looks_in(self, command: SimpleCommand, folder: Path) -> bool:
        for redirect in command.redirects:
            if redirect.names_file:
                touched = self.effects.writes if redirect.writes else self.effects.reads
                touched |= self._paths(folder, self._expand([redirect.target], folder))
        argv = self._expand(command.words, folder)
        look = (
            as_read_only(argv) if argv and command.words[0].is_literal and self._is_installed(argv[0], folder) else None
        )
        if look is None or not self._note_look(look, folder):
            self._note_unknown(argv, command.assignments, folder)
            return False
        writes = any(redirect.writes for redirect in command.redirects)
        return _is_predictable(command) and not command.assignments and not writes

    def _is_installed(self, program: str, folder: Path) -> bool:
        """False where PATH would find a program of that name in the project."""
        for entry in os.get_exec_path():
            if _may_be_path(program) and os.path.isfile(file := folder / entry / program):
                return not self._places.roots.contains(file.parent)
        return True

    def _note_look(self, look: ReadOnlyCommand, folder: Path) -> bool:
        if look.git_folder is not None:
            return _may_be_path(look.git_folder) and self._note_git(look, folder / look.git_folder)
        self.effects.lists |= self._paths(folder, look.lists)
        self.effects.reads |= self._paths(folder, look.reads)
        if look.search:
            self._note_search(look.search, folder)
        return True

    def _note_git(self, look: ReadOnlyCommand, folder: Path) -> bool:
        self.effects.lists |= {folder, *self._paths(folder, look.lists)}
        self.effects.reads |= self._paths(folder, look.reads)
        real = real_path(folder)
        for top in (real, *real.parents):
            # A clone can carry a bare repository as plain files, and git runs programs that its config names.
            if os.path.lexists(top / "HEAD"):
                return False
            if os.path.lexists(top / ".git"):
                in_revisions = [word.rpartition(":")[2] for word in look.reads if ":" in word]
                for name in in_revisions:
                    self.effects.reads |= self._paths(folder if name.startswith(("./", "../")) else top, [name])
                return True
        self._note_search(RecursiveSearch(look.reads), folder)  # outside a repository, `git diff` compares folders
        return True

    def _note_search(self, search: RecursiveSearch, folder: Path) -> None:
        def may_enter(path: Path) -> bool:
            return self._places.concern_listing(path) is None

        for start in self._paths(folder, search.folders):
            if (search, start) in self._searches or not os.path.isdir(start):
                continue
            self._searches.add((search, start))
            try:
                for file, is_link in searched_files(search, start, may_enter):
                    if is_link or is_secret(file) or self._is_ruled(file):
                        self.effects.reads.add(file)
            except TooManyFilesError:
                self.effects.hides_files = True

    def _note_unknown(self, argv: Sequence[str], assignments: Sequence[Word], folder: Path) -> None:
        words = [*argv[1:], *(word.text for word in assignments)]
        attached = [found[1] for word in words if (found := re.match(r"(?:[^=\s]*=@?|-\w|@)(.+)", word))]
        self.effects.mentions |= self._paths(folder, [*words, *attached])
        self.effects.writes |= self._paths(folder, _written_operands(argv))

    def _expand(self, words: Iterable[Word], folder: Path) -> list[str]:
        return [text for word in words for text in (expand(word, folder) if _may_be_path(word.text) else [word.text])]

    def _paths(self, folder: Path, words: Sequence[str]) -> set[Path]:
        self._paths_left -= len(words)
        if self._paths_left < 0:
            self.effects.hides_files = True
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
