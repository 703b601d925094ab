"""A call as the policy sees it, and whether one of the user's allow, ask and deny rules covers it.

An ask or deny rule matches loosely, so that it is hard to get around. An allow rule matches only what it says.
"""

import json
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property, lru_cache
from itertools import takewhile
from pathlib import Path
from posixpath import normpath
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from acp_agent.commands.words import program_name
from acp_agent.git.repository import project_folders
from acp_agent.loop.proposals import Access, Proposal
from acp_agent.permissions.rule_syntax import RuleMeaning, read_rule
from acp_agent.tool_names import BUILT_IN_TOOLS, normalize
from acp_agent.workspace.roots import WINDOWS, Roots, native_path, real_path

if TYPE_CHECKING:
    from acp_agent.commands.analysis import Analysis
    from acp_agent.commands.parser import SimpleCommand

_PathPattern = tuple[Path, tuple[str, ...]]  # a literal folder, or any if it is empty, and the parts of a glob below it

_COMMON_OPTIONS = {"--force": "-f", "--recursive": "-r"}
_USUAL_PORTS = {"http": 80, "https": 443}


@dataclass(eq=False)
class Rule:
    text: str
    meaning: RuleMeaning
    _roots: Roots
    allows: bool
    is_added_tool: Callable[[str], bool] = lambda _: False  # by a plugin, an MCP server or an embedder
    own_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of MCP tools whose name was adapted

    def __post_init__(self) -> None:
        # `bash(*)` restricts every line, also one in which no program can be found.
        is_any_command = self.meaning.tool == "bash" and not (self.allows or (self.meaning.subject or "").strip("*:"))
        self.subject = None if is_any_command and not self.meaning.argument else self.meaning.subject

    def is_in_use(self) -> bool:
        """False if it can cover nothing in this project."""
        return True

    def text_for(self, path: Path) -> str:
        """What the user wrote to cover this path."""
        return self.text

    def is_for(self, *tools: str) -> bool:
        if (name := self.meaning.unless_tool) and (self.is_added_tool(name) or self.is_added_tool(name.lower())):
            return False
        # Only the first of a tool's own names is exact, and so fit to allow it.
        tools += tuple(name for tool in tools for name in self.own_names.get(tool, ())[: 1 if self.allows else None])
        return any(_names_tool(self.meaning.tool, tool, self.allows) for tool in tools)

    @property
    def hides_files(self) -> bool:
        """For an ask or deny rule: whether searches have to skip the paths that it matches."""
        return bool(self.subject) and self.is_for("read", "grep", "find_files", "list_dir")

    def matches_arguments(self, arguments: Mapping[str, object]) -> bool:
        """For a rule about an argument. A skill or a sub-agent answers to its name with spaces or a slash too."""
        value = arguments.get(self.meaning.argument)
        text = (value if isinstance(value, str) else json.dumps(value)).lower()
        spellings = (text, "-".join(text.split()).removeprefix("/"))
        return value is not None and any(_matches(each, (self.subject or "").lower()) for each in spellings)

    def matches_host(self, host: str) -> bool:
        """`host` carries its port, if that is unusual. A subject without a port matches any."""
        pattern = (self.subject or "*").lower().removeprefix("domain:").split("://")[-1].partition("/")[0]
        if not self.allows:
            pattern = re.sub(r"\.?(:80|:443|:\*)?$", "", re.sub(r"^\.", "*.", pattern), count=1)
        return any(_matches(name, pattern) for name in (host, host.rpartition(":")[0]))

    def matches_path(self, path: Path, real: Path, *, for_command: bool = False) -> bool:
        if self.subject is None:
            return not self.allows or self._roots.contains(real)
        names = {real} if self.allows else {Path(os.path.normpath(path)), real}
        return any(self._matches_name(f"{self._normcase(name.as_posix())}/") for name in names)

    @cached_property
    def path_fragments(self) -> list[str]:
        """Each real path that an ask or deny rule matches holds one, in lower case, NFC and with a final slash."""
        if self.subject is None:
            return [""]
        literals = (re.split(r"\[.*\]|[*?/]", "/".join(below)) for _, below in self._path_patterns)
        longest = zip(self._path_patterns, (max(each, key=len) for each in literals), strict=True)
        return [self._normcase(fragment or f"{folder.name}/") for (folder, _), fragment in longest]

    def suspects(self, folder: Path, names: Collection[str]) -> Iterable[str]:
        """Quickly, the names in a real folder that an ask or deny rule might match."""
        fragments, start = self.path_fragments, f"{folder.as_posix()}/"
        return (name for name in names if any(map(self._normcase(f"{start}{name}/").__contains__, fragments)))

    def allows_command(self, argv: Sequence[str]) -> bool:
        prefix = self._commands[0].all_words if len(self._commands) == 1 else ()
        return self.subject is None or (0 < len(prefix) <= len(argv) and all(map(_matches, argv, prefix)))

    def covers_line(self, line: str, programs: Sequence["SimpleCommand"]) -> bool:
        """For an ask or deny rule with a subject. `programs` holds all that the line may run."""
        subject = (self.subject or "").removesuffix(":*")
        squeezed = "".join(subject.split())
        if set(subject) & set("<>|&;(") and fnmatchcase("".join(line.split()), f"*{squeezed}*"):
            return True
        # Other agents let `*` span words, as in `git * main`, and `deploy:*` is also meant for `deploy:prod`.
        patterns = [subject, f"{subject}[:.0-9]*"] if subject != self.subject else [subject]
        if any(fnmatchcase(" ".join(program.argv), pattern) for program in programs for pattern in patterns):
            return True
        found = (any(_matches_loosely(each.argv, wanted.argv) for each in programs) for wanted in self._required)
        return bool(self._required) and all(found)

    @property
    def coverage(self) -> str:
        """What it covers, in words."""
        tool = self.meaning.tool
        if tool not in BUILT_IN_TOOLS and "*" not in tool and not tool.startswith("mcp__"):
            return f"a plugin's `{tool}`, if there is one"
        if self.subject is None:
            within = " in the project" if self.allows and tool.lower() in ("read", "edit") else ""
            return "every call" if tool == "*" else f"every call of {tool}{within}"
        if self.meaning.argument:
            return f"calls of {tool} whose `{self.meaning.argument}` is `{self.subject}`"
        if tool == "bash" and self.allows:
            return f"commands that start with `{self.subject}`" if len(self._commands) == 1 else "no command"
        if tool == "bash":
            programs = " together with ".join(f"`{' '.join(command.argv)}`" for command in self._required)
            return f"commands like {programs}" if programs else f"command lines that hold `{self.subject}`"
        if tool == "web_fetch":
            return f"fetching from {self.subject.removeprefix('domain:')}"
        verb = {"read": "reading" if self.allows else "reading or editing", "edit": "editing"}.get(tool, f"{tool} on")
        globs = sorted({str(folder.joinpath(*glob)) for folder, glob in self._path_patterns})
        return f"{verb} {' or '.join(globs)}"

    @cached_property
    def _commands(self) -> tuple["SimpleCommand", ...]:
        from acp_agent.commands.parser import parse

        return parse(re.sub(r"[: ]\*+$", "", self.subject or "")).commands  # Claude Code's marks of a prefix

    @cached_property
    def _required(self) -> tuple["SimpleCommand", ...]:
        """The commands that an ask or deny rule looks for. A rule about a redirect or a substitution goes by text."""
        return () if any(each.redirects or each.substituted for each in self._commands) else self._commands

    @cached_property
    def _bases(self) -> list[Path]:
        """Where a relative glob starts. An ask or deny rule may come from a folder above the session's."""
        folders = self._roots.all if self.allows else [*self._roots.all, *project_folders(self._roots.cwd)]
        return list({*folders, *map(real_path, folders)})

    @cached_property
    def _path_patterns(self) -> list[_PathPattern]:
        subject = re.sub("^//", "/", self.subject or "")  # Claude Code's form of an absolute path
        spellings = [subject]
        if not self.allows:
            spellings += [re.sub(r"\*\*(?=[^/*])", "**/*", subject)]  # `**.md` spans folders too
            if re.match(r"[/\\][^/]", self.subject or ""):  # in .gitignore and for Claude Code, the project's top
                spellings += [f".{spelling}" for spelling in spellings]
        return [pair for spelling in dict.fromkeys(spellings) for pair in self._patterns_of(spelling)]

    def _patterns_of(self, spelling: str) -> list[_PathPattern]:
        path = Path(native_path(os.path.expanduser(spelling)))
        if _is_bare_name(spelling):
            return [(base, ("**", *path.parts)) for base in self._bases]
        if WINDOWS and not self.allows and spelling.startswith("/**/"):  # on every drive
            return [(Path(), path.parts[2:])]
        literal = tuple(takewhile(lambda part: not set(part) & set("*?["), path.parts))
        folders = {Path(os.path.normpath(real_path(base).joinpath(*literal))) for base in self._bases}
        if not self.allows or path.is_absolute():  # a link in the project must not widen a rule
            folders |= {real_path(folder) for folder in folders}
        return [(folder, path.parts[len(literal) :]) for folder in folders]

    @cached_property
    def _matches_name(self) -> Callable[[str], bool]:
        matches = self._compile(self._path_patterns)
        name = (self.subject or "").removeprefix("**/")
        if self.allows or not _is_bare_name(name):
            return matches
        # A bare name also matches outside the project, but not in the names of the folders that hold the project.
        anywhere = self._compile([(Path(), (name.rstrip("/"),))])
        is_inside = self._compile([(base, ()) for base in self._bases])
        return lambda path: matches(path) if is_inside(path) else anywhere(path)

    def _compile(self, patterns: Iterable[_PathPattern]) -> Callable[[str], bool]:
        """The result takes a path that ends in a slash, and also accepts all that is below a match."""
        from wcmatch import glob

        def literal(text: str) -> str:
            return glob.escape(self._normcase(text), unix=True)

        def part(text: str) -> str:
            pattern = re.sub(r"[()|\\]", r"\\\g<0>", self._normcase(text))
            # `[id]` may be a folder's real name, as in the routes of web frameworks.
            return f"@({literal(text)}|{pattern})" if "[" in text and "*" not in text else pattern

        starts = ((literal(folder.as_posix()) if folder.is_absolute() else "**", below) for folder, below in patterns)
        globs = ["/".join([start, *map(part, below), "**"]) for start, below in starts]
        return glob.compile(globs, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.EXTGLOB | glob.FORCEUNIX).match

    def _normcase(self, text: str) -> str:
        if self.allows:
            return os.path.normcase(text).replace(os.sep, "/")
        return unicodedata.normalize("NFC", text).lower()


