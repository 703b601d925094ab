"""Finds ask and deny rules outside their usual place: in a faulty setting, and in other agents' settings.

Any other faulty setting is left out. Leaving out a rule would allow the very thing that it was written to stop.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from acp_agent.extensions.claude_settings import read_settings
from acp_agent.extensions.folders import UnusableFile
from acp_agent.permissions.settings import UNREADABLE_FILE
from acp_agent.spelling import nearest
from acp_agent.tool_names import built_in_name
from acp_agent.workspace.files.disk import open_regular

Rules = dict[str, list[str]]  # under "ask" and "deny"
KeyPath = tuple[int | str, ...]

_FROM_FOLDER = r"(Read|Edit)\(/[^/]"
_MAX_SCANNED_BYTES = 16 << 20
# Settings of ours and of Claude Code whose values look like rules, but restrict nothing.
_NOT_RESTRICTING = ("allow", "tools", "mode", "args", "additionalDirectories", "allowedTools")
_READ_ELSEWHERE = ("hooks", "disableAllHooks", "disabledMcpjsonServers", "deniedMcpServers", "$schema", "//")


def rules_in(path: KeyPath, value: object) -> Rules:
    """The rules that the entry at this path may hold. Where it is unclear whether one denies, it asks."""
    rules: Rules = {}
    for place, leaf in _leaves(path, value):
        if found := _rule_at(place, leaf):
            rules.setdefault(found[0], []).append(found[1])
    return rules


def rules_of_unreadable_file(path: Path) -> Rules:
    """If a file that cannot be parsed may hold rules or hooks, an unreadable rule, so that every call asks."""
    with suppress(OSError), open_regular(path) as file:  # one that cannot be opened may hold anything
        data = file.read(_MAX_SCANNED_BYTES).replace(b"\0", b"")  # as in UTF-16
        if not re.search(rb"(?i)permission|den[yi]|\bask\b|pre_?tool", data):
            return {}
    return {"ask": [UNREADABLE_FILE]}


def other_agents_rules(path: Path, problems: list[str], *, in_project: bool = False) -> Rules:
    """The ask and deny rules of Claude Code's or Cursor's settings. They only restrict, so they need no trust.

    Nobody expects their other settings in the home folder to apply here, so only a project's are named as unused.
    """
    try:
        content = read_settings(path)
    except UnusableFile as error:
        problems.append(error.notice(path))
        return rules_of_unreadable_file(path)
    entries: dict[KeyPath, Any] = {}
    for key, value in content.items():
        if isinstance(value, dict) and nearest(key.lower(), ["permissions"]):
            entries |= {(key, inner): each for inner, each in value.items()}
        elif key not in _READ_ELSEWHERE and (in_project or key in ("permissions", "ask", "deny")):
            entries[key,] = value
    rules: Rules = {}
    unused = []
    for keys, value in entries.items():
        found = {} if keys == ("env",) else rules_in(keys, value)  # a variable may have any name
        for kind, texts in found.items():
            rules.setdefault(kind, []).extend(texts)
            if not in_project and path.parent.name == ".claude":  # there, one leading slash stands for that folder
                rules[kind] += [text.replace("(/", "(~/.claude/") for text in texts if re.match(_FROM_FOLDER, text)]
        if not found and value not in ([], {}, None):
            unused.append(f"`{'.'.join(map(str, keys))}`")
    if unused and in_project:
        names = ", ".join(unused[:10]) + (" and more" if unused[10:] else "")
        problems.append(f"Ignored {names} in {path}: only its `ask` and `deny` rules and its hooks are used.")
    return rules


def _leaves(path: KeyPath, value: Any) -> Iterator[tuple[KeyPath, object]]:
    pending = [(path, value)]
    while pending:
        path, value = pending.pop()
        if isinstance(value, dict | list | tuple):
            steps = value.items() if isinstance(value, dict) else enumerate(value)
            pending += reversed([((*path, step), inner) for step, inner in steps])
        elif value is not None:
            yield path, value


def _rule_at(path: KeyPath, leaf: object) -> tuple[str, str] | None:
    """The list that the value belongs in, and the rule."""
    keys = [step for step in path if isinstance(step, str)]
    if not keys or keys[-1] in _NOT_RESTRICTING:
        return None
    kind = "deny" if nearest(keys[-1].lower(), ["deny"]) else "ask"
    is_named = kind == "deny" or keys[-1].lower() == "ask"
    in_permissions = nearest(keys[0].lower(), ["permissions"])
    if isinstance(leaf, str):
        name, parenthesis, _ = leaf.partition("(")
        is_listed, names_tool = isinstance(path[-1], int), built_in_name(name) or name.startswith("mcp__")
        if is_named or (names_tool and (is_listed or parenthesis)) or (in_permissions and is_listed and not keys[2:]):
            return kind, leaf
    # Rules in a shape of their own, such as `deny = true` or `bash = {"rm *" = "deny"}`.
    has_other_shape = is_named or isinstance(path[-1], int) or leaf in ("ask", "deny") or {"ask", "deny"} & set(keys)
    return ("ask", UNREADABLE_FILE) if has_other_shape and (in_permissions or keys[0] in ("ask", "deny")) else None
