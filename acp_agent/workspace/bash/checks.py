"""Recognises builds, linters and tests in a command line, by program and subcommand. No I/O."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from acp_agent.workspace.bash.parser import SimpleCommand, parse

Scope: TypeAlias = Literal["fast", "suite"]
Words: TypeAlias = tuple[str, ...]

MAX_WRAPPING_DEPTH = 8

_TEST_RUNNERS = """
    pytest, py.test, unittest, nose2, tox, nox, jest, vitest, mocha, ava, rspec, phpunit, pest, ctest, bats, busted,
    prove, cargo test, cargo t, cargo nextest run, go test, gotestsum, deno test, bun test, node --test, dotnet test,
    swift test, mix test, zig test, zig build test, dart test, flutter test, stack test, cabal test, dune test,
    dune runtest, bazel test, meson test, sbt test, lein test, rails test, manage.py test, artisan test, hatch test,
    playwright test, cypress run, ng test, xcodebuild test"""
_FAST_CHECKS = """
    ruff check, mypy, pyright, basedpyright, ty check, pyflakes, flake8, pylint, py_compile, compileall, doctest, tsc,
    vue-tsc, eslint, oxlint, biome check, biome lint, node --check, vite build, next build, ng build, deno check,
    deno lint, cargo check, cargo build, cargo clippy, rustc, go build, go vet, golangci-lint run, staticcheck, cc,
    c++, gcc, g++, clang, clang++, clang-tidy, cmake --build, ninja, meson compile, bazel build, javac, kotlinc,
    sbt compile, dotnet build, msbuild, swift build, xcodebuild, mix compile, zig build, dart analyze, flutter analyze,
    stack build, cabal build, dune build, ghc, rubocop, ruby -c, php -l, phpstan, shellcheck, bash -n, sh -n, luacheck,
    terraform validate, pre-commit run"""
_WRAPPERS = """
    env, time, timeout, nice, nohup, stdbuf, exec, xvfb-run, uv run, uvx, poetry run, pdm run, pipenv run, hatch run,
    pixi run, pipx run, conda run, coverage run, npx, bunx, npm exec, pnpm exec, pnpm dlx, yarn dlx, bundle exec"""


def _table(text: str) -> list[Words]:
    return [tuple(row.split()) for row in text.split(",")]


_KNOWN: dict[Words, Scope] = {
    **dict.fromkeys(_table(_FAST_CHECKS), "fast"),
    **dict.fromkeys(_table(_TEST_RUNNERS), "suite"),
}
_WRAPPER_WORDS = frozenset(_table(_WRAPPERS))
_TASK_RUNNERS = frozenset({"make", "just", "task", "rake", "mvn", "mvnw", "gradle", "gradlew", "composer"})
_PACKAGE_MANAGERS = frozenset({"npm", "pnpm", "yarn", "bun"})
_INTERPRETERS = frozenset({"python", "py", "pypy", "node", "ruby", "php", "perl", "sh", "bash", "zsh"})
_SUITE_TASK = re.compile(r"(?:run[-_]?)?tests?|t|check|verify|ci")
_FAST_TASK = re.compile(
    r"(?:.*[-_:.])?(?:tests?|spec|check|lint|build|compile|typecheck|package|assemble)(?:[-_:.].*)?"
)
_VALUE_OPTIONS = frozenset(
    {"-C", "-f", "-j", "-n", "-u", "-W", "-X", "--prefix", "--cwd", "--dir", "--directory", "--project", "--filter"}
    | {"--with", "--extra", "--group", "--python", "--manifest-path", "--workspace", "--tb", "--config", "--timeout"}
)
_INFO_OPTIONS = frozenset(
    {"--help", "-h", "--version", "-V", "--collect-only", "--co", "--list", "--dry-run", "--init"}
)
_WHOLE_TREE = re.compile(r"\.|\./\.\.\.|(?:\./)?(?:tests?|spec)/?|run|discover|\d+")
_NOT_AN_OPERAND = re.compile(r"[-+].*|\w+=.*|[\d.]+[smh]?", re.DOTALL)  # options, variables, a timeout's duration


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    scope: Scope  # "fast" is a linter, a build or some of the tests
    decisive: bool  # the command line cannot exit with 0 unless this check passed


def find_checks(command: str, configured: Sequence[str] = ()) -> list[Check]:
    """`configured` holds the user's own check commands, which count as the whole suite."""
    own = [found[-1].argv for line in configured if (found := parse(line).commands) and found[-1].argv]
    return _checks_in(command, own, MAX_WRAPPING_DEPTH)


