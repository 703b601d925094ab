"""Reads one file's shell hooks. Whatever cannot be used is reported, never skipped in silence."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from acp_agent.extensions.folders import ExtensionPath, UnusableFile
from acp_agent.extensions.json_files import read_json_object
from acp_agent.spelling import did_you_mean

EVENTS = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop")
DEFAULT_SECONDS = 60
_MAX_SECONDS = 3600
_USED_KEYS = {"type", "command", "timeout", "matcher"}
_LABEL_KEYS = {"description", "statusMessage", "name", "id", "$schema", "version"}


@dataclass(frozen=True, slots=True)
class ShellHook:
    event: str
    command: str
    source: Path
    project: Path  # what the command gets as CLAUDE_PROJECT_DIR
    matcher: str = ""
    seconds: float = DEFAULT_SECONDS

    def matches(self, *names: str) -> bool:
        """A list of plain names must match one exactly. Anything else is a regular expression."""
        if self.matcher in ("", "*"):
            return True
        if re.fullmatch(r"[\w\s|,-]+", self.matcher):
            return bool({name.lower() for name in names} & set(re.split(r"[\s|,]+", self.matcher.lower())))
        return any(re.search(self.matcher, name) for name in names)


@dataclass(slots=True)
class HookFile:
    hooks: list[ShellHook] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    turns_off: bool = False  # it sets `disableAllHooks`


def read_hooks(place: ExtensionPath, path: Path, project: Path) -> HookFile:
    found, is_hooks_file = HookFile(), path.name == "hooks.json"
    try:
        content = read_json_object(place, path)
    except UnusableFile as error:
        if is_hooks_file:  # a settings file is reported when the settings are loaded
            found.problems.append(error.notice(path))
        return found
    found.turns_off = content.pop("disableAllHooks", False) is True
    events = content.pop("hooks", {})
    if not isinstance(events, dict):
        found.problems.append(f"Ignored `hooks` in {path}: it must be an object with a list for each event.")
        return found
    beside = [(key, value) for key, value in content.items() if key not in _LABEL_KEYS] if is_hooks_file else []
    for name, groups in (*events.items(), *beside):
        try:
            event = _event_called(name)
        except ValueError as error:
            found.problems.append(f"Ignored `{name}` in {path}: {error}")
            continue
        for entry in _entries(groups):
            try:
                found.hooks.append(_hook(event, entry, path, project))
            except ValueError as error:
                found.problems.append(f"Ignored a {event} hook in {path}: {error}")
    if found.turns_off and found.hooks and place.project is None:
        found.problems.append(f"The hooks in {path} do not run: it sets `disableAllHooks`.")
        found.hooks.clear()
    return found


def _event_called(name: str) -> str:
    for event in EVENTS:
        if event.lower() == name.replace("_", "").strip().lower():
            return event
    raise ValueError(f"hooks run only for {', '.join(EVENTS)}.{did_you_mean(name, EVENTS, least=0.85)}")


def _entries(groups: object) -> Iterator[object]:
    """Each hook, with the keys of its group."""
    for group in groups if isinstance(groups, list) else [groups]:
        if not (isinstance(group, dict) and "hooks" in group):
            yield group
            continue
        shared = {key: value for key, value in group.items() if key != "hooks"}
        for entry in group["hooks"] if isinstance(group["hooks"], list) else [group["hooks"]]:
            yield shared | entry if isinstance(entry, dict) else entry


def _hook(event: str, entry: object, source: Path, project: Path) -> ShellHook:
    """Raises ValueError."""
    if not isinstance(entry, dict):
        raise ValueError('write it as {"type": "command", "command": "..."}.')
    if entry.get("type", "command") != "command":
        raise ValueError(f'its type is {json.dumps(entry["type"])}, and only "command" is supported.')
    # A key such as `if` or `async` changes when or how a hook runs, so running it without that would be wrong.
    if unknown := [key for key in entry if key not in _USED_KEYS | _LABEL_KEYS and entry[key] is not False]:
        raise ValueError(f"`{unknown[0]}` is not supported.{did_you_mean(unknown[0], _USED_KEYS, least=0.7)}")
    command, matcher, seconds = entry.get("command"), entry.get("matcher") or "", entry.get("timeout", DEFAULT_SECONDS)
    if not isinstance(command, str) or not command.strip() or "\0" in command:
        raise ValueError("it needs a `command`, as one string.")
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds > 0:
        raise ValueError("`timeout` must be a positive number of seconds.")
    if not isinstance(matcher, str) or re.match(r"\w+\([^|]*[\s:*][^|]*\)$", matcher):
        raise ValueError('`matcher` must be a string that matches tool names, such as "Edit|Write".')
    try:
        re.compile("" if (matcher := matcher.strip()) == "*" else matcher)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"`matcher` is not a valid regular expression ({error}).") from None
    return ShellHook(event, command, source, project, matcher, min(seconds, _MAX_SECONDS))
