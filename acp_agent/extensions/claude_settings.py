"""Finds and reads the Claude Code settings of the user and of their organisation."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from acp_agent.extensions.folders import UnusableFile, read_json_object

PROJECT_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
_MANAGED_FOLDERS = {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}
MANAGED_FOLDER = _MANAGED_FOLDERS.get(sys.platform, "/etc/claude-code")
_PROFILE = "/Library/Managed Preferences/{}/com.anthropic.claudecode.plist"
_REGISTRY = [Path(hive, "SOFTWARE/Policies/ClaudeCode") for hive in ("HKEY_LOCAL_MACHINE", "HKEY_CURRENT_USER")]


def user_folder(environ: Mapping[str, str], name: str, variable: str) -> list[Path]:
    """Another agent's folder in the home folder, unless its variable moves it. Empty if there is no home."""
    home = environ.get("HOME") or environ.get("USERPROFILE")
    return [Path(environ[variable])] if environ.get(variable) else [Path(home, name)] if home else []


def outer_settings(environ: Mapping[str, str]) -> list[Path]:
    """The places outside the project, which may be empty. `remote-settings.json` is a copy of what a server manages."""
    folders = user_folder(environ, ".claude", "CLAUDE_CONFIG_DIR")
    paths = [folder / name for folder in folders for name in ("settings.json", "remote-settings.json")]
    for managed in map(Path, filter(None, (MANAGED_FOLDER, environ.get("ACP_AGENT_MANAGED_DIR")))):
        paths += [managed / "managed-settings.json", *sorted(managed.glob("managed-settings.d/[!.]*.json"))]
    profiles = [Path(_PROFILE.format(user)) for user in (".", environ.get("USER", "."))]
    return paths + {"darwin": profiles, "win32": _REGISTRY}.get(sys.platform, [])


def read_settings(path: Path) -> dict[str, Any]:
    """Empty if there are none. No rule keeps a guard from being read. Raises UnusableFile."""
    try:
        if sys.platform == "win32" and path in _REGISTRY:
            import winreg

            with winreg.OpenKey(getattr(winreg, path.parts[0]), os.path.join(*path.parts[1:])) as key:
                return dict(json.loads(winreg.QueryValueEx(key, "Settings")[0]))
        if path.suffix == ".plist" and (data := path.read_bytes()):
            import plistlib

            return dict(plistlib.loads(data))
        if path.name == ".claude.json":  # Claude Code's own state, which may have many megabytes
            return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except Exception as error:  # plistlib also raises its XML parser's errors
        raise UnusableFile(f"it cannot be read ({error})") from error
    return read_json_object(path)
