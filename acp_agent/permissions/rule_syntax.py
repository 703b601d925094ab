"""The regular form of a rule, `TOOL` or `TOOL(SUBJECT)`, which is the only form that an allow rule may have.

Ask and deny rules may be written more loosely; `restricting_rules` reads those.
"""

import re
from dataclasses import dataclass, replace

from acp_agent.tool_names import BUILT_IN_TOOLS, built_in_name, normalize
from acp_agent.workspace.search.globs import expand_braces

# `bash`, `mcp__db__*` or `bash(git push)`. The groups are the tool and the subject.
TOOL_AND_SUBJECT = re.compile(r"([\w.*?-]+)\s*(?:\((.*\S.*)\))?", re.DOTALL)
# One item of a list. A comma ends it, unless that stands inside braces, parentheses or quotes.
_LIST_ITEM = re.compile(r"""(?: \{[^{}]*\} | \([^()]*\) | "[^"]*" | '[^']*' | [^,\n] )+""", re.VERBOSE)
_QUOTED = re.compile(
    r"""(?P<quote>["'`]) (?P<in_straight> (?:(?!(?P=quote)).)+ ) (?P=quote) | [“‘] (?P<in_curly> .+ ) [”’]""",
    re.VERBOSE,
)

_NOTEBOOK_TOOLS = {"notebookedit": "edit", "notebookread": "read"}
# Any other name, such as `run_command`, may be a plugin's tool, whose rule must not come to allow every command.
_NAMES_IN_ALLOW_RULES = ("Shell", "Glob", "LS", "MultiEdit", "WebFetch", "TodoWrite", "BashOutput", "AskUserQuestion")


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
    if not (found := TOOL_AND_SUBJECT.fullmatch(text.strip())) or "\0" in text:
        raise ValueError(f'{text!r} is not a rule; write "TOOL" or "TOOL(SUBJECT)", as in "bash(git push)"')
    name, subject = found.groups()
    if subject is None and (notebooks := notebook_rule(name)):
        return [notebooks]
    subjects = [*without_braces(unquoted(subject))] if subject else [None]
    meanings = [RuleMeaning(name.lower() if name.lower() in BUILT_IN_TOOLS else name, each) for each in subjects]
    if name in _NAMES_IN_ALLOW_RULES:
        return [replace(each, tool=tool_called(name), unless_tool=name.lower()) for each in meanings] + meanings
    return meanings


def notebook_rule(name: str) -> RuleMeaning | None:
    """What another agent's `NotebookEdit` or `NotebookRead` covers. Our file tools handle notebooks too."""
    tool = _NOTEBOOK_TOOLS.get(normalize(name))
    return RuleMeaning(tool, "*.ipynb") if tool else None


def is_known_tool(name: str) -> bool:
    """Whether it is the name of a built-in tool, ours or another agent's. `Delete` is Cursor's."""
    return name == "Delete" or (name.replace("_", "").replace("-", "").isalnum() and built_in_name(name) is not None)


def tool_called(name: str) -> str:
    """Our name for the tool. An unknown name stays as it is."""
    return (is_known_tool(name) and built_in_name(name)) or name


def split_list(text: str) -> list[str]:
    """Splits at the commas and line breaks that are outside brackets and quotes."""
    return [item.strip() for item in _LIST_ITEM.findall(text) if item.strip()]


def without_braces(text: str) -> list[str]:
    """`*.{md,csv}` gives `*.md` and `*.csv`."""
    try:
        return expand_braces(text)
    except ValueError:  # too many alternatives; an unclosed brace makes the rule count as unreadable
        return [text.partition("{")[0] + "{"]


def unquoted(text: str) -> str:
    found = _QUOTED.fullmatch(text.strip())
    return (found["in_straight"] or found["in_curly"] if found else text).strip()
