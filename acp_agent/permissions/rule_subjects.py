"""Reads the subject of an ask or deny rule, which is what stands in its parentheses, as people type it.

A subject should be one glob or the start of one command. It may also be a list, use another agent's notation, or be
a regular expression, which cannot be used and so makes every call of the tool ask.
"""

import re
from collections.abc import Iterator

from acp_agent.permissions.rule_syntax import RuleMeaning, split_list, unquoted, without_braces

_WITHOUT_SUBJECT = ("job", "todo_write", "session_search", "task", "ask_user", "skill")

# Any subject.
_ARGUMENT_NAME = re.compile(  # the `path:` in `read(path:docs)`
    r"^(?:command|cmd|path|file_path|file|glob|pattern|url|domain|host)\s*[:=]\s*(?=[^*\s])"
)
_IN_BRACKETS = re.compile(
    r"""  \[ ["'].* \]        # ["a", "b"]
        | \[ .*[,*/].* \]     # [docs/**], but not the glob [abc]
        | \( [^()|]* \)       # (a, b), but not the regular expression (a|b)
    """,
    re.VERBOSE | re.DOTALL,
)
_CLEARLY_A_LIST = re.compile(r""",\s|["'\n]""")
_MISTYPED_CHOICES = re.compile(
    r"""  (?<!\$) \{ (?P<single> [\w*./-]+ ) \}      # *.{sql}, but not ${HOME}
        | (?<=\.) \[ (?P<several> \w+,[\w,]+ ) \]    # *.[sql,csv]
    """,
    re.VERBOSE,
)
_REGULAR_EXPRESSION = re.compile(
    r"""  ^\^ | ^/\^ | \$$                   # an anchor, as in ^rm
        | \\\.\w+$                           # an escaped dot, as in \.md
        | \\[bsw][+*]?(?!\w)                 # \b, \s or \w, but not the Windows path a\src
        | \(\? | \(\w+\|                     # a group, as in (?:a) or (a|b)
        | \.[*+]\S*\\                        # .* with an escape after it
        | ^[^*]*\w (?:\.[*+]\w[^*]*?)+ $     # .* within a word, as in r.*m, and no other star
        | \.\+$                              # docs/.+
    """,
    re.VERBOSE,
)

# Paths.
_HOME_VARIABLE = re.compile(r"^(?:\$HOME|\$\{HOME\}|%USERPROFILE%)(?=[/\\]|$)")
_PROJECT_VARIABLE = re.compile(r"^(?:\$\{?(?:PWD|CLAUDE_PROJECT_DIR|workspaceFolder)\}?|<[\w -]+>)(?=/)")
_PATH_DECORATION = re.compile(
    r"""  ^@(?=.)                         # @docs, as a file is mentioned in a prompt
        | (?<=.) (?: :\* | /\.\.\. ) $    # docs:* and docs/..., which mean "and all below it" elsewhere
    """,
    re.VERBOSE,
)
_NOT_A_GLOB = re.compile(
    r"""  ^!                     # a negation
        | ^\$\{?[A-Z] | ^%\w+%   # an unknown variable
        | \|                     # alternatives
        | ^\.\*[./]\w            # .*/docs
        | \{[^}]*$               # an unclosed brace
        | ^["'] | ["']$          # an unpaired quote
    """,
    re.VERBOSE,
)

# Commands.
_SUBCOMMAND_LIST = re.compile(r"(?P<start>\w[\w ]* )[\w-]+(?P<others>(?: ?[,|] ?[\w-]+)+)")  # git push, commit
_ANY_ARGUMENTS = re.compile(
    r"""(?: [ ] (?:
          \.\.\. | … | \*\*+ | \$[*@]                                # git push ...
        | (?: <[\w -]+> | \[[a-z]{3,}\] | \{\w+\} ) (?:\.\.\.)?      # git push <remote> [branch] {ref}
    ))+ $""",
    re.VERBOSE,
)
_COLON_AFTER_PROGRAM = re.compile(r"^(\w+):(?=\w)")  # Cursor's `Shell(git:push)`
_BETWEEN_SLASHES = re.compile(r"/[^/]+/")  # a regular expression, as in JavaScript
_ENDS_IN_DOT_STAR = re.compile(r"\w\.\*$")  # a glob in `mkfs.*`, and a regular expression in `rm.*`
_QUOTED_OR_ESCAPED = re.compile(r""" "[^"]*" | '[^']*' | \\. """, re.VERBOSE)
_BETWEEN_COMMANDS = re.compile(r"\|\|?|;|&&")
_COMMAND_OTHER_THAN_CD = re.compile(r"\s*(?!cd\b)\w")
_PIPE_INTO_SHELL = re.compile(
    r"""(?: \* | \*?(?:curl|wget|echo|cat|base64)\b ) [^|]*    # what prints a script
        \| [ *]* (?:sudo[ ])? (?:\w*sh|python) [^|]*           # and what runs it
    """,
    re.VERBOSE,
)


