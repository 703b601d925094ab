"""The one analysis of a command line, made from its words and the disk when the call is proposed.

The proposal carries it. The policy, the sandbox, undo, the verifier and the guards read it, and none parses the line.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from acp_agent.commands import git, programs
from acp_agent.commands.checks import Checks
from acp_agent.commands.indirect_reads import indirect_reads
from acp_agent.commands.parser import SimpleCommand, parse
from acp_agent.commands.printed_files import FolderSearch, GitListing, may_print_any_file, prints_files, similar_reading
from acp_agent.commands.read_only import Reading, RecursiveSearch
from acp_agent.commands.scopes import GrantScope, scopes_of
from acp_agent.commands.unrolling import unrolled
from acp_agent.commands.words import UncheckableError, Word, may_be_path
from acp_agent.commands.wrappers import hides_program, innermost, unwrap, without_timeout
from acp_agent.git.configured import configured_program
from acp_agent.git.repository import repository_root
from acp_agent.git.runner import Git
from acp_agent.workspace.process.programs import find_program, find_shell, is_in_project, is_powershell
from acp_agent.workspace.roots import WINDOWS, Roots, native_path, real_path

# These bound the time to judge one command line. A line that exceeds one counts as not fully checked.
MAX_FOLDERS = 16
MAX_PATHS = 10_000
MAX_PROGRAMS = 5_000

_EXIT_STATUS = re.compile(r"\$\?|\$\{\?\}|\$\{PIPESTATUS\[[\d@*]\]\}")
_MAY_EXPAND = re.compile(r"[$`*?{]|[<>]\(")
_LIKE_A_PATH = re.compile(r"(?=.*/)\S{1,500}")


class CommandStep(NamedTuple):
    """A simple command that is not read-only."""

    written: SimpleCommand
    command: SimpleCommand  # without a `timeout` in front
    by_path: SimpleCommand | None  # with its program's path, if PATH finds that in the project
    folders: frozenset[Path]  # where it may run
    is_plain: bool  # it has no expansion and no redirect into a file, except a scratch file

    def spellings(self, *, trusted: bool) -> tuple[SimpleCommand, ...]:
        """What a rule or a grant may name it by. One for an installed program never covers an untrusted project's."""
        return (self.by_path,) if self.by_path and not trusted else (self.written, self.command)

    def scopes(self, roots: Roots, *, trusted: bool) -> list[GrantScope]:
        """What a grant for it may cover. "Always" stores the last."""
        spellings = self.spellings(trusted=trusted) if self.is_plain else ()
        return [scope for command in spellings for scope in scopes_of(command, self.folders, roots)]

    def login_scopes(self, roots: Roots) -> list[str] | None:
        """The same for a grant to use the user's login. None if it neither does that nor changes git's settings."""
        argv = self.command.argv
        if git.subcommand(argv) in ("config", "remote"):
            return []
        if not git.uses_login(argv):
            return None
        scopes = [text + " …" * (kind == "prefix") for kind, text in self.scopes(roots, trusted=False)]
        names_address = argv[0] == "git" and any(re.match(r".*:|[/.]", word) for word in argv)
        return scopes[:1] if names_address else scopes


