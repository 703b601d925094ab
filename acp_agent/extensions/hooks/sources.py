"""Finds the files that define shell hooks, and decides which of them count."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from acp_agent.extensions.folders import ExtensionFolders, ExtensionPath, UnusableFile, Unused
from acp_agent.extensions.json_files import read_json_object
from acp_agent.permissions.settings import CLAUDE_SETTINGS

if TYPE_CHECKING:
    from acp_agent.extensions.hooks.definitions import HookFile, ShellHook


def find_hooks(folders: ExtensionFolders) -> tuple[list[ShellHook], list[str]]:
    """The user's hooks and then the project's, and problems to tell the user. Blocks on the disk."""
    own_path = folders.config_dir / "hooks.json"
    own = _read(ExtensionPath(folders.config_dir), own_path, folders.root)
    of_project, problems = _project_hooks(folders, own_path)
    problems += _unread_claude_settings(folders)
    return (own.hooks + of_project, own.problems + problems) if own else (of_project, problems)


def _project_hooks(folders: ExtensionFolders, own_path: Path) -> tuple[list[ShellHook], list[str]]:
    hooks: list[ShellHook] = []
    problems: list[str] = []
    turned_off = None
    for place in folders.in_project("."):
        for path in (place.folder / name for name in (".acp-agent/hooks.json", *CLAUDE_SETTINGS)):
            if path == own_path or not (file := _read(place, path, place.folder)):
                continue
            turned_off = path if file.turns_off else turned_off
            if file.hooks and not folders.trusted:
                reason = "this project is not trusted. If it is, run `acp-agent trust` in it."
                problems.append(f"Ignored the hooks in {path}: {reason}")
            else:
                hooks += file.hooks
                problems += file.problems
        if os.path.isfile(cursor := place.folder / ".cursor/hooks.json"):
            problems.append(f"Ignored {cursor}: only hooks in Claude Code's format are run.")
    if turned_off and hooks:
        return [], [*problems, f"The project's hooks do not run: {turned_off} sets `disableAllHooks`."]
    return hooks, problems


def _read(place: ExtensionPath, path: Path, project: Path) -> HookFile | None:
    if not os.path.lexists(path):
        return None
    from acp_agent.extensions.hooks.definitions import read_hooks

    return read_hooks(place, path, project)


def _unread_claude_settings(folders: ExtensionFolders) -> list[str]:
    """A user who relies on a deny rule or a hook in Claude Code's user settings must learn that it does not apply."""
    if folders.home is None or folders.home in folders.project_folders:  # then they are read as the project's
        return []
    path = folders.home / ".claude/settings.json"
    try:
        content = read_json_object(ExtensionPath(path.parent), path)
        tables = (content.get("permissions"), content.get("hooks"))
        if not any(any(table.values()) if isinstance(table, dict) else table for table in tables):
            return []
    except UnusableFile:
        pass  # it may hold either
    config, hooks = folders.config_dir / "config.toml", folders.config_dir / "hooks.json"
    advice = f"To use them here, copy the rules to [permissions] in {config}, and the hooks to {hooks}."
    return [Unused(f"Not using the permission rules and hooks in {path}. {advice}")]
