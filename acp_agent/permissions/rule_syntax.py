"""The grammar of a rule: `TOOL` or `TOOL(SUBJECT)`, as we, Claude Code and Cursor write it.

The tool decides what the subject is: the start of a command, a host, or a glob. Text that is outside the grammar is
never repaired. It is reported, and in an ask or deny rule it makes every call that it may be about ask.
"""

import re
from contextlib import suppress
from pathlib import PurePath, PureWindowsPath
from typing import NamedTuple

from acp_agent.spelling import nearest
from acp_agent.tool_names import BUILT_IN_TOOLS, built_in_name
from acp_agent.workspace.search.ignores import expand_braces

# Claude Code's and Cursor's names, where they differ from ours by more than case.
_OTHER_NAMES = {
    "Shell": "bash", "Glob": "find_files", "LS": "list_dir", "MultiEdit": "edit", "WebFetch": "web_fetch",
    "TodoWrite": "todo_write", "BashOutput": "job", "AskUserQuestion": "ask_user", "Agent": "task",
}  # fmt: skip
# In an ask or deny rule with a subject, these stand for a tool of ours that does more. `bash` may run PowerShell.
_WIDER_NAMES = {"Write": "edit", "Delete": "edit", "NotebookEdit": "edit", "NotebookRead": "read", "PowerShell": "bash"}
# These have no counterpart here, so a rule for one has nothing to cover.
_ABSENT_TOOLS = (
    "WebSearch", "KillShell", "KillBash", "SlashCommand", "ExitPlanMode", "EnterPlanMode", "PowerShell", "Cd",
)  # fmt: skip
# Claude Code's arguments of `Bash`, each with ours and the pattern for our value. Any other word is a program's name.
_BASH_ARGUMENTS = {
    "run_in_background": ("background", "{}"), "description": ("description", "{}"), "timeout": ("timeout", "*"),
    "dangerouslyDisableSandbox": ("access", '*"outside": {}*'),
}  # fmt: skip
_TOOLS_WITHOUT_SUBJECT = ("job", "todo_write", "session_search", "task", "ask_user", "skill")
_MAX_LENGTH = 2000

# The subject cannot close a parenthesis before it opens one, or two rules in a row would pass for one.
_RULE = r"(?P<tool>[\w.*-]+) *(?:\((?! *\)$)(?P<subject>[^()]*(?:\(.*)?)\))?"
_HOST = r"(?:domain:)?(?:https?://)?(?:[\w*][\w.*-]*|\[[\da-fA-F:]+\])(?::(?:\d+|\*))?(?:/[^\s,]*)?"
# One name between the slashes of a glob, after braces are expanded.
_NAME_IN_GLOB = r"""(?x)
    (?: [\w&()'-]+ [ ] (?=[\w&(-]) )*       # plain words before a space, as in `My Documents`
    (?= .* (?: [\w*?] | [^\x00-\x7f] ) )    # a name is more than punctuation
    (?: [^\s"`“”‘’,;|:{}<>\\[\]]            # it has no quotes, and nothing that separates the items of a list
      | \[+ [^],[]+ \]+                     # its square brackets are closed
    )+ (?<! ['$] )
"""
_QUOTED_OR_ESCAPED = r"""(?<!\w)"[^"]*"|(?<!\w)'[^']*'|\\\W"""
# The start of a command, once its quoted and escaped parts are masked.
_COMMAND = r"""(?x)
    (?: [A-Z_]+= | [\w.~/*+-]* [\w*+] (?= $ | [ $<>|&;] ) | > )   # it opens with a variable, a program or a redirect
    (?: [\w./~*?+:=@%!>|&;() -] | \{\}                            # words, wildcards and operators
      | < (?! [\w -]+ > )                                         # a redirect, but no placeholder such as <file>
      | \$ [\w(] | \$\{\w+\}                                      # a variable or a substitution
      | (?<=\S) (?: \^ | \{\d+\} | \[\w[\w-]*\] )                 # only inside a word, as in HEAD^
    )* (?<! [\w*][:.;] ) (?<! [ ]\.\.\. )                         # it does not end as a sentence does
"""
_SEVERAL_COMMANDS = r"\w[^\w|;]*(?:[|;]|&&| & )\W*\w"
# A download that is piped into a shell. It is the usual reason to name two commands in one rule.
_PIPE_INTO_SHELL = r"\*?(?:curl|wget|echo|cat|base64)\b[^|]*\|[ *]*(?:sudo )?(?:(?:ba|z)?sh|python3?)\b[^|]*"