def rules_from(texts: Iterable[str], roots: Roots, *, allows: bool, **tools: Any) -> list[Rule]:
    """`tools` may give `is_added_tool` and `own_names`."""
    return [Rule(text, each, roots, allows, **tools) for text in texts for each in read_rule(text, allows=allows)]


def host_of(url: str) -> str | None:
    """As rules and grants name it: with an unusual port, since that is another service. None unless it is http(s)."""
    try:
        parts = urlsplit(url)
        name, port = (parts.hostname or "").rstrip("."), parts.port
    except ValueError:
        return None
    if not name or parts.scheme not in _USUAL_PORTS:
        return None
    name = f"[{name}]" if ":" in name else name
    return name if port in (None, _USUAL_PORTS[parts.scheme]) else f"{name}:{port}"


@lru_cache(4096)
def _names_tool(pattern: str, tool: str, is_exact: bool) -> bool:
    if is_exact or "*" in pattern:
        return fnmatchcase(tool.lower(), pattern.lower())
    return normalize(pattern) == normalize(tool)


def _is_bare_name(subject: str) -> bool:
    name = subject.rstrip("/")
    return name not in ("", ".", "..", "~") and "/" not in name and os.sep not in name


def _matches(word: str, pattern: str) -> bool:
    return word == pattern or fnmatchcase(word, pattern)


