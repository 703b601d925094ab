"""Recognises builds, linters and tests in a command line, and the commands that edit code around them. No I/O."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from acp_agent.commands import git
from acp_agent.commands.parser import SimpleCommand, parse
from acp_agent.commands.programs import from_first_operand, operands, reading_of, row_of, split_subcommand
from acp_agent.commands.words import Words, program_name
from acp_agent.commands.wrappers import innermost, wrapped_command

Scope: TypeAlias = Literal["fast", "suite"]

MAX_WRAPPING_DEPTH = 8

_SUITE_TASK = re.compile(r"(?:run[-_]?)?tests?|t|check|verify|ci")
_FAST_TASK = re.compile(r"(.*[-_:.])?(tests?|spec|check|lint|build|compile|typecheck|package|assemble)([-_:.].*)?")
_INFO_OPTIONS = {"--help", "-h", "--version", "-V", "--collect-only", "--co", "--list", "--dry-run", "--init"}
_WHOLE_TREE = re.compile(r"\.|\./\.\.\.|(?:\./)?(?:tests?|spec)/?|run|discover|\d+")


class Check(NamedTuple):
    name: str
    scope: Scope  # "fast" is a linter, a build or some of the tests
    decisive: bool  # the command line cannot exit with 0 unless this check passed
    tool: Words  # such as ("cargo", "test"), however it was started
    targets: Words = ()  # the files or tests that it was limited to

    def covers(self, other: "Check") -> bool:
        """Whether this one passing makes an earlier failure of the other out of date."""
        if self.tool == other.tool:
            is_within = other.targets and all(target.startswith(self.targets) for target in other.targets)
            return not self.targets or bool(is_within)
        row = row_of(other.tool)
        if self.scope != "suite":
            return self.tool == ("make",) and row.compiles
        if row.compiles or (other.tool[0] == self.tool[0] and other.tool[-1] in ("build", "check")):
            return True  # the tests had to be built
        if not split_subcommand(row.suite, other.tool) and not re.search("test|spec", " ".join(other.tool)):
            return self.tool[-1] in ("check", "verify", "ci")  # a linter's failure outlasts passing tests
        # Two whole suites are different ones, unless one is only a name for the other.
        return other.scope == "fast" or any(_is_alias(check.tool) for check in (self, other))


class Checks:
    """The checks of one line. `configured` holds the user's own check commands, which count as the whole suite."""

    def __init__(self, commands: Sequence[SimpleCommand], configured: Sequence[str] = ()) -> None:
        self._own = [found[-1].argv for line in configured if (found := parse(line).commands) and found[-1].argv]
        self.found = self._in_line(commands, MAX_WRAPPING_DEPTH)
        positions = {index for index, each in enumerate(commands) if self.run_by(each.argv)}
        last = max(positions, default=len(commands))
        self.may_edit = any(_may_edit(each) for index, each in enumerate(commands) if index not in positions)
        self.edits_afterwards = any(row_of(each.argv).edits for each in commands[last:])
        # The commands that may run the project's own code, and whose failure would fail the line.
        decisive = (each.argv for each, decides in zip(commands, _decisive(commands), strict=True) if decides)
        self.programs = list(filter(_runs_code, decisive))
        # Between `git stash` and `git stash pop`, a check is about other code.
        stashes = [index for index, each in enumerate(commands) if git.subcommand(each.argv) == "stash"]
        self.is_stashed = bool(stashes) and stashes[0] < last <= stashes[-1]
        # The programs that start checks, where the line's exit code alone would not tell how each of them ended.
        self.to_report = _programs_to_report(commands, [commands[index] for index in positions])

    def run_by(self, argv: Words, depth: int = MAX_WRAPPING_DEPTH) -> list[Check]:
        """The checks that one command runs."""
        if not argv or not depth:
            return []
        for words in self._own:
            if _without_dot_slash(argv[: len(words)]) == _without_dot_slash(words):
                return [Check(" ".join(argv), "suite", True, words)]
        if check := _known_check(argv):
            return [] if _INFO_OPTIONS.intersection(argv) else [check]
        row = row_of(argv)
        if row.language == "shell" and len(argv) > 2 and re.fullmatch(r"-[a-z]*c", argv[1]):
            return self._in_line(parse(argv[2]).commands, depth - 1)
        inner = wrapped_command(argv)
        if not inner and program_name(argv[0]) in ("yarn", "pnpm"):  # these also run a package's program by its name
            inner = from_first_operand(argv[1:])
        if found := self.run_by(inner, depth - 1):
            return found
        # A script is known by its name. The path distinguishes `./test` from the shell's own `test`.
        scope = _name_scope(program_name(argv[0]).rsplit(".", 1)[0]) if re.search(r"[/\\.]", argv[0]) else None
        return [_check(argv, scope)] if scope and not argv[0].startswith(("/usr/", "/bin/")) else []

    def _in_line(self, commands: Sequence[SimpleCommand], depth: int) -> list[Check]:
        commands = [command for command in commands if not command.substituted]
        runs = zip((self.run_by(command.argv, depth) for command in commands), _decisive(commands), strict=True)
        return [check._replace(decisive=check.decisive and decisive) for checks, decisive in runs for check in checks]