def _checks_in(line: str, own: Sequence[Words], depth: int) -> list[Check]:
    commands = [command for command in parse(line).commands if not command.substituted]
    checks = []
    for command, decisive in zip(commands, _decisive(commands), strict=True):
        checks += [
            Check(check.name, check.scope, check.decisive and decisive)
            for check in _recognise(command.argv, own, depth)
        ]
    return checks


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


def _recognise(argv: Words, own: Sequence[Words], depth: int) -> list[Check]:
    if not argv or not depth:
        return []
    if any(_without_dot_slash(argv[: len(words)]) == _without_dot_slash(words) for words in own):
        return [Check(" ".join(argv), "suite", True)]
    program = re.sub(r"(?<=python)[\d.]+$|\.(?:exe|cmd|bat)$", "", re.split(r"[/\\]", argv[0])[-1])
    if scope := _known_scope(program, argv[1:]) or _task_scope(program, argv[1:]):
        return [] if _INFO_OPTIONS.intersection(argv) else [Check(" ".join(argv), scope, True)]
    if program in ("sh", "bash", "zsh") and len(argv) > 2 and re.fullmatch(r"-[a-z]*c", argv[1]):
        return _checks_in(argv[2], own, depth - 1)
    if inner := _wrapped_command(program, argv[1:]):
        return _recognise(inner, own, depth - 1)
    # A script is known by its name. The path distinguishes `./test` from the shell's own `test`.
    scope = _name_scope(program.rsplit(".", 1)[0]) if re.search(r"[/\\.]", argv[0]) else None
    return [Check(" ".join(argv), scope, True)] if scope and not argv[0].startswith(("/usr/", "/bin/")) else []


def _known_scope(program: str, arguments: Words) -> Scope | None:
    for words in (arguments, _from_operand(arguments)):
        for length in (2, 1, 0):
            if len(words) >= length and (scope := _KNOWN.get((program, *words[:length]))):
                return "fast" if _selects_tests(words[length:]) else scope
    return None


def _task_scope(program: str, arguments: Words) -> Scope | None:
    tasks = _operands(arguments)
    if program in _PACKAGE_MANAGERS:
        name, *rest = (tasks[1:] if tasks[:1] in (["run"], ["run-script"]) else tasks) or [""]
        scope = None if tasks[:1] == ["ci"] else _name_scope(name)  # `npm ci` installs
        return "fast" if scope and _selects_tests(rest) else scope
    if program not in _TASK_RUNNERS or "-n" in arguments:  # a dry run
        return None
    scopes = {_name_scope(task) for task in tasks}
    builds_all = program == "make" and tasks in ([], ["all"])
    return "suite" if "suite" in scopes else "fast" if "fast" in scopes or builds_all else None


def _name_scope(name: str) -> Scope | None:
    return "suite" if _SUITE_TASK.fullmatch(name) else "fast" if _FAST_TASK.fullmatch(name) else None


def _wrapped_command(program: str, arguments: Words) -> Words:
    """The command that a wrapper or an interpreter runs, or () for any other program."""
    rest = _from_operand(arguments)
    if program in _INTERPRETERS:
        options = arguments[: len(arguments) - len(rest)]
        if not rest or {"-c", "-e"}.intersection(options):
            return ()
        return rest if "-m" in options else (f"./{rest[0]}", *rest[1:])
    if (program, *rest[:1]) in _WRAPPER_WORDS and rest:
        return _from_operand(rest[1:])
    return rest if (program,) in _WRAPPER_WORDS or program in ("yarn", "pnpm") else ()


def _operand_positions(words: Sequence[str]) -> list[int]:
    values = {index + 1 for index, word in enumerate(words) if word in _VALUE_OPTIONS}
    return [index for index, word in enumerate(words) if index not in values and not _NOT_AN_OPERAND.fullmatch(word)]


def _operands(words: Sequence[str]) -> list[str]:
    return [words[index] for index in _operand_positions(words)]


def _from_operand(words: Words) -> Words:
    return words[min(_operand_positions(words), default=len(words)) :]


def _selects_tests(arguments: Sequence[str]) -> bool:
    """Whether a test runner is told to run only some of the tests."""
    filters = any(re.match(r"--(?:lf|last-failed|filter)\b|-run=", word) for word in arguments)
    return filters or not all(_WHOLE_TREE.fullmatch(word) for word in _operands(arguments))


def _without_dot_slash(words: Words) -> Words:
    return tuple(word.removeprefix("./") for word in words)