def _matches_loosely(argv: Sequence[str], prefix: Sequence[str]) -> bool:
    """The same program under any path, with the rule's options anywhere and its other words first."""
    if not (argv and prefix and _is_same_program(argv[0], prefix[0])):
        return False
    options = [word for word in prefix[1:] if word.startswith("-")]
    operands = [word for word in prefix[1:] if not word.startswith("-")]
    return all(_has_option(argv[1:], option) for option in options) and _leads_with(argv[1:], operands)


def _is_same_program(program: str, pattern: str) -> bool:
    if program_name(pattern).strip("*"):
        return _matches(program_name(program), program_name(pattern))
    return _matches(normpath(program), f"*{normpath(pattern)}")  # `scripts/*` names a folder, not every program


def _short_form(option: str) -> str:
    """One spelling for the options that people most often want to stop."""
    return _COMMON_OPTIONS.get(option, option) if option.startswith("--") else option.replace("R", "r")


def _has_option(arguments: Sequence[str], option: str) -> bool:
    if any(_matches(argument.partition("=")[0], option) or _matches(argument, option) for argument in arguments):
        return True
    letters = "".join(each for each in map(_short_form, arguments) if each.startswith("-") and each[1:2] != "-")
    return _short_form(option)[1:].isalpha() and set(_short_form(option)) <= set(letters)


