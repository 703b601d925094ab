"""Finds and reads the files that define shell hooks.

Whatever cannot be used is reported. A `PreToolUse` hook is kept even then, so that the calls that it matches ask.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from acp_agent.extensions.claude_settings import PROJECT_SETTINGS, outer_settings, read_settings
from acp_agent.extensions.folders import ExtensionFolders, UnusableFile, Unused
from acp_agent.spelling import did_you_mean

EVENTS = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop")
DEFAULT_SECONDS = 600
_MAX_SECONDS = 3600
_GUARDING_EVENTS = ("UserPromptSubmit", "PreToolUse")
_NOT_TRUSTED = "this project is not trusted. If it is, run `acp-agent trust` in it."
_USED_KEYS = {"type", "command", "args", "shell", "timeout", "matcher", "if"}
_LABEL_KEYS = {"description", "statusMessage", "name", "id", "$schema", "version"}


class ShellHook(NamedTuple):
    event: str
    command: str
    source: Path
    project: Path  # what the command gets as CLAUDE_PROJECT_DIR
    matcher: str = ""
    seconds: float = DEFAULT_SECONDS
    condition: str = ""  # a permission rule that the call must match
    args: tuple[str, ...] | None = None  # with these, the command is a program and no shell runs
    shell: str = "bash"
    fault: str = ""  # why it cannot run

    def matches(self, *names: str) -> bool:
        """A list of plain names must match one exactly. Anything else is a regular expression."""
        if self.matcher in ("", "*"):
            return True
        if re.fullmatch(r"[\w\s|,-]+", self.matcher):
            return bool({name.lower() for name in names} & set(re.split(r"[\s|,]+", self.matcher.lower())))
        return any(re.search(self.matcher, name) for name in names)


class HookFile:
    def __init__(self, path: Path, project: Path) -> None:
        self.hooks: list[ShellHook] = []
        self.problems: list[str] = []
        self.turns_off = False  # it sets `disableAllHooks`
        self._path = path
        self._guard = ShellHook("PreToolUse", path.name, path, project)

    def read(self) -> Self:
        is_hooks_file = self._path.name == "hooks.json"
        try:
            content = read_settings(self._path)
        except UnusableFile as error:
            if is_hooks_file:  # a settings file is reported, and makes calls ask, when the settings are loaded
                self.hooks.append(self._guard._replace(fault="it cannot be read"))
                self.problems.append(error.notice(self._path))
            return self
        self.add_events(content.pop("hooks", {}))
        self.turns_off = content.pop("disableAllHooks", False) is True
        if is_hooks_file:  # its events may also stand at the top
            self.add_events({key: value for key, value in content.items() if key not in _LABEL_KEYS})
        return self

    def if_trusted(self, trusted: bool, problems: list[str]) -> list[ShellHook]:
        is_ignored = self.hooks and not trusted
        problems += [f"Ignored the hooks in {self._path}: {_NOT_TRUSTED}"] if is_ignored else self.problems
        return self.hooks if trusted else []

    def add_events(self, events: object) -> None:
        """`events` is the value of a `hooks` key."""
        if not isinstance(events, dict):
            self.problems.append(f"Ignored `hooks` in {self._path}: it must be an object with a list for each event.")
            events = {"PreToolUse": [{"type": "unreadable"}]} if "pretool" in str(events).lower() else {}
        for name, groups in events.items():
            if event := next((each for each in EVENTS if each.lower() == name.replace("_", "").strip().lower()), None):
                for entry in _entries(groups):
                    self._add(event, entry if isinstance(entry, dict) else {})
                continue
            advice = did_you_mean(name, EVENTS, least=0.85)
            self.problems.append(f"Ignored `{name}` in {self._path}: hooks run only for {', '.join(EVENTS)}.{advice}")
            if advice.startswith(" Did you mean `PreToolUse`"):
                self.hooks.append(self._guard._replace(fault="its event is misspelt"))

    def _add(self, event: str, entry: dict[str, Any]) -> None:
        hook, slips = _hook(self._guard._replace(event=event), entry)
        is_kept = event == "PreToolUse" or not hook.fault
        effect = "Until it is fixed, the calls that it matches ask" if is_kept else "It is ignored"
        faults = [f"cannot run: {hook.fault}. {effect}."] if hook.fault else slips
        self.problems += [f"A {event} hook in {self._path} {text}" for text in faults]
        self.hooks += [hook] * is_kept


def find_hooks(folders: ExtensionFolders) -> tuple[list[ShellHook], list[str]]:
    """The user's hooks and then the project's, and problems to tell the user. Blocks on the disk."""
    hooks: list[ShellHook] = []
    problems: list[str] = []
    own = [folders.config_dir / "hooks.json", *outer_settings(folders.environ)]
    for path in own:
        file = HookFile(path, folders.root).read()
        # Claude Code runs these only in a folder that the user trusts, so a formatter may well run the project's code.
        usable = [hook for hook in file.hooks if folders.trusted or path == own[0] or hook.event in _GUARDING_EVENTS]
        if file.turns_off and file.hooks:
            usable, file.problems = [], [f"The hooks in {path} do not run: it sets `disableAllHooks`."]
        elif usable != file.hooks:
            file.problems.append(f"Only the hooks in {path} that guard a prompt or a call run: {_NOT_TRUSTED}")
        hooks += usable
        problems += file.problems if path == own[0] else map(Unused, file.problems)
    return hooks + _project_hooks(folders, own, problems), problems


def _project_hooks(folders: ExtensionFolders, own: list[Path], problems: list[str]) -> list[ShellHook]:
    hooks: list[ShellHook] = []
    turned_off = None
    for folder in folders.project_folders:
        paths = [folder / name for name in (".acp-agent/hooks.json", *PROJECT_SETTINGS)]
        for path in (path for path in paths if path not in own):
            file = HookFile(path, folder).read()
            turned_off = path if file.turns_off else turned_off
            hooks += file.if_trusted(folders.trusted, problems)
        if os.path.isfile(cursor := folder / ".cursor/hooks.json"):
            problems.append(f"Ignored {cursor}: only hooks in Claude Code's format are run.")
    if turned_off and hooks:
        problems.append(f"The project's hooks do not run: {turned_off} sets `disableAllHooks`.")
    return [] if turned_off else hooks


def _entries(groups: object) -> Iterator[object]:
    """Each hook, with the keys of its group."""
    for group in groups if isinstance(groups, list) else [groups]:
        if not (isinstance(group, dict) and "hooks" in group):
            yield group
            continue
        shared = {key: value for key, value in group.items() if key != "hooks"}
        for entry in group["hooks"] if isinstance(group["hooks"], list) else [group["hooks"]]:
            yield shared | entry if isinstance(entry, dict) else entry


def _hook(hook: ShellHook, entry: dict[str, Any]) -> tuple[ShellHook, list[str]]:
    """The hook as the entry describes it, and the slips in spite of which it runs."""
    unknown = (key for key in entry if key not in _USED_KEYS | _LABEL_KEYS and entry[key] is not False)
    hints = {key: did_you_mean(key, _USED_KEYS, least=0.7) for key in unknown}
    slips = [f"runs without `{key}`, which is not supported.{hint}" for key, hint in hints.items()]
    seconds = 0.0
    with suppress(ValueError):
        seconds = float(str(entry.get("timeout", DEFAULT_SECONDS)))
    if not seconds > 0:
        slips.append(f"gets {DEFAULT_SECONDS} s: `timeout` must be a positive number of seconds.")
    if not isinstance(condition := entry.get("if") or "", str):
        slips.append("runs for every call: `if` must be one permission rule.")
    command, args, kind = entry.get("command"), entry.get("args"), entry.get("type", "command")
    matcher, fault = _matcher(entry.get("matcher") or "")
    if kind != "command":
        fault = f'its type is {json.dumps(kind, default=str)}, and only "command" is supported'
    elif not isinstance(command, str) or not command.strip() or "\0" in command:
        fault = "it needs a `command`, as one string"
    elif not isinstance(args, list | None):
        fault = "`args` must be a list"
    return hook._replace(
        command=str(command or kind).strip() or "command",
        matcher=matcher,
        seconds=min(seconds, _MAX_SECONDS) if seconds > 0 else DEFAULT_SECONDS,
        condition=condition if isinstance(condition, str) else "",
        args=tuple(map(str, args)) if isinstance(args, list) else None,
        shell=str(entry.get("shell") or "bash"),
        fault=fault,
    ), slips


def _matcher(given: object) -> tuple[str, str]:
    """The matcher, or if it is faulty, one that takes all that it may mean and the fault."""
    if not isinstance(given, str) or re.match(r"\w+\([^|]*[\s:*][^|]*\)$", given):
        tool = given.partition("(")[0] if isinstance(given, str) else ""
        return tool, '`matcher` must be a string that matches tool names, such as "Edit|Write"'
    try:
        re.compile("" if given.strip() == "*" else given.strip())
    except (re.error, RecursionError, OverflowError) as error:
        return "", f"`matcher` is not a valid regular expression ({error})"
    return given.strip(), ""
