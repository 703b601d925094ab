"""The table of programs: what each one wraps, reads and writes, whether it is a check, and what "always" covers.

A program has one row, which it shares with the programs that behave like it. To teach the agent a program, add it here.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeAlias

from acp_agent.commands import git, read_only
from acp_agent.commands.read_only import DIGITS, Reader, Reading, Syntax
from acp_agent.commands.words import Words, program_name

ITSELF = "*"

# Subcommands with commas between them, such as "test, nextest run". ITSELF stands for the program with any arguments.
Subcommands: TypeAlias = str


@dataclass(frozen=True, slots=True)
class Program:
    wraps: Subcommands = ""  # another command follows these. An option here is directly in front of that command
    has_own_operand: bool = False  # which comes before the wrapped command, as in `direnv exec DIR COMMAND`
    language: Literal["shell", "other"] | None = None  # it runs code that it is given
    is_builtin: bool = False  # the shell never looks for it on PATH
    reads: Reader | None = None  # decides whether it is read-only. Without one, it never is
    text_options: str = ""  # a pattern for the options whose value is a script or a message, and so no path
    script_options: str = ""  # without one of these, the first operand is the script
    writes: Literal["operands", "last", "in-place"] | None = None  # "in-place" is its operands, if it has `-i`
    passes_on: Literal["files", "folders"] | None = None  # it prints or copies their text, even if it is not read-only
    lists: Literal["operands", "all"] | None = None  # it may print the names of the files in those, or where it runs
    feeds: bool = False  # it adds file names to the command that it wraps
    installs: Subcommands = ""  # these add or remove packages
    edits: bool = False  # a model uses it to edit code
    formats: bool = False  # its changes leave the code's behaviour as it was
    suite: Subcommands = ""  # these run the tests
    fast: Subcommands = ""  # these build or lint
    compiles: bool = False
    tasks: Literal["operands", "script"] | None = None  # what it runs by a name that the project chose
    # What "always" covers: that exact command, nothing, or every command with the same program, subcommand, tasks,
    # script file, wrapped command, or subcommand from `suite` or `fast`.
    always: Literal["exact", "never", "program", "subcommand", "tasks", "script", "wrapped", "check"] = "exact"


_GREP_TEXT, _GREP_SCRIPT = r"-[A-Za-z]*[ABCem]|--regexp", r"-[A-Za-z]*[ef].*|--(?:regexp|file).*"
_LS = Syntax("1AFRSacdfghilnoprstu", "", "all almost-all color human-readable group-directories-first")
_INSTALLS = "install, i, ci, add, remove, uninstall, update"

_ROWS = {
    # Shells and interpreters
    "sh bash": Program(language="shell", reads=read_only.syntax_check, fast="-n", always="script"),
    "zsh": Program(language="shell", always="script"),
    "dash ksh ash fish csh tcsh pwsh powershell cmd nix-shell": Program(language="shell"),
    "eval source . trap alias su ssh script watch parallel": Program(language="shell"),
    "python pypy ipython py nodejs tsx ts-node irb": Program(wraps="-m", language="other", always="script"),
    "lua luajit r rscript julia tclsh osascript": Program(language="other", always="script"),
    "node": Program(language="other", suite="--test", fast="--check", always="script"),
    "ruby": Program(language="other", fast="-c", always="script"),
    "php": Program(language="other", fast="-l", always="script"),
    "perl": Program(language="other", text_options=r"-[a-hj-z]*[eE]", writes="in-place", edits=True, always="script"),
    "awk gawk mawk nawk": Program(
        language="other", text_options=r"-[Fve]|--(?:source|assign|field-separator)",
        script_options=r"-[ef].*|--(?:source|file).*", passes_on="files",
    ),
    "export declare typeset shopt hash popd": Program(always="never"),
    # Wrappers and project runners
    "env builtin exec time timeout gtimeout nice ionice nohup setsid stdbuf coproc": Program(wraps=ITSELF),
    "strace busybox caffeinate xvfb-run": Program(wraps=ITSELF),
    "flock chroot": Program(wraps=ITSELF, has_own_operand=True),
    "sudo doas": Program(wraps=ITSELF, always="never"),
    "xargs": Program(wraps=ITSELF, feeds=True, always="never"),
    "command": Program(wraps=ITSELF, is_builtin=True, reads=read_only.command),
    "npx bunx pnpx uvx": Program(wraps=ITSELF, always="wrapped"),
    "pipenv pdm pipx conda mamba micromamba pixi rye coverage": Program(wraps="run"),
    "hatch": Program(wraps="run", suite="test"),
    "direnv": Program(wraps="exec", has_own_operand=True),
    "mise": Program(wraps="exec, x", always="subcommand"),
    "nix": Program(wraps="-c, --command"),
    "fd": Program(wraps="-x, -X, --exec, --exec-batch", lists="all", feeds=True),
    # Readers
    "echo": Program(is_builtin=True, reads=lambda _: Reading()),
    "printf": Program(is_builtin=True, reads=read_only.printf),
    "true false": Program(is_builtin=True, reads=Syntax().without_paths),
    "pwd": Program(is_builtin=True, reads=Syntax("LP").without_paths),
    "cd": Program(is_builtin=True, reads=read_only.cd),
    "set": Program(is_builtin=True, reads=read_only.set_options, always="never"),
    "test [": Program(is_builtin=True, reads=read_only.test),
    "whoami basename dirname": Program(reads=Syntax().without_paths),
    "uname": Program(reads=Syntax("amnprsv").without_paths),
    "which": Program(reads=Syntax("a").without_paths),
    "tr": Program(reads=Syntax("cds").without_paths),
    "date": Program(reads=read_only.date),
    "ls": Program(reads=_LS.lists, lists="operands"),
    "du": Program(reads=Syntax("achkms", "d", "max-depth=").lists),
    "stat": Program(reads=Syntax("", "c", "format=").lists),
    "realpath": Program(reads=Syntax().lists),
    "cat": Program(reads=Syntax("AETbenstv", "", "number").reads),
    "head tail": Program(reads=Syntax(DIGITS + "qv", "cn", "lines= bytes=").reads),
    "wc": Program(reads=Syntax("Lclmw", "", "lines words bytes chars").reads),
    "file": Program(reads=Syntax("Lbhik", "", "brief mime mime-encoding mime-type").reads),
    "md5sum sha1sum sha256sum shasum cmp comm tac": Program(reads=Syntax().reads),
    "nl": Program(reads=Syntax("", "bnsvw").reads),
    "cut": Program(reads=Syntax("s", "bcdf").reads),
    "sort": Program(reads=Syntax("Vbdfghnrsu", "kt", "reverse unique numeric-sort").reads),
    "uniq": Program(reads=read_only.uniq),
    "diff": Program(reads=read_only.diff),
    "jq": Program(reads=read_only.jq),
    "grep": Program(reads=read_only.grep, text_options=_GREP_TEXT, script_options=_GREP_SCRIPT, passes_on="files"),
    "rg": Program(reads=read_only.rg, text_options=_GREP_TEXT, script_options=_GREP_SCRIPT, lists="all"),
    "ag ack": Program(text_options="-[ABCGm]", script_options="--match", passes_on="folders"),
    "strings xxd od hexdump base64 less more bat paste column yq": Program(passes_on="files"),
    "tar zip 7z": Program(passes_on="folders"),
    "find": Program(wraps="-exec, -execdir, -ok, -okdir", reads=read_only.find, lists="operands"),
    # Writers
    "sed gsed": Program(
        reads=read_only.sed, text_options=r"-[A-Za-hj-z]*e|--expression",
        script_options=r"-[A-Za-hj-z]*[ef].*|--(?:expression|file).*", writes="in-place", edits=True, passes_on="files",
    ),
    "rm mv": Program(writes="operands", edits=True),
    "mkdir touch": Program(writes="operands", always="program"),
    "rmdir tee truncate chmod chown shred unlink": Program(writes="operands"),
    "cp": Program(writes="last", edits=True, passes_on="folders"),
    "rsync": Program(writes="last", passes_on="folders"),
    "ln install": Program(writes="last"),
    "patch": Program(edits=True),
    "black isort rustfmt prettier gofmt": Program(formats=True, always="program"),
    "goimports gofumpt shfmt clang-format": Program(formats=True, always="program"),
    "git": Program(reads=git.reading, text_options=r"-[aenqsv]*m|--message|--grep", lists="all", always="subcommand"),
    "gh": Program(text_options=r"-[bt]|--body|--title|--jq", always="subcommand"),
    "docker": Program(always="subcommand"),
    # Test runners, linters and compilers
    "pytest": Program(text_options="-k", suite=ITSELF, always="program"),
    "unittest jest vitest mocha rspec phpunit ctest": Program(suite=ITSELF, always="program"),
    "py.test nose2 ava pest bats busted": Program(suite=ITSELF, always="program"),
    "tox nox prove gotestsum": Program(suite=ITSELF),
    "rails manage.py artisan playwright": Program(suite="test", always="check"),
    "cypress": Program(suite="run", always="check"),
    "mypy pyright flake8 pylint tsc eslint rubocop shellcheck": Program(fast=ITSELF, always="program"),
    "basedpyright pyflakes vue-tsc oxlint staticcheck phpstan luacheck": Program(fast=ITSELF, always="program"),
    "ninja kotlinc msbuild ghc compileall doctest clang-tidy": Program(fast=ITSELF),
    "cc c++ gcc g++ clang clang++ javac rustc py_compile": Program(fast=ITSELF, compiles=True),
    "ruff ty": Program(fast="check", always="subcommand"),
    "biome": Program(fast="check, lint", always="check"),
    "golangci-lint pre-commit": Program(fast="run", always="check"),
    "terraform": Program(fast="validate", always="check"),
    # Build tools and package managers
    "make just task rake mvn mvnw gradle gradlew": Program(tasks="operands", always="tasks"),
    "composer": Program(wraps="exec", installs=_INSTALLS, tasks="operands", always="subcommand"),
    "npm pnpm yarn": Program(wraps="exec, x, dlx", installs=_INSTALLS, tasks="script", always="subcommand"),
    "bun": Program(wraps="x", language="other", installs=_INSTALLS, suite="test", tasks="script", always="subcommand"),
    "deno": Program(language="other", suite="test", fast="check, lint", always="subcommand"),
    "pip pip3": Program(installs=_INSTALLS, always="subcommand"),
    "uv": Program(wraps="run, tool run", installs="add, remove, sync, pip install, pip uninstall", always="subcommand"),
    "poetry": Program(wraps="run", installs=f"{_INSTALLS}, sync", always="subcommand"),
    "bundle": Program(wraps="exec", installs=_INSTALLS, always="subcommand"),
    "cargo": Program(
        installs=_INSTALLS, suite="test, t, nextest run", fast="check, build, clippy", always="subcommand"
    ),
    "go": Program(installs="get, install, mod tidy", suite="test", fast="build, vet", always="subcommand"),
    "dotnet swift bazel": Program(suite="test", fast="build", always="subcommand"),
    "zig": Program(suite="test, build test", fast="build", always="subcommand"),
    "mix": Program(suite="test", fast="compile", always="subcommand"),
    "dart flutter": Program(suite="test", fast="analyze", always="subcommand"),
    "stack cabal dune": Program(wraps="exec", suite="test, runtest", fast="build"),
    "ng": Program(suite="test", fast="build", always="check"),
    "meson sbt lein": Program(suite="test", fast="compile"),
    "xcodebuild": Program(suite="test", fast=ITSELF),
    "vite next": Program(fast="build", always="check"),
    "cmake": Program(fast="--build"),
}  # fmt: skip
PROGRAMS = {name: row for names, row in _ROWS.items() for name in names.split()}
# No table can list every project runner, but they all take their command in one of these ways.
UNKNOWN = Program(wraps="run, exec, --")
# These only print their version. Others, such as yarn, cargo, mvn and pytest, first load code that the project names.
_TELLS_VERSION = re.compile(
    r"(?:python[\d.]*|pip3?|uv|ruff|mypy|black|node|npm|npx|bun|deno|tsc|eslint|prettier|ruby|perl|php|javac?|gcc|g\+\+"
    r"|cc|clang|c?make|ninja|just|mise|gh|docker|bash|zsh|rg|grep|sed|jq|curl|psql|sqlite3|shellcheck|staticcheck"
    r"|golangci-lint) --version|(?:go|docker|golangci-lint) version|python[\d.]* -V|(?:node|npm|ruby) -v|java -version"
)

_VALUE_OPTIONS = frozenset(
    {"-C", "-f", "-j", "-n", "-u", "-W", "-X", "--prefix", "--cwd", "--dir", "--directory", "--project", "--filter"}
    | {"--with", "--extra", "--group", "--python", "--manifest-path", "--workspace", "--tb", "--config", "--timeout"}
    | {"--environment", "--env", "--name"}
)
_NOT_AN_OPERAND = re.compile(r"[-+].*|\w+=.*|[\d.]+[smh]?", re.DOTALL)  # options, variables, a timeout's duration
_AWK_VARIABLE = re.compile(r"(?:-v)?\w+=")


def row_of(argv: Sequence[str]) -> Program:
    """The row of a command's program, under any path. An interpreter may carry a version, as `python3.12` does."""
    name = program_name(argv[0]) if argv else ""
    unversioned = PROGRAMS.get(name.removesuffix("w").rstrip(DIGITS + "."), UNKNOWN)
    return PROGRAMS.get(name, unversioned if unversioned.language == "other" else UNKNOWN)


