"""Reads an ask or deny rule, in our own syntax and in the forms that people bring from other agents.

Such a rule must never fail in silence. So any text is accepted: where its meaning is plain it is used, and where it
is not, it becomes a guess that makes every call it may have meant ask. This file works out which tools a rule is
for, and `rule_subjects` reads what stands in its parentheses.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches

from acp_agent.permissions.rule_subjects import read_subject, unreadable
from acp_agent.permissions.rule_syntax import (
    TOOL_AND_SUBJECT,
    RuleMeaning,
    is_known_tool,
    notebook_rule,
    split_list,
    tool_called,
    unquoted,
)
from acp_agent.spelling import NEAR_MISS
from acp_agent.tool_names import BUILT_IN_TOOLS

_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SPACE_IN_A_LINE = re.compile(r"[^\S\n]")
_BETWEEN_RULES = re.compile(r"(?<=\))[\s,;]+(?=[\w*-]+\()")  # the space in `Bash(rm) Read(docs)`
_END_OF_NAME = re.compile(r"(?![\w-])")
_BARE_COMMAND = re.compile(r"[\w./~-][\w./+*:-]*(?: [^()=]\S*)*")  # a program and its arguments, as in `rm -rf`
_CAMEL_CASE = re.compile(r"(?:[A-Z][a-z]+){2,}")  # as other agents name their tools

_PROGRAMS_TOO = ("sh", "exec", "cat", "ls", "find", "rg", "patch")  # other agents' tools, but far more often commands
# Other agents' tools that have no counterpart here, so that a rule for one has nothing to cover.
_ABSENT_TOOLS = ("WebSearch", "KillShell", "KillBash", "SlashCommand", "ExitPlanMode", "EnterPlanMode", "PowerShell")


def read_restricting_rule(text: str) -> list[RuleMeaning]:
    """The text may hold several rules, and may be an item of a Markdown list."""
    rules = (rule for part in _BETWEEN_RULES.split(_as_it_looks(text)) for rule in split_list(part))
    return list(dict.fromkeys(meaning for rule in rules for meaning in _read(unquoted(rule.removeprefix("- ")))))


def _as_it_looks(text: str) -> str:
    """Text that was pasted from a web page or a terminal may hold no-break spaces and invisible characters."""
    shown = "".join(each for each in _TERMINAL_COLOUR.sub("", text) if each.isprintable() or each.isspace())
    return _SPACE_IN_A_LINE.sub(" ", shown)


def _read(text: str) -> Iterable[RuleMeaning]:
    if not (found := TOOL_AND_SUBJECT.fullmatch(text)):
        return _read_irregular(text)
    name, subject = found.groups()
    if name == "PowerShell" and subject:  # on Windows, `bash` may run PowerShell
        name = "bash"
    if name in _ABSENT_TOOLS:
        return ()
    if name.lower().startswith("mcp"):
        return _read_mcp(name, subject)
    return _read_name_alone(name) if subject is None else _read_with_subject(name, subject)


def _read_name_alone(name: str) -> Iterator[RuleMeaning]:
    """One word: a tool, as in `Glob`, or perhaps a program or a file, as in `rm`."""
    if notebooks := notebook_rule(name):
        yield notebooks
    elif is_known_tool(name) and name not in _PROGRAMS_TOO:
        yield from _under_both_names(name, None, [RuleMeaning(tool_called(name))])
    else:
        yield RuleMeaning(name)
        if not _is_tool_pattern(name):
            yield from (replace(meaning, unless_tool=name) for meaning in _read_without_tool(name))


def _read_with_subject(name: str, subject: str) -> Iterator[RuleMeaning]:
    if is_known_tool(name) or _is_tool_pattern(name):
        tool = tool_called(name)
        # Under another agent's name, such as `Write`, a rule is meant for every change to those paths.
        if tool in ("write", "apply_patch", "Delete") and name not in BUILT_IN_TOOLS:
            tool = "edit"
        yield from _under_both_names(name, unquoted(subject), read_subject(tool, subject))
    else:  # a plugin's tool, a typo as in `bsh(rm)`, or a program as in `git(push)`
        yield RuleMeaning(name, unquoted(subject))
        near = _near_tool(name)
        problem = f"there is no tool `{name}`." + (f" Did you mean `{near}`?" if near else "")
        guesses = [*read_subject(near or "*", subject), RuleMeaning("bash", f"{name} {unquoted(subject)}")]
        yield from (replace(guess, problem=problem, is_guess=True, unless_tool=name) for guess in guesses)


def _under_both_names(name: str, subject: str | None, meanings: Iterable[RuleMeaning]) -> Iterable[RuleMeaning]:
    """Another agent's name for one of our tools, such as `search`, may also be the name of a plugin's tool."""
    if name.lower() in BUILT_IN_TOOLS:
        return meanings
    return [*(replace(meaning, unless_tool=name) for meaning in meanings), RuleMeaning(name, subject)]


def _read_irregular(text: str) -> Iterator[RuleMeaning]:
    """Such as `bash: rm`, `read(docs`, `rm -rf` or `docs/**`."""
    first, rest = _END_OF_NAME.split(text, maxsplit=1)
    if is_known_tool(first) and first not in _PROGRAMS_TOO and not rest.startswith(("/", ".", " -")):
        yield from unreadable(tool_called(first), 'write it as "TOOL(SUBJECT)".')
    elif _BARE_COMMAND.fullmatch(text) or not set(text) & set("()= "):
        yield from _read_without_tool(text)
    else:
        yield from unreadable("*", 'write "TOOL" or "TOOL(SUBJECT)", as in "bash(git push)".')


def _read_without_tool(text: str) -> Iterator[RuleMeaning]:
    """A command, a path or a host that stands alone."""
    if set(text.split()[0]) & set("/.\\"):
        problem = f"it names no tool. Write `read({text})`, `bash({text})` or `web_fetch({text})`."
        guesses = (meaning for tool in ("read", "bash", "web_fetch") for meaning in read_subject(tool, text))
        yield from (replace(guess, problem=problem, is_guess=True) for guess in guesses)
    elif near := _near_tool(text):
        yield RuleMeaning("bash", text)
        yield from unreadable(near, f"there is no tool `{text}`. Did you mean `{near}`?")
    elif _CAMEL_CASE.fullmatch(text):
        yield RuleMeaning(text, problem="there is no such tool here, so it covers nothing.")
    else:
        problem = f"it names no tool, so it is taken as `bash({text})`. Write that, or `read({text})` for a path."
        yield from (replace(meaning, problem=problem) for meaning in read_subject("bash", text))
        if " " not in text:
            yield RuleMeaning("read", text, problem, is_guess=True)


def _read_mcp(name: str, subject: str | None) -> Iterator[RuleMeaning]:
    if subject and name.lower() == "mcp":  # Cursor's `Mcp(server:tool)`
        name, subject = f"mcp__{unquoted(subject).replace(':', '__')}", None
    if not name.lower().startswith(("mcp__", "mcp_*", "mcp*")) and name.lower() != "mcp":
        problem = "an MCP tool is written `mcp__SERVER__TOOL`."
        yield RuleMeaning(name)
        yield RuleMeaning("mcp__*", problem=problem, is_guess=True, unless_tool=name)
        return
    is_guess = subject is not None and subject.strip() != "*"
    problem = "a rule cannot test the arguments of an MCP tool." if is_guess else ""
    yield RuleMeaning(name, problem=problem, is_guess=is_guess)
    if name.count("__") < 2:  # a whole server
        yield RuleMeaning(f"{name}__*", problem=problem, is_guess=is_guess)


def _is_tool_pattern(name: str) -> bool:
    """Such as `jira_*`. With a dot it is more likely a glob for files."""
    return bool(set(name) & set("*?")) and "." not in name


def _near_tool(name: str) -> str | None:
    return next(iter(get_close_matches(name.lower(), BUILT_IN_TOOLS, 1, NEAR_MISS)), None)
