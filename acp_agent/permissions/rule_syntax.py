"""Reads the text of a rule, in our own syntax and in the forms that people bring from other agents.

An ask or deny rule must never fail in silence. So any text is accepted there: where its meaning is plain it is used,
and where it is not, it becomes a guess that makes every call it may have meant ask.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from acp_agent.tool_names import BUILT_IN_TOOLS, built_in_name, normalize
from acp_agent.workspace.search.globs import expand_braces

_TOOL_AND_SUBJECT = re.compile(r"([\w.*?-]+)\s*(?:\((.*\S.*)\))?", re.DOTALL)
_BETWEEN_RULES = re.compile(r"(?<=\))[\s,;]+(?=[\w*-]+\()")
_LIST_ITEM = re.compile(r"""(?:\{[^{}]*\}|\([^()]*\)|"[^"]*"|'[^']*'|[^,\n])+""")
_QUOTED = re.compile(r"""(["'`])((?:(?!\1).)+)\1|[“‘](.+)[”’]""")
_ARGUMENT_NAME = re.compile(r"^(?:command|cmd|path|file_path|file|glob|pattern|url|domain|host)\s*[:=]\s*(?=[^*\s])")
_HOME_VARIABLE = re.compile(r"^(?:\$HOME|\$\{HOME\}|%USERPROFILE%)(?=[/\\]|$)")
_PROJECT_VARIABLE = re.compile(r"^(?:\$\{?(?:PWD|CLAUDE_PROJECT_DIR|workspaceFolder)\}?|<[\w -]+>)(?=/)")
_ANY_ARGUMENTS = re.compile(r"(?: (?:\.\.\.|…|\*\*+|\$[*@]|(?:<[\w -]+>|\[[a-z]{3,}\]|\{\w+\})(?:\.\.\.)?))+$")
_REGULAR_EXPRESSION = re.compile(
    r"^\^|\$$|\\\.\w+$|\\[bsw][+*]?(?!\w)|\(\?|\.[*+]\S*\\|^[^*]*\w(?:\.[*+]\w[^*]*?)+$|\(\w+\|"
    r"|\.\+$|^/\^"
)
_NOT_A_GLOB = re.compile(r"^!|^\$\{?[A-Z]|^%\w+%|\||^\.\*[./]\w|\{[^}]*$|^[\"']|[\"']$")
_BARE_COMMAND = re.compile(r"[\w./~-][\w./+*:-]*(?: [^()=]\S*)*")