def reading_of(argv: Sequence[str]) -> Reading | None:
    """What the command reads, or None if its words do not show that it only reads. A path is another program."""
    if len(argv) == 2 and _TELLS_VERSION.fullmatch(" ".join(argv)):
        return Reading()
    reads = PROGRAMS.get(argv[0], UNKNOWN).reads if argv else None
    return reads(argv[1:]) if reads else None


def split_subcommand(column: Subcommands, argv: Words) -> tuple[Words, Words] | None:
    """The subcommand from a row's column that the command has, and the words after it."""
    for entry in column.split(", ") if column else ():
        subcommand = () if entry == ITSELF else tuple(entry.split())
        for words in (argv[1:], from_first_operand(argv[1:])):
            if words[: len(subcommand)] == subcommand:
                return subcommand, words[len(subcommand) :]
    return None


def operands(words: Words) -> list[str]:
    """A guess, since only the commonest options are known to take a value. No permission rests on it."""
    return [words[index] for index in _operand_positions(words)]


def from_first_operand(words: Words) -> Words:
    return words[next(_operand_positions(words), len(words)) :]


def _operand_positions(words: Words) -> Iterator[int]:
    pairs = enumerate(pairwise(("", *words)))
    return (at for at, (before, word) in pairs if before not in _VALUE_OPTIONS and not _NOT_AN_OPERAND.fullmatch(word))


def possible_paths(argv: Sequence[str]) -> list[str]:
    """The arguments, without those that are known to be a script, a pattern or a message."""
    row = row_of(argv)
    if not row.text_options or (row is PROGRAMS["git"] and git.subcommand(argv) not in git.WITH_MESSAGE):
        return list(argv[1:])
    wants_script = row.script_options and not any(re.fullmatch(row.script_options, word) for word in argv[1:])
    with_value = f"(?:{row.text_options})[=/]"
    kept, words = [], iter(argv[1:])
    for word in words:
        if re.fullmatch(row.text_options, word):
            next(words, None)
            kept.append(word)
        elif wants_script and word and not word.startswith("-"):
            wants_script = False
        elif not (re.match(with_value, word) or (row is PROGRAMS["awk"] and _AWK_VARIABLE.match(word))):
            kept.append(word)
    return kept


def written_paths(argv: Sequence[str]) -> list[str]:
    writes = row_of(argv).writes
    if not writes or (writes == "in-place" and not any(re.match(r"-(?![MI])\w*i|--in-place", word) for word in argv)):
        return []
    paths = [word for word in possible_paths(argv) if word and not word.startswith("-")]
    return paths[-1:] if writes == "last" else paths