class Analysis:
    """What the line would do if it started in `start`, with these variables. Making one blocks, and runs none of it."""

    def __init__(self, line: str, start: Path, roots: Roots, environ: Mapping[str, str], checks: Sequence[str]) -> None:
        script = parse(line)
        self.line, self.start = line, start
        self.understood = script.understood and not is_powershell(find_shell(environ, roots))
        self.steps: list[CommandStep] = []
        self.programs: list[SimpleCommand] = []  # everything that might run, also inside wrappers
        self.lists: set[Path] = {start} - {roots.cwd}
        self.reads: set[Path] = set()
        self.writes: set[Path] = set()  # what the line itself names as written
        self.mentions: set[Path] = set()  # arguments that may be paths, of commands that are not read-only
        self.worked_on: set[Path] = set()  # the folders that it runs in, and its arguments that look like paths
        self.has_unknown_programs = script.cut_short
        self.has_unchecked_files = False  # it names too many files to check them all
        innermosts = (innermost(command.argv) for command in script.commands)  # no record of changes covers packages
        self.installs = any(programs.split_subcommand(programs.row_of(argv).installs, argv) for argv in innermosts)
        self.checks = Checks(script.commands, checks)
        # To answer these takes a walk or a run of git, which waits until the user's rules need it.
        self.searches: set[FolderSearch] = set()
        self.git_listings: set[GitListing] = set()
        self._roots, self._environ = roots, environ
        self._repositories: set[Path] = set()  # in which it runs a read-only git command
        self._paths_left = MAX_PATHS
        self._is_in_project = cache(lambda file: is_in_project(file, roots))
        self._starts: dict[SimpleCommand, frozenset[Path]] = {}  # where each program may run
        self._follow([_without_exit_status(command) for command in script.commands], start)
        self.is_read_only = self.understood and not self.steps
        is_clear = self.understood and not self.has_unknown_programs
        is_clear &= all(step.is_plain and not step.by_path for step in self.steps)
        self.git = git.git_use(self._starts, [step.command for step in self.steps] if is_clear else None, roots)

    def unrolled_if_read_only(self) -> "Analysis":
        """A line with a loop, a substitution or `xargs` is judged as plain commands, if those only read."""
        if self.is_read_only or self.has_unknown_programs:
            return self
        if (line := unrolled(self.line, self.start, self.git_in)) == self.line:
            return self
        plain = Analysis(line, self.start, self._roots, self._environ, ())
        if not plain.is_read_only or self._project_program("xargs", [self.start]):
            return self
        plain.line, plain.programs = self.line, self.programs + plain.programs
        plain.git_listings |= self.git_listings
        return plain

    def indirect_searches(self) -> Iterator[FolderSearch]:
        """Where it may read files that it does not name. Blocks, and raises UncheckableError or GitError."""
        for path, globs, has_ignored in set(indirect_reads(self.line, self._starts)):
            if may_be_path(str(path)) and os.path.exists(at := real_path(path)):
                ignored = () if has_ignored else GitListing("ignored", at).files(self.git_in(at))
                how = RecursiveSearch(only_files=globs)
                yield FolderSearch(at, how, self._roots.contains(at), frozenset(map(str, ignored)))

    def git_in(self, folder: Path) -> Git:
        return Git(find_program("git", self._environ, self._roots), folder, self._environ)

    def program_run_by_git(self) -> str | None:
        """A setting by which a repository would make one of its read-only git commands run a program. Blocks."""
        return next(filter(None, (configured_program(self.git_in(top)) for top in sorted(self._repositories))), None)

    def _follow(self, commands: Sequence[SimpleCommand], start: Path) -> None:
        """A `cd` may fail or be skipped, so each command is judged in every folder that it could be in."""
        current = visited = frozenset({start})
        before, likeliest = ";", start
        for command in commands:
            if before not in ("&&", "|"):
                current = visited
            self._record_step(command, current)
            named = (word.text for word in command.words[1:] if word.is_literal and _LIKE_A_PATH.fullmatch(word.text))
            self.worked_on |= {Path(os.path.normpath(likeliest / native_path(word))) for word in named}
            if targets := self._cd_targets(command, current):
                is_certain = before in ("&&", ";") and command.then == "&&" and self.understood
                current, visited = targets if is_certain else current | targets, visited | targets
                likeliest = Path(os.path.normpath(likeliest / native_path(command.argv[-1])))
            if len(visited) > MAX_FOLDERS:
                self.understood, self.has_unchecked_files = False, True
                current = visited = frozenset({start})
            before = command.then
        self.worked_on |= visited
        self._record_wrapped(commands, visited)

    def _record_step(self, written: SimpleCommand, folders: frozenset[Path]) -> None:
        command = without_timeout(written)
        if command is not written and self._project_program(written.argv[0], folders):
            command = written
        self._starts[command] = self._starts.get(command, frozenset()) | folders
        if self._record(command, folders):
            return
        by_path = None
        if command.words and (program := self._project_program(command.argv[0], folders)):
            path = self._roots.display(program)
            by_path = replace(command, words=(Word(path if "/" in path else f"./{path}"), *command.words[1:]))
        self.steps.append(CommandStep(written, command, by_path, folders, self._is_plain(command, folders)))

    def _record_wrapped(self, commands: Sequence[SimpleCommand], folders: frozenset[Path]) -> None:
        written = set(commands)
        try:
            for command in unwrap(commands):
                self.programs.append(command)
                if len(self.programs) > MAX_PROGRAMS:
                    raise UncheckableError
                if command not in written:
                    self._starts.setdefault(command, folders)
                    self._record(command, folders)
                elif command.words and hides_program(command):
                    self.has_unknown_programs = True
        except UncheckableError:
            self.has_unknown_programs = True

    def _cd_targets(self, command: SimpleCommand, folders: Iterable[Path]) -> frozenset[Path]:
        if command.argv[:1] not in (("cd",), ("pushd",)):
            return frozenset()
        target = command.words[-1] if len(command.words) > 1 else Word(os.path.expanduser("~"))
        if not target.is_literal or not may_be_path(target.text):
            self.understood = False
            return frozenset()
        # After a link, the shell first resolves `..` by name, and falls back to the real parent.
        paths = [folder / native_path(target.text) for folder in folders]
        by_name = {Path(os.path.normpath(path)) for path in paths}
        targets = frozenset(by_name | {real_path(path) for path in paths if ".." in path.parts})
        self.lists |= targets
        return targets

    def _record(self, command: SimpleCommand, folders: Iterable[Path]) -> bool:
        """Record the paths that the command touches, and return whether it is read-only."""
        try:
            verdicts = [self._record_in(command, folder) for folder in folders]
        except UncheckableError:
            self.has_unchecked_files = True
            return False
        return all(verdicts)

    def _record_in(self, command: SimpleCommand, folder: Path) -> bool:
        for redirect in command.redirects:
            if redirect.names_file:
                touched = self.writes if redirect.writes else self.reads
                touched |= self._paths(folder, redirect.target.expand(folder))
        argv = [text for word in command.words for text in word.expand(folder)]
        self._record_unknown_git_output(command, argv, folder)
        reading = programs.reading_of(argv) if argv and command.words[0].is_literal else None
        if reading and not self._project_program(argv[0], [folder]) and self._record_reads(reading, folder):
            return self._is_plain(command, [folder]) and not command.assignments
        words = [*programs.possible_paths(argv), *(word.text for word in command.assignments)]
        attached = [found[1] for word in words if (found := re.match(r"(?:[^=\s]*=@?|-\w|@)(.+)", word))]
        self.mentions |= self._paths(folder, [*words, *attached])
        self.writes |= self._paths(folder, programs.written_paths(argv))
        if similar := similar_reading(argv, folder):
            self._record_reads(similar, folder)
        return False

    def _is_plain(self, command: SimpleCommand, folders: Iterable[Path]) -> bool:
        """Whether its words are known, and it redirects into no file outside the scratch folder."""
        words = (*command.assignments, *command.words, *(redirect.target for redirect in command.redirects))
        targets = [redirect.target for redirect in command.redirects if redirect.writes]
        if not all(word.is_literal and may_be_path(word.text) for word in targets):
            return False
        files = (real_path(folder / native_path(word.text)) for folder in folders for word in targets)
        return all(word.is_predictable for word in words) and all(map(self._roots.is_scratch, files))

    def _record_unknown_git_output(self, command: SimpleCommand, argv: Sequence[str], folder: Path) -> None:
        """Git cannot be asked now what it will print after a `git add`, or for an argument such as `$BASE`.

        Nor is it asked about rarer commands, such as `format-patch`. So any file that the output could hold counts.
        """
        below, words = git.split(argv)
        if not words or not may_be_path(below) or not os.path.isdir(folder := real_path(folder / native_path(below))):
            return
        if prints_any := may_print_any_file(words):
            self.git_listings.add(GitListing("history", folder))
        if (prints_any and words[0] not in ("clone", "worktree")) or prints_files(words):
            adds = (git.subcommand(step.command.argv) in ("add", "commit") for step in self.steps)
            if any(word.expands for word in command.words) or any(adds):
                self.git_listings.add(GitListing("present", folder))

    def _project_program(self, name: str, folders: Iterable[Path]) -> Path | None:
        """The file in the project that PATH would find for this name, if any."""
        if programs.PROGRAMS.get(name, programs.UNKNOWN).is_builtin or "/" in name or not may_be_path(name):
            return None
        names = (name, f"{name}.exe") if WINDOWS else (name,)  # bash tries no other suffix
        for folder in folders:
            files = (os.path.join(folder, entry, each) for entry in os.get_exec_path(self._environ) for each in names)
            for file in map(Path, filter(os.path.isfile, files)):
                if self._is_in_project(file):
                    return file
                if os.access(file, os.X_OK):
                    break
        return None

    def _record_reads(self, reading: Reading, folder: Path) -> bool:
        """Returns False if the command may do more than read there."""
        if reading.git_folder is not None:
            below = native_path(reading.git_folder)
            return may_be_path(below) and self._record_git(reading, folder / below)
        self.lists |= self._paths(folder, reading.lists)
        self._record_files(self._paths(folder, reading.reads), reading.search)
        return True

    def _record_git(self, reading: Reading, folder: Path) -> bool:
        named = [word for word in reading.reads if not word.startswith((":!", ":^", ":(exclude)"))]
        real = real_path(folder)
        top = repository_root(real, git_only=True)
        # Outside a repository, or with one path that seems to be, `git diff` compares two folders on the disk.
        may_leave = any(Path(word).anchor or ".." in Path(word).parts for word in named)
        on_disk = top is None or (may_leave and reading.git_words[:1] == ("diff",) and len(named) == 2)
        self._record_files(self._paths(folder, named), RecursiveSearch() if on_disk else reading.search)
        self.lists |= {folder, *self._paths(folder, reading.lists)}
        # A clone can carry a bare repository as plain files, and git runs programs that its config names.
        if any(os.path.lexists(up / "HEAD") for up in (real, *real.parents) if not top or up.is_relative_to(top)):
            return False
        if top is not None:
            for name in (word.rpartition(":")[2] for word in named if ":" in word):  # REVISION:PATH
                self.reads |= self._paths(folder if name.startswith(("./", "../")) else top, [name])
            self._repositories.add(top)
            if reading.git_words and os.path.isdir(real):
                self.git_listings.add(GitListing("printed", real, reading.git_words))
        return True

    def _record_files(self, paths: set[Path], search: RecursiveSearch | None) -> None:
        self.reads |= paths
        if search:
            folders = map(real_path, filter(os.path.isdir, paths))
            self.searches |= {FolderSearch(start, search, self._roots.contains(start)) for start in folders}

    def _paths(self, folder: Path, words: Sequence[str]) -> set[Path]:
        self._paths_left -= len(words)
        if self._paths_left < 0:
            self.has_unchecked_files = True
            return set()
        return {folder / native_path(word) for word in words if may_be_path(word) and word != "/dev/null"}


def _without_exit_status(command: SimpleCommand) -> SimpleCommand:
    """`echo $?` prints a number, so it is judged like an `echo` of plain text."""
    if command.argv[:1] != ("echo",):
        return command
    texts = ((word, _EXIT_STATUS.sub("0", word.text)) for word in command.words)
    return replace(command, words=tuple(word if _MAY_EXPAND.search(text) else Word(text) for word, text in texts))
