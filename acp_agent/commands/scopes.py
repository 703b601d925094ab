"""What "always allow" covers for a command. A grant covers a later command only if that has the same scope."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Literal, TypeAlias

from acp_agent.commands import git
from acp_agent.commands.parser import SimpleCommand
from acp_agent.commands.programs import PROGRAMS, UNKNOWN, Program, row_of
from acp_agent.commands.read_only import JQ_READS_MORE, Syntax
from acp_agent.commands.words import Word, Words, program_name
from acp_agent.commands.wrappers import unwrap
from acp_agent.workspace.roots import Roots

GrantScope: TypeAlias = tuple[Literal["command", "prefix", "group"], str]

_MAX_RUNNERS = 2  # as in `uv run python -m pytest`
_BEFORE_A_SCRIPT = frozenset({"run", "run-script", "task"})
# What follows one of these is an operand. After any other word it may be a nested subcommand.
_LAST_SUBCOMMANDS = frozenset({
    "add", "analyze", "bench", "build", "check", "checks", "ci", "clippy", "create", "diff", "doc", "down", "fmt",
    "format", "generate", "get", "images", "info", "inspect", "install", "lint", "list", "lock", "logs", "ls",
    "outdated", "ps", "pull", "query", "restore", "show", "status", "sync", "test", "tidy", "tree", "up", "vet",
    "view", "why", "checkout", "clean", "comment", "edit", "i", "remove", "restart", "rm", "start", "stop", "t",
    "uninstall", "update", "upgrade", *(name for name, row in PROGRAMS.items() if row.always == "program"),
})  # fmt: skip
_ENDS_SUBCOMMAND = _LAST_SUBCOMMANDS | _BEFORE_A_SCRIPT
_RUNS_ANYTHING = frozenset({"exec", "x", "dlx", "eval", "repl", "node", "shell", "env", "config", "api", "alias"})
_RISKY_OPTION = re.compile(
    r"--?(?:force|hard|delete|mirror|discard|exec|toolexec|vettool|eval|config|upload-|receive-|script-shell).*|:::"
)
_NAME = re.compile(r"\w[\w:./@-]*")

_GH_READING = "read-only gh"
_GH_READS = re.compile(
    r"(pr|issue|run|workflow|release|repo|label) (view|list|status|diff|checks|watch)"
    r"|search (code|commits|issues|prs|repos)"
)
_GH_SUBCOMMAND = Syntax(
    "cv", "ABHLRSabejlqstu",
    "comments log log-failed name-only patch required watch exit-status verbose draft all color= json= jq= template= "
    "repo= limit= state= author= assignee= label= search= base= head= branch= workflow= status= job= commit= event= "
    "owner= sort= order= interval=",
)  # fmt: skip
_GH_API = Syntax("i", "FHXfqt", "paginate slurp include silent field= raw-field= header= method= jq= template= cache=")
_ENDPOINT = re.compile(r"/?[\w{][\w{}/.%@+-]*(\?\S*)?")  # not a URL, which could name another host
_COMMENTS = re.compile(r"/?repos/([\w{}.-]+/[\w{}.-]+)/(pulls|issues)/\d+/comments(/\d+/replies)?")
_OTHER_HOST = re.compile(r"(?!https://github\.com/)(.*://|.*@.*:|[^/]*\.[^/]*/.*/).*", re.DOTALL)


def scopes_of(command: SimpleCommand, folders: frozenset[Path], roots: Roots) -> Iterator[GrantScope]:
    """The scopes that cover the command in these folders, the widest last."""
    if not (command.words and all(_may_be_granted(inner.argv) for inner in unwrap([command]))):
        return
    names = sorted(shlex.quote(roots.display(folder)) for folder in folders)
    place = "" if folders == {roots.cwd} else f"cd {' or '.join(names)} && "
    yield "command", place + _quoted((*command.assignments, *command.words))
    if command.assignments:
        return
    words, argv = command.words, command.argv
    if argv[:2] == ("git", "-C") and {folder / "".join(argv[2:3]) for folder in folders} == folders:
        words, argv = (words[0], *words[3:]), (argv[0], *argv[3:])
    length = None if _is_risky(argv) else _prefix_length(argv)
    if length and all(word.is_literal for word in words[:length]):
        names_a_file = any("/" in word or "." in word for word in argv[:length])
        yield "prefix", (place if names_a_file else "") + _quoted(words[:length])
    if argv[0] == "gh" and all(word.is_literal for word in words) and (group := _gh_group(argv)):
        yield "group", group


def _quoted(words: Sequence[Word]) -> str:
    special = re.compile(r"[^\w*?/.,:=@%+-]")
    return " ".join(special.sub(r"\\\g<0>", word.pattern) if word.pattern else shlex.quote(word.text) for word in words)


def _may_be_granted(argv: Words) -> bool:
    """Not a shell or an interpreter that is given its code inline or on its input, and nothing that runs as root."""
    if row_of(argv).language:
        return _prefix_length(argv) is not None or argv[1:] in (("--version",), ("-V",))
    return row_of(argv).always != "never"


def _is_risky(argv: Sequence[str]) -> bool:
    name = program_name(argv[0])
    forces = name == "git" and any(re.fullmatch(r"-[a-z]*[fd][a-z]*|[+:]\S+", word) for word in argv)
    overrides_variable = name in ("make", "just") and any("=" in word for word in argv)
    return forces or overrides_variable or any(_RISKY_OPTION.fullmatch(word) for word in argv)


def _prefix_length(argv: Words, runners: int = 0) -> int | None:
    """How many words say what kind of thing the command does. None where only the whole command does."""
    row, second = row_of(argv), argv[1] if len(argv) > 1 else ""
    is_runner = row is not UNKNOWN and (second.isalpha() or second == "-m") and second in row.wraps.split(", ")
    if start := 2 if is_runner else 1 if row.always == "wrapped" else 0:
        length = _prefix_length(argv[start:], runners + 1) if runners < _MAX_RUNNERS else None
        return length and start + length
    if row.always in ("subcommand", "tasks"):
        return _subcommand_length(row, argv[1:])
    if row.always == "check":
        return 2 if second in f"{row.suite}, {row.fast}".split(", ") and second else None
    if row.always == "script":
        return 2 if re.fullmatch(r"[\w./][\w./-]*\.\w+", second) else None
    return 1 if row.always == "program" else None


def _subcommand_length(row: Program, arguments: Words) -> int | None:
    """Covers the whole subcommand, however deeply it is nested: `docker volume ls` is not `docker volume prune`."""
    words = list(takewhile(_NAME.fullmatch, arguments))
    if row is PROGRAMS["git"]:
        if arguments[:2] == ("checkout", "-b"):
            return 3
        return 2 if words and words[0] in git.GRANTABLE else None
    names = [] if row.always == "tasks" else words
    ends = [index + 1 + (word in _BEFORE_A_SCRIPT) for index, word in enumerate(names) if word in _ENDS_SUBCOMMAND]
    if not ends and any(word[:1].isalpha() for word in arguments[len(words) :]):
        return None  # more of the subcommand may follow an option
    length = ends[0] if ends else len(words)
    if not 0 < length <= len(words) or _RUNS_ANYTHING.intersection(words[:length]):
        return None
    return None if row is PROGRAMS["docker"] and "run" in words[:length] else 1 + length


def _gh_group(argv: Words) -> str | None:
    """One grant covers reading from GitHub, and one commenting in a repository. None for an unknown option."""
    is_api = argv[1:2] == ("api",)
    if not (is_api or _GH_READS.fullmatch(" ".join(argv[1:3]))):
        return None
    arguments = _GH_API.parse(argv[2:]) if is_api else _GH_SUBCOMMAND.parse(argv[3:])
    if arguments is None or any(map(JQ_READS_MORE.search, arguments.values("q", "jq"))):
        return None
    if not is_api:
        places = (*arguments.operands, *arguments.values("R", "repo"))
        return None if any(re.fullmatch(_OTHER_HOST, place.lstrip("=")) for place in places) else _GH_READING
    endpoint, typed = " ".join(arguments.operands), arguments.values("F", "field")
    fields = (*typed, *arguments.values("f", "raw-field"))
    is_plain = all(header.lower().startswith("accept:") for header in arguments.values("H", "header"))
    if not (is_plain and _ENDPOINT.fullmatch(endpoint)) or any("=@" in field for field in typed):  # `=@` sends a file
        return None
    methods = set(arguments.values("X", "method")) or {"POST" if fields else "GET"}
    if "graphql" in endpoint.lower():
        return _GH_READING if endpoint == "graphql" and "mutation" not in " ".join(fields) else None
    if methods == {"POST"} and (found := _COMMENTS.fullmatch(endpoint)):
        return f"gh comments in {found[1]}"
    return _GH_READING if methods == {"GET"} else None
