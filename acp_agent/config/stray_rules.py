"""Finds ask and deny rules outside their usual place: in a faulty setting, and in Claude Code's settings.

Any other faulty setting is left out. Leaving out a rule would allow the very thing that it was written to stop.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from acp_agent.permissions.settings import UNREADABLE_FILE

Rules = dict[str, list[str]]  # under "ask" and "deny"

_PERMISSIONS = re.compile(r"\s*(?:p[a-z]{3,8}[io]{2}ns?|perms?|rules)\b", re.IGNORECASE)
_DENY = re.compile(
    r"(?:^|[\W_])(?:den[yi]|dney|(?:dis|never|not|dont)[_-]?allow|block(?:ed|_?list)?$|blacklist|forbid)", re.IGNORECASE
)
_ASK = re.compile(r"(?:^|[\W_])(?:ask(?!_?user)|(?:require|need)s?[_-]?approval)", re.IGNORECASE)
_WIDENS_OR_TUNES = re.compile(r"al+ow|white|approv|contin|mode|director", re.IGNORECASE)
_MAX_SCANNED_BYTES = 16 << 20
_CLAUDE_LABELS = ("$schema", "//")


def rules_in(path: tuple[int | str, ...], value: object) -> Rules:
    """The rules that the faulty entry at this path seems to hold. Where it is unclear whether one denies, it asks."""
    rules: Rules = {}
    for keys, leaf in _leaves([key for key in path if isinstance(key, str)], value):
        if found := _rule_at(keys, leaf):
            rules.setdefault(found[0], []).append(found[1])
    return rules


def rules_of_unreadable_file(path: Path) -> Rules:
    """If a file that cannot be parsed may hold rules, an unreadable rule in their place, so that every call asks."""
    from acp_agent.workspace.files.disk import open_regular

    try:
        with open_regular(path) as file:
            if not re.search(rb"den[yi]|\bask\b", file.read(_MAX_SCANNED_BYTES).replace(b"\0", b""), re.IGNORECASE):
                return {}
    except OSError:
        pass  # it may hold anything
    return {"ask": [UNREADABLE_FILE]}


def claude_rules(path: Path, problems: list[str]) -> Rules:
    """The ask and deny rules of a Claude Code settings file. They only restrict, so they need no trust."""
    from acp_agent.extensions.folders import ExtensionPath, UnusableFile
    from acp_agent.extensions.json_files import read_json_object

    try:
        content = read_json_object(ExtensionPath(path.parent), path)
    except UnusableFile as error:
        problems.append(error.notice(path))
        return rules_of_unreadable_file(path)
    rules: Rules = {}
    unused = []
    for key, value in content.items():
        if key in ("hooks", "disableAllHooks", *_CLAUDE_LABELS):
            continue
        is_table = isinstance(value, dict) and _PERMISSIONS.match(key)
        for keys, entry in (((key, inner), each) for inner, each in value.items()) if is_table else [((key,), value)]:
            # Other tables, such as `env` and `sandbox`, have keys of their own that look like ours.
            found = rules_in(keys, entry) if is_table or not isinstance(value, dict) else {}
            found = {} if key.startswith("deniedMcp") else found
            for kind, texts in found.items():
                rules.setdefault(kind, []).extend(texts)
            if not found and entry not in ([], {}, None):
                unused.append(f"`{'.'.join(keys)}`")
    if unused:
        names = ", ".join(unused[:10]) + (" and more" if unused[10:] else "")
        problems.append(f"Ignored {names} in {path}: only its `ask` and `deny` rules and its hooks are used.")
    return rules


def _leaves(keys: list[str], value: Any) -> Iterator[tuple[list[str], object]]:
    pending = [(keys, value)]
    while pending:
        keys, value = pending.pop()
        if isinstance(value, dict):
            pending += reversed([([*keys, str(key)], inner) for key, inner in value.items()])
        elif isinstance(value, list | tuple):
            pending += reversed([(keys, inner) for inner in value])
        elif value is not None:
            yield keys, value


def _rule_at(keys: list[str], leaf: object) -> tuple[str, str] | None:
    in_permissions = bool(keys and _PERMISSIONS.match(keys[0]))
    for index, key in enumerate(keys):
        if kind := "deny" if _DENY.search(key) else "ask" if _ASK.search(key) else None:
            above = keys[1:index] if in_permissions and index > 1 else []  # [permissions.bash] deny = [...]
            tool = next(iter(keys[index + 1 :] or above), None)
            if isinstance(leaf, str):
                return kind, f"{tool}({leaf})" if tool and not re.fullmatch(r"\w+\(.*\)", leaf) else leaf
            if in_permissions and leaf is not False:
                return kind, tool or f"({key} = {leaf})"
            return None
    if not in_permissions or not isinstance(leaf, str) or any(map(_WIDENS_OR_TUNES.search, [*keys[1:], leaf[:5]])):
        return None
    if leaf in ("ask", "deny"):  # bash = "deny", or bash = {"rm *" = "deny"}
        tool, *subject = keys[1:] or ["*"]
        return leaf, f"{tool}({subject[0]})" if subject else tool
    return "ask", leaf