def read_subject(tool: str, subject: str) -> Iterator[RuleMeaning]:
    subject = unquoted(_ARGUMENT_NAME.sub("", unquoted(subject)))
    if subject.strip("*:") == "" and tool in ("bash", *_WITHOUT_SUBJECT):
        yield RuleMeaning(tool)
    elif tool in _WITHOUT_SUBJECT:
        yield from unreadable(tool, f"a rule for `{tool}` takes no subject.")
    elif tool == "bash":
        yield from _read_commands(subject)
    else:
        yield from _read_paths(tool, subject)


def unreadable(tool: str, problem: str) -> Iterator[RuleMeaning]:
    """For a rule that cannot be understood: every call that it may have meant asks."""
    yield RuleMeaning(tool, problem=problem, is_guess=True)
    if tool in ("read", "edit"):  # a command or an edit can touch the same paths
        yield from (RuleMeaning(other, problem=problem, is_guess=True) for other in ("edit", "bash"))


def is_pipe_into_shell(subject: str) -> bool:
    """Such as `curl * | sh`, which means those commands together, and neither of them alone."""
    return _PIPE_INTO_SHELL.fullmatch(subject) is not None


def _read_paths(tool: str, subject: str) -> Iterator[RuleMeaning]:
    items, words = _items(subject), subject.split()
    if len(words) > 1 and all(set(word) & set("*/.") for word in words):  # globs with spaces between them
        items += [word.rstrip(",;") for word in words]
    elif ";" in subject:
        items += _items(subject.replace(";", ","))
    for written in items:
        item = _PROJECT_VARIABLE.sub(".", _HOME_VARIABLE.sub("~", written))
        yield RuleMeaning(tool, item)
        yield RuleMeaning(tool, _PATH_DECORATION.sub("", item))
        if _REGULAR_EXPRESSION.search(item) or _NOT_A_GLOB.search(item):
            yield from unreadable(tool, "its subject is not a glob such as `private/**` or `*.sql`.")


def _read_commands(subject: str) -> Iterator[RuleMeaning]:
    if listed := _SUBCOMMAND_LIST.fullmatch(subject):  # `git push, commit` may mean `git commit`
        for word in re.findall(r"[\w-]+", listed["others"]):
            yield RuleMeaning("bash", listed["start"] + word, is_guess=True)
    for written in _items(subject.removeprefix("$ ")):
        command = _COLON_AFTER_PROGRAM.sub(r"\1 ", _ANY_ARGUMENTS.sub("", written))
        # An option alone is meant for any program.
        yield from _read_command(f"* {command}" if command.startswith("-") else command)


def _read_command(command: str) -> Iterator[RuleMeaning]:
    yield RuleMeaning("bash", command)
    if _REGULAR_EXPRESSION.search(command) or _BETWEEN_SLASHES.fullmatch(command):
        yield from unreadable("bash", "its subject is not the start of a command, such as `git push`.")
    elif command.endswith(" .*"):
        problem = "write `*` for any arguments, or `.?*` for hidden files."
        yield RuleMeaning("bash", command.removesuffix(" .*"), problem, is_guess=True)
    elif _ENDS_IN_DOT_STAR.search(command):
        yield RuleMeaning("bash", command[:-2])
    if is_pipe_into_shell(command):
        return
    # The last command of a list or a pipe is covered. The others may be meant as alternatives to it.
    *others, _ = _BETWEEN_COMMANDS.split(_QUOTED_OR_ESCAPED.sub("*", command))
    for other in filter(_COMMAND_OTHER_THAN_CD.match, others):
        yield RuleMeaning("bash", other.strip(), "it holds several commands. Write a rule for each.", is_guess=True)


def _items(subject: str) -> list[str]:
    """The items of a list, with braces expanded. A comma may also be part of a name, so the whole counts too."""
    items = split_list(subject[1:-1] if _IN_BRACKETS.fullmatch(subject) else subject)
    texts = [unquoted(item) for item in items]
    if len(items) < 2 or not _CLEARLY_A_LIST.search(subject):
        texts += [subject, _MISTYPED_CHOICES.sub(_as_choices, subject)]
    return list(dict.fromkeys(each.strip() for text in texts for each in without_braces(text) if each.strip()))


def _as_choices(found: re.Match[str]) -> str:
    return found["single"] or "{" + found["several"] + "}"