_DOWNLOAD_INTO_SHELL = re.compile(
    r"(?:\*|\*?(?:curl|wget|echo|cat|base64)\b)[^|]*\|[ *]*(?:sudo )?(?:\w*sh|python)[^|]*"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")

_NOTEBOOK_TOOLS = {"notebookedit": "edit", "notebookread": "read"}
_PROGRAMS_TOO = ("sh", "exec", "cat", "ls", "find", "rg", "patch")  # other agents' tools, but far more often commands
_WITHOUT_SUBJECT = ("job", "todo_write", "session_search", "task", "ask_user", "skill")
# Other agents' tools that have no counterpart here, so that a rule for one has nothing to cover.
_ABSENT_TOOLS = ("WebSearch", "KillShell", "KillBash", "SlashCommand", "ExitPlanMode", "EnterPlanMode", "PowerShell")
# Any other name, such as `run_command`, may be a plugin's tool, whose rule must not come to allow every command.
_NAMES_IN_ALLOW_RULES = ("Shell", "Glob", "LS", "MultiEdit", "WebFetch", "TodoWrite", "BashOutput", "AskUserQuestion")
NEAR_MISS = 0.75  # the likeness of two names of four letters with two of them swapped


@dataclass(frozen=True, slots=True)
class RuleMeaning:
    """One thing that a rule's text covers."""

    tool: str  # may hold wildcards
    subject: str | None = None  # None covers every call
    problem: str = ""  # what the user is told, if the text needs fixing
    is_guess: bool = False  # a call that it covers asks, also where the rule would deny
    unless_tool: str = ""  # it does not apply where a plugin or an embedder has added a tool of this name


def read_allow_rule(text: str) -> list[RuleMeaning]:
    """Raises ValueError. An allow rule that is misread would allow too much, so only the regular form is accepted."""
    if not (found := _TOOL_AND_SUBJECT.fullmatch(text.strip())) or "\0" in text:
        raise ValueError(f'{text!r} is not a rule; write "TOOL" or "TOOL(SUBJECT)", as in "bash(git push)"')
    name, subject = found.groups()
    if subject is None and normalize(name) in _NOTEBOOK_TOOLS:
        return [RuleMeaning(_NOTEBOOK_TOOLS[normalize(name)], "*.ipynb")]
    subjects = [*_without_braces(_unquoted(subject))] if subject else [None]
    meanings = [RuleMeaning(name.lower() if name.lower() in BUILT_IN_TOOLS else name, each) for each in subjects]
    if name in _NAMES_IN_ALLOW_RULES:
        return [replace(each, tool=_tool_called(name), unless_tool=name.lower()) for each in meanings] + meanings
    return meanings


def read_restricting_rule(text: str) -> list[RuleMeaning]:
    rules = (rule for part in _BETWEEN_RULES.split(_as_it_looks(text)) for rule in split_list(part))
    return list(dict.fromkeys(meaning for rule in rules for meaning in _read(_unquoted(rule.removeprefix("- ")))))


def split_list(text: str) -> list[str]:
    """Splits at the commas and line breaks that are outside brackets and quotes."""
    return [item.strip() for item in _LIST_ITEM.findall(text) if item.strip()]


def is_pipe_into_shell(subject: str) -> bool:
    """Such as `curl * | sh`, which means those commands together, and neither of them alone."""
    return _DOWNLOAD_INTO_SHELL.fullmatch(subject) is not None


def _as_it_looks(text: str) -> str:
    """Text that was pasted from a web page or a terminal may hold no-break spaces and invisible characters."""
    shown = "".join(each for each in _COLOUR.sub("", text) if each.isprintable() or each.isspace())
    return re.sub(r"[^\S\n]", " ", shown)


def _read(text: str) -> Iterator[RuleMeaning]:
    if not (found := _TOOL_AND_SUBJECT.fullmatch(text)):
        yield from _read_irregular(text)
        return
    name, subject = found.groups()
    if name == "PowerShell" and subject:  # on Windows, `bash` may run PowerShell
        name = "bash"
    if name in _ABSENT_TOOLS:
        return
    if name.lower().startswith("mcp"):
        yield from _read_mcp(name, subject)
    elif subject is None and normalize(name) in _NOTEBOOK_TOOLS:
        yield RuleMeaning(_NOTEBOOK_TOOLS[normalize(name)], "*.ipynb")
    elif subject is None and (name in _PROGRAMS_TOO or not _is_known(name)):
        yield RuleMeaning(name)
        if not _is_tool_pattern(name):
            yield from (replace(meaning, unless_tool=name) for meaning in _read_bare(name))
    elif subject is None:
        yield from _under_both_names(name, None, [RuleMeaning(_tool_called(name))])
    elif _is_known(name) or _is_tool_pattern(name):
        # Under another agent's name, such as `Write`, a rule is meant for every change to those paths.
        tool = _tool_called(name)
        tool = "edit" if tool in ("write", "apply_patch", "Delete") and name not in BUILT_IN_TOOLS else tool
        yield from _under_both_names(name, _unquoted(subject), _read_subject(tool, subject))
    else:
        yield RuleMeaning(name, _unquoted(subject))
        near = _near_tool(name)
        problem = f"there is no tool `{name}`." + (f" Did you mean `{near}`?" if near else "")
        guesses = [*_read_subject(near or "*", subject), RuleMeaning("bash", f"{name} {_unquoted(subject)}")]
        yield from (replace(guess, problem=problem, is_guess=True, unless_tool=name) for guess in guesses)


def _under_both_names(name: str, subject: str | None, meanings: Iterable[RuleMeaning]) -> Iterable[RuleMeaning]:
    """Another agent's name for one of our tools, such as `search`, may also be the name of a plugin's tool."""
    if name.lower() in BUILT_IN_TOOLS:
        return meanings
    return [*(replace(meaning, unless_tool=name) for meaning in meanings), RuleMeaning(name, subject)]


def _read_irregular(text: str) -> Iterator[RuleMeaning]:
    first, rest = re.split(r"(?![\w-])", text, maxsplit=1)
    if _is_known(first) and first not in _PROGRAMS_TOO and not rest.startswith(("/", ".", " -")):
        yield from _unreadable(_tool_called(first), 'write it as "TOOL(SUBJECT)".')
    elif _BARE_COMMAND.fullmatch(text) or not set(text) & set("()= "):
        yield from _read_bare(text)
    else:
        yield from _unreadable("*", 'write "TOOL" or "TOOL(SUBJECT)", as in "bash(git push)".')


def _read_bare(text: str) -> Iterator[RuleMeaning]:
    """A command, a path or a host without its tool."""
    if re.search(r"[/.\\]", text.split()[0]):
        problem = f"it names no tool. Write `read({text})`, `bash({text})` or `web_fetch({text})`."
        guesses = (meaning for tool in ("read", "bash", "web_fetch") for meaning in _read_subject(tool, text))
        yield from (replace(guess, problem=problem, is_guess=True) for guess in guesses)
    elif near := _near_tool(text):
        yield RuleMeaning("bash", text)
        yield from _unreadable(near, f"there is no tool `{text}`. Did you mean `{near}`?")
    elif re.fullmatch(r"(?:[A-Z][a-z]+){2,}", text):
        yield RuleMeaning(text, None, "there is no such tool here, so it covers nothing.")
    else:
        problem = f"it names no tool, so it is taken as `bash({text})`. Write that, or `read({text})` for a path."
        yield from (replace(meaning, problem=problem) for meaning in _read_subject("bash", text))
        if " " not in text:
            yield RuleMeaning("read", text, problem, is_guess=True)


def _read_mcp(name: str, subject: str | None) -> Iterator[RuleMeaning]:
    if subject and name.lower() == "mcp":  # Cursor's `Mcp(server:tool)`
        name, subject = f"mcp__{_unquoted(subject).replace(':', '__')}", None
    if not name.lower().startswith(("mcp__", "mcp_*", "mcp*")) and name.lower() != "mcp":
        yield RuleMeaning(name)
        yield RuleMeaning("mcp__*", None, "an MCP tool is written `mcp__SERVER__TOOL`.", True, name)
        return
    is_guess = subject is not None and subject.strip() != "*"
    problem = "a rule cannot test the arguments of an MCP tool." if is_guess else ""
    yield RuleMeaning(name, None, problem, is_guess)
    if name.count("__") < 2:  # a whole server
        yield RuleMeaning(f"{name}__*", None, problem, is_guess)


def _read_subject(tool: str, subject: str) -> Iterator[RuleMeaning]:
    subject = _unquoted(_ARGUMENT_NAME.sub("", _unquoted(subject)))
    if subject.strip("*:") == "" and tool in ("bash", *_WITHOUT_SUBJECT):
        yield RuleMeaning(tool)
    elif tool in _WITHOUT_SUBJECT:
        yield from _unreadable(tool, f"a rule for `{tool}` takes no subject.")
    elif tool == "bash":
        yield from _read_commands(subject)
    else:
        yield from _read_paths(tool, subject)


def _read_paths(tool: str, subject: str) -> Iterator[RuleMeaning]:
    items = _items(subject)
    if len(words := subject.split()) > 1 and all(set(word) & set("*/.") for word in words):
        items += [word.rstrip(",;") for word in words]
    elif ";" in subject:
        items += _items(subject.replace(";", ","))
    for written in items:
        item = _PROJECT_VARIABLE.sub(".", _HOME_VARIABLE.sub("~", written))
        # `@` marks a file in a prompt, and `:*` and `/...` mean "and all that follows" elsewhere.
        for glob in (item, re.sub(r"^@(?=.)|(?<=.)(?::\*|/\.\.\.)$", "", item)):
            yield RuleMeaning(tool, glob)
        if _REGULAR_EXPRESSION.search(item) or _NOT_A_GLOB.search(item):
            yield from _unreadable(tool, "its subject is not a glob such as `private/**` or `*.sql`.")


def _read_commands(subject: str) -> Iterator[RuleMeaning]:
    items = _items(subject.removeprefix("$ "))
    # `git push, commit` may mean `git commit`.
    if found := re.fullmatch(r"(\w[\w ]* )[\w-]+((?: ?[,|] ?[\w-]+)+)", subject):
        yield from (RuleMeaning("bash", found[1] + word, is_guess=True) for word in re.findall(r"[\w-]+", found[2]))
    for written in items:
        item = _ANY_ARGUMENTS.sub("", written)
        item = re.sub(r"^(\w+):(?=\w)", r"\1 ", item)  # Cursor's `Shell(git:push)`
        item = f"* {item}" if item.startswith("-") else item
        yield RuleMeaning("bash", item)
        if _REGULAR_EXPRESSION.search(item) or re.fullmatch("/[^/]+/", item):
            yield from _unreadable("bash", "its subject is not the start of a command, such as `git push`.")
        elif item.endswith(" .*"):
            yield RuleMeaning("bash", item[:-3], "write `*` for any arguments, or `.?*` for hidden files.", True)
        elif re.search(r"\w\.\*$", item):  # a glob in `mkfs.*`, and a regular expression in `rm.*`
            yield RuleMeaning("bash", item[:-2])
        # The last command of a list or a pipe is covered. The others may be meant as alternatives to it.
        unquoted = re.sub(r""""[^"]*"|'[^']*'|\\.""", "*", item)
        for other in () if is_pipe_into_shell(item) else re.split(r"\|\|?|;|&&", unquoted)[:-1]:
            if re.match(r"\s*(?!cd\b)\w", other):
                yield RuleMeaning("bash", other.strip(), "it holds several commands. Write a rule for each.", True)


def _items(subject: str) -> list[str]:
    """The items of a list, with braces expanded. A comma may also be part of a name, so the whole counts too."""
    is_in_brackets = re.fullmatch(r"""\[(["'].*|.*[,*/].*)\]|\([^()|]*\)""", subject, re.DOTALL)
    items = split_list(subject[1:-1] if is_in_brackets else subject)
    whole = [subject] if len(items) < 2 or not re.search(r""",\s|["'\n]""", subject) else []
    # A single choice in braces, and choices in square brackets, as in `*.{sql}` and `*.[sql,csv]`.
    slips = [re.sub(r"(?<!\$)\{([\w*./-]+)\}|(?<=\.)\[(\w+,[\w,]+)\]", _as_choices, item) for item in whole]
    texts = (*map(_unquoted, items), *whole, *slips)
    return list(dict.fromkeys(each.strip() for item in texts for each in _without_braces(item) if each.strip()))


def _as_choices(found: re.Match[str]) -> str:
    return found[1] or f"{{{found[2]}}}"


def _unreadable(tool: str, problem: str) -> Iterator[RuleMeaning]:
    yield RuleMeaning(tool, None, problem, is_guess=True)
    if tool in ("read", "edit"):  # a command or an edit can touch the same paths
        yield from (RuleMeaning(other, None, problem, is_guess=True) for other in ("edit", "bash"))


def _without_braces(text: str) -> list[str]:
    try:
        return expand_braces(text)
    except ValueError:  # too many alternatives; an unclosed brace makes the rule count as unreadable
        return [text.partition("{")[0] + "{"]


def _unquoted(text: str) -> str:
    found = _QUOTED.fullmatch(text.strip())
    return (found[2] or found[3] if found else text).strip()


def _is_known(name: str) -> bool:
    return name == "Delete" or (name.replace("_", "").replace("-", "").isalnum() and built_in_name(name) is not None)


def _is_tool_pattern(name: str) -> bool:
    return bool(set(name) & set("*?")) and "." not in name


def _tool_called(name: str) -> str:
    return (_is_known(name) and built_in_name(name)) or name


def _near_tool(name: str) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(name.lower(), BUILT_IN_TOOLS, 1, NEAR_MISS)), None)
