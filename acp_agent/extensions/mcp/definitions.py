"""Converts a server's definition to our settings, from the forms that editors and other agents use."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import ValidationError

from acp_agent.extensions.folders import ExtensionFolders, ExtensionPath, UnusableFile
from acp_agent.extensions.json_files import read_json_with_comments
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.extensions.mcp.variables import resolved
from acp_agent.loop.messages import Json
from acp_agent.settings_schema import validate

_FROM_SETTINGS, _FROM_EDITOR = "the settings", "the editor"
_TYPES = ("stdio", "http", "streamable-http", "streamablehttp", "streamable_http", "sse")
_FIELDS = {key: key for key in ("command", "args", "env", "cwd", "url", "headers", "tools", "oauth")} | {
    "envFile": "env_file",
    "serverUrl": "url",
    "disabledTools": "disabled_tools",
    "auth": "oauth",
}
_OAUTH_FIELDS = {"clientid": "client_id", "clientsecret": "client_secret", "callbackport": "callback_port"}
_OTHER_KNOWN_KEYS = {"type", "disabled", "enabled", "name", "description", "gallery", "version", "_meta"}


class ServerDefinition(NamedTuple):
    name: str
    source: str
    convert: Callable[[], McpServerSettings]
    entry: Any = None  # as written in JSON

    @property
    def label(self) -> str:
        return f"MCP server “{self.name}” from {self.source}"

    @property
    def is_from_project(self) -> bool:
        return self.source not in (_FROM_EDITOR, _FROM_SETTINGS)

    @property
    def ignored_keys(self) -> list[str]:
        known = _FIELDS.keys() | _OTHER_KNOWN_KEYS
        return [key for key, value in (self.entry or {}).items() if value and key not in known]

    def settings(self) -> McpServerSettings:
        """Raises ValueError. Its message leaves out the values, which may be keys."""
        try:
            server = self.convert()
        except ValidationError as error:
            first = error.errors()[0]
            message = first["msg"].removeprefix("Value error, ").replace("tuple", "list")
            raise ValueError(f"`{'.'.join(map(str, first['loc']))}`: {message}" if first["loc"] else message) from None
        if server.enabled and not server.command and not server.url.lower().startswith(("http://", "https://")):
            raise ValueError("it needs a `command`, or a `url` that starts with http:// or https://")
        return server

    def is_like(self, other: "ServerDefinition") -> bool:
        """A project often lists the same server once for each editor."""
        one, two = (each.entry if isinstance(each.entry, dict) else {} for each in (self, other))
        return all((one.get(key) or None) == (two.get(key) or None) for key in ("command", "args", "url"))


def read_definitions(
    folders: ExtensionFolders,
    from_editor: Sequence[Any],
    configured: Mapping[str, McpServerSettings],
    files: Sequence[tuple[ExtensionPath, Path]],
    environ: Mapping[str, str],
) -> tuple[list[ServerDefinition], list[str]]:
    """The editor's, then those in the settings, then those in the files, and problems to tell the user."""
    environ = {"userHome": str(folders.home or Path.home()), "pathSeparator": os.sep, "/": os.sep, **environ}
    found, problems = [], []
    for name, entry in _named(from_editor):
        found.append(ServerDefinition(name, _FROM_EDITOR, partial(_from_editor, entry), entry))
    for name, server in configured.items():
        convert = partial(resolved, server, folders.root, folders.cwd, environ)
        found.append(ServerDefinition(name, _FROM_SETTINGS, convert))
    for place, path in files:
        try:
            for name, entry in _entries(place, path):
                convert = partial(_from_project, entry, place.folder, environ)
                found.append(ServerDefinition(name, str(path), convert, entry))
        except UnusableFile as error:
            problems.append(error.notice(path))
    return found, problems


def _entries(place: ExtensionPath, path: Path) -> list[tuple[str, Any]]:
    if not place.trusted:
        raise UnusableFile("its MCP servers start only in a trusted project. To allow them, run `acp-agent trust`")
    document = read_json_with_comments(place, path)
    if isinstance(document, dict):
        tables = [document[key] for key in ("mcpServers", "servers") if key in document]
        if all(isinstance(table, dict) for table in tables) and (tables or document.keys() <= {"inputs", "$schema"}):
            return [item for table in tables for item in table.items()]
    raise UnusableFile('it needs the form {"mcpServers": {"NAME": {...}}}')


def _from_project(entry: Any, folder: Path, environ: Mapping[str, str]) -> McpServerSettings:
    if isinstance(entry, dict) and (entry.get("disabled") or entry.get("enabled") is False):
        return McpServerSettings(enabled=False)
    server = resolved(validate(McpServerSettings, _common_fields(entry)), folder, folder, environ)
    return replace(server, cwd=str(folder / os.path.expanduser(server.cwd)))


def _from_editor(entry: Any) -> McpServerSettings:
    fields = _common_fields(entry)
    for key in ("env", "headers"):
        if isinstance(pairs := fields.get(key), list):
            if not all(isinstance(pair, dict) and isinstance(pair.get("name"), str) for pair in pairs):
                raise ValueError(f"each item of `{key}` needs a `name` and a `value`")
            fields[key] = {pair["name"]: pair.get("value") for pair in pairs}
    return validate(McpServerSettings, fields)


def _common_fields(entry: Any) -> Json:
    if not isinstance(entry, dict):
        raise ValueError("it is not a JSON object")
    kind = str(entry.get("type") or "stdio").strip().lower()
    if kind not in _TYPES:
        raise ValueError(f"its `type` is “{kind}”, and must be stdio, http or sse")
    fields = {name: entry[key] for key, name in _FIELDS.items() if entry.get(key)} | {"sse": kind == "sse"}
    if isinstance(env := fields.get("env"), dict):
        given = {name: value for name, value in env.items() if value is not None}
        fields["env"] = {name: json.dumps(value) if isinstance(value, bool) else value for name, value in given.items()}
    if isinstance(oauth := fields.get("oauth"), dict):  # `clientId` in Claude Code, `CLIENT_ID` in Cursor
        fields["oauth"] = oauth = {_OAUTH_FIELDS.get(key.lower().replace("_", ""), key): oauth[key] for key in oauth}
        if isinstance(oauth.get("scopes"), str):
            oauth["scopes"] = oauth["scopes"].split()
    return fields


def _named(entries: Sequence[Any]) -> list[tuple[str, Any]]:
    """The editor's entries, each under a name of its own."""
    named: dict[str, Any] = {}
    for number, entry in enumerate(entries, 1):
        name = str((isinstance(entry, dict) and entry.get("name")) or f"server-{number}")
        if named.get(name, entry) != entry:
            name = f"{name}-{number}"
        named[name] = entry
    return list(named.items())