class RuleMeaning(NamedTuple):
    """One thing that a rule's text covers."""

    tool: str  # may hold wildcards
    subject: str | None = None  # None covers every call
    problem: str = ""  # what the user is told, if the text needs fixing
    is_guess: bool = False  # a call that it covers asks, also where the rule would deny
    unless_tool: str = ""  # it does not apply where a plugin or an embedder has added a tool of this name
    argument: str = ""  # if set, the subject is a pattern for the value of this argument


def split_rule(text: str) -> tuple[str, str | None]:
    """The tool's name and the subject. Raises ValueError."""
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"a rule may have at most {_MAX_LENGTH:,} characters.")
    text = re.sub(r"[^\S\n]", " ", text.strip())  # text from a web page may have no-break spaces
    if hidden := next((each for each in text if not each.isprintable()), None):
        raise ValueError(f"it holds the invisible character {hidden!a}.")
    if not (found := re.fullmatch(_RULE, text)):
        raise ValueError('write "TOOL" or "TOOL(SUBJECT)", as in "bash(git push)".')
    return found["tool"], found["subject"] and found["subject"].strip()


def split_list(text: str) -> list[str]:
    """Splits at the commas and line breaks that are outside parentheses."""
    return [item.strip() for item in re.findall(r"(?:\([^()]*\)|[^,\n])+", text) if item.strip()]


def read_rule(text: str, *, allows: bool) -> list[RuleMeaning]:
    """Accepts any text. An allow rule that is outside the grammar covers no more than it says literally."""
    try:
        meanings = _read(*split_rule(text), allows=allows)
    except ValueError as error:
        meanings = [_guess("*", str(error))]
    return [each for each in dict.fromkeys(meanings) if not (allows and each.is_guess)]


def _read(name: str, subject: str | None, *, allows: bool) -> list[RuleMeaning]:
    if name == "Mcp" and subject and re.fullmatch(r"[\w.*-]+(:[\w.*-]+)?", subject):  # Cursor's `Mcp(server:tool)`
        name, subject = f"mcp__{subject.replace(':', '__')}", None
    if name == "Shell" and (found := re.fullmatch(r"([\w.-]+):([\w-].*)", subject or "")):
        # Cursor's `Shell(program:arguments)`, unless the first word is a label, as in `Shell(command:rm)`.
        return [*_read(name, " ".join(found.groups()), allows=allows), RuleMeaning("bash", found[2], is_guess=True)]
    if subject and not allows and (meanings := _read_argument(name, subject)):
        return meanings
    if name in ("Read", "Edit", "Write") and not allows and re.fullmatch(r"(\./)?\.?\w[^/]*/\*\*", subject or ""):
        subject = f"**/{(subject or '').removeprefix('./')}"  # Claude Code finds one folder's name at any depth
    if name in _WIDER_NAMES and subject and not allows:
        return _read_subject(_WIDER_NAMES[name], subject)
    if name == "Write" and not allows:  # a patch can create a file too
        return [RuleMeaning("write"), RuleMeaning("apply_patch")]
    if name in ("NotebookEdit", "NotebookRead") and not subject:
        return [RuleMeaning(_WIDER_NAMES[name], "*.ipynb")]
    if name in _ABSENT_TOOLS:
        return []
    if name.lower() in BUILT_IN_TOOLS:
        return _read_subject(name.lower(), subject)
    if name.lower().startswith("mcp__"):
        is_server = name.rstrip("_").count("__") < 2 and not allows
        tools = [name, f"{name.rstrip('_')}__*"] if is_server else [name]
        return [each for tool in tools for each in _read_subject(tool, subject)]
    if "*" in name and "." not in name:  # with a dot it is more likely a glob for files
        return _read_subject(name, subject)
    if name in _OTHER_NAMES:
        ours, added = _read_subject(_OTHER_NAMES[name], subject), [RuleMeaning(name, subject)]
    else:
        ours, added = _read_unknown(name, subject), _read_subject(name, subject)
    return [*(each._replace(unless_tool=name) for each in ours), *added]


def _read_argument(name: str, subject: str) -> list[RuleMeaning]:
    """Claude Code's `Tool(argument:value)`, `Skill(name)` and `Agent(name)`. Empty for any other rule."""
    tool = _OTHER_NAMES.get(name, name.lower())
    key, _, value = (part.strip() for part in subject.partition(":"))
    if tool == "bash" and value and key in _BASH_ARGUMENTS:
        ours, pattern = _BASH_ARGUMENTS[key]
        meaning = RuleMeaning(tool, pattern.format(value), is_guess=key == "timeout", argument=ours)  # in other units
        return [meaning, *(_read_subject(tool, subject) if value == "*" else ())]  # `timeout` is also a program
    if tool.startswith("mcp__") and value and key.isidentifier():
        return [each._replace(subject=value, argument=key) for each in _read(name, None, allows=False)]
    if tool in ("skill", "task") and (found := re.fullmatch(r"(\w[\w*-]*)(?:[ :]\*)?", subject)):
        is_ours = found[1].lower() in ("explore", "general-purpose")  # the built-in sub-agent needs no name
        return [] if is_ours else [RuleMeaning(tool, found[1], argument="name" if tool == "skill" else "agent")]
    return []


