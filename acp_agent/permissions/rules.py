"""The user's allow, ask and deny rules.

An ask or deny rule matches loosely, so that it is hard to get around. An allow rule matches only what it says.
"""

import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from acp_agent.permissions.settings import split_rule
from acp_agent.permissions.wrappers import program_name
from acp_agent.workspace.bash.parser import parse
from acp_agent.workspace.roots import Roots, real_path


class Rule:
    def __init__(self, text: str, roots: Roots, *, allows: bool) -> None:
        self.text = text
        self._tool, self.subject = split_rule(text)
        self._roots = roots
        self._allows = allows

    def is_for(self, *tools: str) -> bool:
        return any(fnmatchcase(tool.lower(), self._tool.lower()) for tool in tools)

    def matches_host(self, host: str) -> bool:
        """`host` carries its port, if that is unusual. A subject without a port matches any."""
        pattern = (self.subject or "*").lower().removeprefix("domain:").split("://")[-1].partition("/")[0]
        names = (host, host.rpartition(":")[0])
        return pattern in names or any(fnmatchcase(name, pattern) for name in names)

    def matches_path(self, path: Path, real: Path) -> bool:
        if self.subject is None:
            return not self._allows or self._roots.contains(real)
        names = [self._normcase(name.parts) for name in ({real} if self._allows else {path, real})]
        if any(_is_below(name, base, glob) for base, glob in self._path_patterns for name in names):
            return True
        # A bare name also matches outside the project, except for the folders that hold the project.
        if self._allows or not self._is_bare_name:
            return False
        bases, glob = [base for base, _ in self._path_patterns], self._path_patterns[0][1]
        return any(_starts_with(name, glob) for name in names if not any(_is_below(name, base, ()) for base in bases))

    def matches_command(self, argv: Sequence[str]) -> bool:
        if self.subject is None:
            return True
        matches = _has_prefix if self._allows else _matches_loosely
        return any(matches(argv, prefix) for prefix in self._prefixes)

    @cached_property
    def _prefixes(self) -> list[tuple[str, ...]]:
        # Other agents mark a prefix with ":*" or " *", and a deny rule copied from one must still work.
        commands = parse((self.subject or "").removesuffix(":*").removesuffix(" *")).commands
        if self._allows and len(commands) > 1:
            return []
        return [tuple(word.text for word in (*command.assignments, *command.words)) for command in commands[-1:]]

    @cached_property
    def _is_bare_name(self) -> bool:
        name = (self.subject or "").rstrip("/")
        return name not in ("", ".", "..", "~") and "/" not in name and os.sep not in name

    @cached_property
    def _path_patterns(self) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
        """Pairs of a literal folder and a glob below it, each as its parts."""
        subject = os.path.expanduser(self.subject or "")
        parts = Path(subject).parts
        real_roots = [real_path(root) for root in self._roots.all]
        if self._is_bare_name:
            return [
                (self._normcase(root.parts), self._normcase(("**", *parts))) for root in {*self._roots.all, *real_roots}
            ]
        literal = tuple(takewhile(lambda part: not set(part) & set("*?["), parts))
        folders = {Path(os.path.normpath(root.joinpath(*literal))) for root in real_roots}
        if not self._allows or Path(subject).is_absolute():  # a link in the project must not widen a rule
            folders |= {real_path(folder) for folder in folders}
        return [(self._normcase(folder.parts), self._normcase(parts[len(literal) :])) for folder in folders]

    def _normcase(self, parts: Iterable[str]) -> tuple[str, ...]:
        return tuple(os.path.normcase(part) if self._allows else part.lower() for part in parts)


def _is_below(parts: tuple[str, ...], base: tuple[str, ...], glob: tuple[str, ...]) -> bool:
    return parts[: len(base)] == base and _starts_with(parts[len(base) :], glob)


def _starts_with(parts: tuple[str, ...], glob: tuple[str, ...]) -> bool:
    """Whether the glob matches the path or a folder above it."""
    if not glob:
        return True
    if glob[0] == "**":
        return any(_starts_with(parts[skipped:], glob[1:]) for skipped in range(len(parts) + 1))
    return bool(parts) and _matches(parts[0], glob[0]) and _starts_with(parts[1:], glob[1:])


def _matches(word: str, pattern: str) -> bool:
    return word == pattern or fnmatchcase(word, pattern)


def _has_prefix(argv: Sequence[str], prefix: Sequence[str]) -> bool:
    return 0 < len(prefix) <= len(argv) and all(map(_matches, argv, prefix))


def _matches_loosely(argv: Sequence[str], prefix: Sequence[str]) -> bool:
    """The same program under any path, with the rule's options anywhere and its other words first."""
    if not (argv and prefix and _matches(program_name(argv[0]), program_name(prefix[0]))):
        return False
    options = [word for word in prefix[1:] if word.startswith("-")]
    operands = [word for word in prefix[1:] if not word.startswith("-")]
    return all(_has_option(argv[1:], option) for option in options) and _leads_with(argv[1:], operands)


def _has_option(arguments: Sequence[str], option: str) -> bool:
    if any(_matches(argument.partition("=")[0], option) or _matches(argument, option) for argument in arguments):
        return True
    letters = "".join(argument for argument in arguments if argument.startswith("-") and argument[1:2] != "-")
    return option[1:].isalpha() and set(option) <= set(letters)


def _leads_with(arguments: Sequence[str], operands: Sequence[str]) -> bool:
    wanted = list(operands)
    may_be_value = False
    for argument in arguments:
        if wanted and _matches(argument, wanted[0]):
            del wanted[0]
        elif not (argument.startswith(("-", "+")) or may_be_value):
            break
        may_be_value = argument.startswith("-") and "=" not in argument
    return not wanted