def _leads_with(arguments: Sequence[str], operands: Sequence[str]) -> bool:
    wanted = list(operands)
    may_be_value = False
    for argument in arguments:
        if wanted and (_matches(argument, wanted[0]) or normpath(argument) == normpath(wanted[0])):
            del wanted[0]
        elif not (argument.startswith(("-", "+")) or may_be_value):
            break
        may_be_value = argument.startswith("-") and "=" not in argument
    return not wanted


class JudgedCall:
    """What a foreign tool says that it does is not believed, but rules still hold for the paths that it names."""

    def __init__(self, tool: str, proposal: Proposal, cwd: Path, analysis: "Analysis | None", is_foreign: bool) -> None:
        self.tool, self.analysis = tool, analysis
        self.real = cache(real_path)
        self.steps = analysis.steps if analysis else []
        self.git_program: str | None = None  # the setting by which an untrusted project would make git run a program
        self.unchecked: list[str] = []  # why it may print files that are not in `reads`
        self.trusted = False  # a program in the project may go by its bare name
        self.arguments: Mapping[str, object] = {}

        access = proposal.access or Access()
        host = host_of(proposal.url) if proposal.url else None
        paths = {cwd / each.path for each in proposal.locations} | {cwd / each.path for each in proposal.changes}
        edits = bool(proposal.changes) or proposal.kind in ("edit", "delete", "move")
        self.category: Literal["think", "read", "edit", "command", "fetch", "network", "foreign"]
        if is_foreign:
            self.category = "foreign"
        elif analysis or access.hosts:
            self.category = "command" if analysis else "network"
        elif edits:
            self.category = "edit" if paths else "foreign"
        elif proposal.kind in ("read", "search"):
            self.category = "read"
        elif proposal.kind == "think":
            self.category, paths = "think", set()
        else:
            self.category = "fetch" if proposal.kind == "fetch" and host else "foreign"

        self.hosts = access.hosts if self.category in ("command", "network") else [host] if host else []
        self.access = access if self.category == "command" and replace(access, reason="") != Access() else None
        self.reads, self.writes = (set(), paths) if edits else (paths, set())
        self.lists, self.mentions = (analysis.lists, analysis.mentions) if analysis else (set(), set())
        if analysis:
            self.reads, self.writes = set(analysis.reads), set(analysis.writes)  # the policy adds to these

    @property
    def is_read_only(self) -> bool:
        if self.category == "command" and self.analysis:
            return self.analysis.is_read_only and not self.git_program
        return self.category in ("think", "read", "fetch")

    def first_covering(self, rules: Iterable[Rule]) -> Rule | None:
        """Of these ask or deny rules."""
        return next((rule for rule in rules if self._is_named_by(rule) or self.path_covered_by(rule)), None)

    def path_covered_by(self, rule: Rule) -> Path | None:
        if rule.meaning.argument:
            return None
        access, is_command = self.access or Access(), self.category == "command"
        reads, writes = self.reads.union(map(Path, access.read)), self.writes.union(map(Path, access.write))
        paths = reads | writes if rule.is_for(self.tool) and not is_command else set()
        if rule.is_for("read"):
            paths |= reads | self.lists | set(filter(os.path.lexists, self.mentions))
        # An edit shows the file's text, so what may not be read may not be edited either.
        if rule.is_for("edit") or (rule.is_for("read") and rule.subject):
            paths |= writes
        return next((it for it in sorted(paths) if rule.matches_path(it, self.real(it), for_command=is_command)), None)

    def _is_named_by(self, rule: Rule) -> bool:
        """Whether the rule names the tool, an argument, a program or a host."""
        is_own = self.category != "network" and rule.is_for(self.tool)
        if rule.meaning.argument:
            return is_own and rule.matches_arguments(self.arguments)
        if not is_own:
            connects = self.category in ("command", "network") and rule.subject and rule.is_for("web_fetch")
            return bool(connects) and any(map(rule.matches_host, self.hosts))
        if rule.subject is None or (self.category != "command" and any(map(rule.matches_host, self.hosts))):
            return True
        return self.analysis is not None and rule.covers_line(self.analysis.line, self.analysis.programs)