def _read_unknown(name: str, subject: str | None) -> list[RuleMeaning]:
    """A plugin of another project may have this tool, so only what the name could stand for asks, not every call."""
    near = [tool] if (tool := built_in_name(name)) else nearest(name.lower(), BUILT_IN_TOOLS, 3, 0.6)
    if "__" in name or name.lower().startswith("mcp"):
        near = ["mcp__*", *near]
    advice = f"Did you mean `{near[0]}`?" if near else f"Write `bash({name})` for a program, `read({name})` for a path."
    problem = f"there is no tool `{name}`. {advice}"
    guesses = [*(_guess(tool, problem) for tool in near), *(RuleMeaning(tool, name) for tool in _SUBJECTS)]
    guesses += _read_subject("*", subject) if subject else []
    return [each._replace(problem=problem, is_guess=True) for each in guesses]


def _read_subject(tool: str, subject: str | None) -> list[RuleMeaning]:
    takes_none = tool in _TOOLS_WITHOUT_SUBJECT or tool.lower().startswith("mcp__")
    if subject is None or (takes_none and subject == "*"):
        return [RuleMeaning(tool)]
    if takes_none:
        return [_guess(tool, f"a rule cannot test the arguments of `{tool}`.")]
    fits, wanted = _SUBJECTS.get(tool, _SUBJECTS["read"])
    if tool == "bash":  # Claude Code's mark of a prefix may also stand before a pipe
        subject = re.sub(r":\*(?= ?\|)", " *", subject)
    subjects = [subject]
    with suppress(ValueError):  # braces with too many alternatives stay, which no grammar accepts
        if "{" in subject:  # `*.{md,csv}` gives `*.md` and `*.csv`
            subjects = list(filter(None, expand_braces(subject))) or subjects
    if not all(map(fits, subjects)):
        problem = f"its subject must be {wanted}. Write `?` for an unusual character."
        return [*(RuleMeaning(tool, each, problem) for each in subjects), _guess(tool, problem)]
    meanings = [RuleMeaning(tool, each) for each in subjects]
    if tool == "bash":  # `mkfs.*` is a glob, but `rm.*` is a regular expression, and nothing tells them apart
        meanings += [RuleMeaning(tool, each.replace(".*", "*"), is_guess=True) for each in subjects if ".*" in each]
    return meanings


def _guess(tool: str, problem: str) -> RuleMeaning:
    """Covers every call that a rule for this tool could cover."""
    if tool in ("read", "edit"):  # searches and commands reach the same paths
        tool = "*"
    # Only a rule with a host also covers the connections of a sandboxed command.
    return RuleMeaning(tool, "*" if tool == "web_fetch" else None, problem, is_guess=True)


def _is_glob(subject: str) -> bool:
    """At its start, punctuation is a negation, a variable or the like. `./` before it makes it part of a name."""
    path = PureWindowsPath(subject) if re.match(r"\w:[/\\]", subject) else PurePath(subject)  # settings may be shared
    names = [name for name in path.parts if name not in (path.anchor, "..", "~")]
    is_plain_start = re.match(r"(?!\w+=|\[[^]]*\]$)[\w.~/\\*?[#]", subject) is not None
    return is_plain_start and all(re.fullmatch(_NAME_IN_GLOB, name) for name in names)


def _is_command(subject: str) -> bool:
    if re.fullmatch(r"[^\w\"'`]+", subject):  # only operators and wildcards, which are looked for in the line's text
        return True
    bare = re.sub(_QUOTED_OR_ESCAPED, "?", re.sub(r"[: ]\*$", "", subject))
    is_one = not re.search(_SEVERAL_COMMANDS, bare) or re.fullmatch(_PIPE_INTO_SHELL, bare)
    return bool(is_one and not bare.startswith("-") and re.fullmatch(_COMMAND, bare))


# The test of a subject, and its description. Any other tool takes a glob, as `read` does.
_SUBJECTS = {
    "bash": (_is_command, "the start of one command, such as `git push`"),
    "read": (_is_glob, "one glob, such as `private/**` or `*.{sql,csv}`"),
    "web_fetch": (lambda subject: bool(re.fullmatch(_HOST, subject)), "one host, such as `*.example.com`"),
}
