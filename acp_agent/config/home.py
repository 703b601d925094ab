"""Where the user's settings and data are kept, and the small private files among them."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from acp_agent.git.repository import project_root
from acp_agent.shortening import short_hash
from acp_agent.workspace.files.disk import write_atomically

_FORMAT = 1


class SetupError(Exception):
    """Settings or stored choices cannot be used. The message says which file to fix."""


class Home:
    def __init__(self, environ: Mapping[str, str]) -> None:
        if chosen := environ.get("ACP_AGENT_HOME"):
            self.config_dir = self.data_dir = Path(chosen).expanduser().absolute()
        else:
            import platformdirs

            self.config_dir = platformdirs.user_config_path("acp-agent", appauthor=False)
            self.data_dir = platformdirs.user_data_path("acp-agent", appauthor=False)
        self.config_file = self.config_dir / "config.toml"
        self.credentials_file = self.config_dir / "credentials.json"
        self.trust_file = self.data_dir / "trusted.json"
        self.sessions_file = self.data_dir / "sessions.db"
        self.log_file = self.data_dir / "logs" / "agent.log"

    def stored_keys(self) -> dict[str, str]:
        return dict(_read(self.credentials_file, "keys", {}))

    def store_keys(self, keys: Mapping[str, str]) -> None:
        _write(self.credentials_file, "keys", keys)

    def is_first_time(self, notice: str) -> bool:
        """Whether the user has never been given this notice. Asking counts as giving it."""
        marker = self.data_dir / "notices" / short_hash(notice)
        try:
            marker.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            marker.touch(exist_ok=False)
        except OSError as error:
            return not isinstance(error, FileExistsError)
        return True

    def trusts(self, cwd: Path) -> bool:
        return not set(_trust_scopes(cwd)).isdisjoint(_read(self.trust_file, "projects", []))

    def set_trust(self, cwd: Path, trusted: bool) -> Path:
        """Returns the folder that it holds for."""
        scopes = _trust_scopes(cwd)
        others = [folder for folder in _read(self.trust_file, "projects", []) if folder not in scopes]
        _write(self.trust_file, "projects", [*others, scopes[-1]] if trusted else others)
        return Path(scopes[-1])


def _trust_scopes(cwd: Path) -> list[str]:
    """The folder, then its project's root."""
    return [os.path.realpath(cwd), os.path.realpath(project_root(cwd))]


def _read(path: Path, key: str, empty: Any) -> Any:
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] > _FORMAT:
            raise SetupError(f"{path} was written by a newer acp-agent. Upgrade this one.")
        items = stored[key].values() if isinstance(stored[key], dict) else stored[key]
        if not (isinstance(stored[key], type(empty)) and all(isinstance(item, str) for item in items)):
            raise TypeError(f"`{key}` has the wrong type")
    except (FileNotFoundError, NotADirectoryError):
        return empty
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SetupError(f"Cannot read {path} ({error}). Fix it or delete it.") from error
    return stored[key]


def _write(path: Path, key: str, value: Any) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, json.dumps({"version": _FORMAT, key: value}, indent=2).encode(), 0o600)
    except OSError as error:
        raise SetupError(f"Cannot write {path} ({error}).") from error