def _programs_to_report(commands: Sequence[SimpleCommand], checks: Sequence[SimpleCommand]) -> list[str]:
    # Shadowing a program with a function would show in a trace or a lookup, and change what `$!` names.
    looks_up = any({"type", "command", "hash"}.intersection(each.argv[:2]) for each in commands)
    traces = any(re.search(r"\bset -\w*x|xtrace", " ".join(each.all_words)) for each in commands)
    if len(commands) < 2 or looks_up or traces:
        return []
    program_of = {each: next((word for word in each.argv if word != "time"), "") for each in commands}
    programs = {program_of[each] for each in checks} - {"exec", "builtin", "coproc"}
    programs -= {program_of[each] for each in commands if each.then == "&"}
    return sorted(program for program in programs if re.fullmatch(r"[\w./][\w./+-]*", program, re.ASCII))


def _may_edit(command: SimpleCommand) -> bool:
    """Whether it may change what the code does. Readers and formatters do not."""
    argv = innermost(command.argv)
    row, names = row_of(argv), [*map(program_name, argv[:1]), *_tasks(argv)[:1]]
    formats = row.formats or (not row.writes and bool({"fmt", "format"}.intersection(names)))
    is_harmless = formats or reading_of(argv) or git.subcommand(argv) in git.NOT_AN_EDIT
    return not is_harmless or any(redirect.writes for redirect in command.redirects)


def _runs_code(argv: Words) -> bool:
    inner = innermost(argv)
    is_interpreted = any(row_of(each).language and not reading_of(each) for each in (argv, inner))
    return is_interpreted or "/" in "".join(inner[:1]) or argv[1:2] in (("run",), ("start",))


def _is_alias(tool: Words) -> bool:
    """A script or a task runner that may start any test runner."""
    row = row_of(tool)
    return row.tasks != "script" and not (split_subcommand(row.suite, tool) or split_subcommand(row.fast, tool))


def _decisive(commands: Sequence[SimpleCommand]) -> list[bool]:
    """For each command, whether its failure would be the failure of the whole line."""
    options = [word for command in commands if command.argv[:1] == ("set",) for word in command.argv[1:]]
    pipefail = "pipefail" in options and "+o" not in options
    errexit = any(re.fullmatch(r"-[a-z]*e[a-z]*|errexit", word) for word in options)
    answers = [False] * len(commands)
    in_last_chain = True  # only `&&` and pipes lie between here and the end, so nothing later hides a failure
    for index in reversed(range(len(commands))):
        then = commands[index].then
        if index == len(commands) - 1:
            answers[index] = in_last_chain = then != "&"
        elif then == "|":
            answers[index] = pipefail and answers[index + 1]
        elif then == "&&":
            answers[index] = in_last_chain
        else:
            answers[index], in_last_chain = then == ";" and errexit, False
    may_be_skipped = [False, *(command.then == "||" for command in commands)]
    return [answer and not skipped for answer, skipped in zip(answers, may_be_skipped, strict=False)]


def _check(argv: Words, scope: Scope, subcommand: Sequence[str] = ()) -> Check:
    tool = (program_name(argv[0]), *subcommand)
    targets = tuple(word for word in _tasks(argv) if word not in tool and not _WHOLE_TREE.fullmatch(word))
    return Check(" ".join(argv), scope, True, tool, _without_dot_slash(targets))


def _known_check(argv: Words) -> Check | None:
    """By the program's row: a subcommand that tests or builds, or a task with a name that says so."""
    row, tasks = row_of(argv), _tasks(argv)
    if found := split_subcommand(row.suite, argv):
        return _check(argv, "fast" if _selects_tests(found[1]) else "suite", found[0])
    if found := split_subcommand(row.fast, argv):
        return _check(argv, "fast", found[0])
    if row.tasks == "script" and tasks and operands(argv[1:])[0] != "ci":  # `npm ci` installs
        scope = _name_scope(tasks[0])
        return scope and _check(argv, "fast" if _selects_tests(tuple(tasks[1:])) else scope, tasks[:1])
    if row.tasks != "operands" or "-n" in argv:  # a dry run
        return None
    scopes = {_name_scope(task) for task in tasks}
    builds_all = program_name(argv[0]) == "make" and tasks in ([], ["all"])
    scope = "suite" if "suite" in scopes else "fast" if "fast" in scopes or builds_all else None
    return scope and _check(argv, scope, tasks)


def _tasks(argv: Words) -> list[str]:
    """The operands, without a package manager's `run`."""
    words = operands(argv[1:])
    return words[1:] if row_of(argv).tasks == "script" and words[:1] in (["run"], ["run-script"]) else words


def _name_scope(name: str) -> Scope | None:
    return "suite" if _SUITE_TASK.fullmatch(name) else "fast" if _FAST_TASK.fullmatch(name) else None


def _selects_tests(arguments: Words) -> bool:
    """Whether a test runner is told to run only some of the tests."""
    filters = any(re.match(r"--(?:lf|last-failed|filter)\b|-run=", word) for word in arguments)
    return filters or not all(_WHOLE_TREE.fullmatch(word) for word in operands(arguments))


def _without_dot_slash(words: Words) -> Words:
    return tuple(word.removeprefix("./") for word in words)
