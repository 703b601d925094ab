"""Finds a session's MCP servers: in the project's JSON files, in settings, and in what the editor sent."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import ValidationError

from acp_agent.extensions.folders import ExtensionFolders, ExtensionPath, UnusableFile, Unused
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.loop.messages import Json
from acp_agent.settings_schema import validate

PROJECT_FILES = (".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json")  # the earlier one wins
MAX_FILE_BYTES = 1024 * 1024
FROM_SETTINGS, FROM_EDITOR = "the settings", "the editor"

_TYPES = ("stdio", "http", "streamable-http", "streamablehttp", "streamable_http", "sse")
_FIELDS = {key: key for key in ("command", "args", "env", "cwd", "url", "headers", "tools", "oauth")} | {
    "envFile": "env_file",
    "serverUrl": "url",
    "disabledTools": "disabled_tools",
    "auth": "oauth",
}
_OAUTH_FIELDS = {"clientid": "client_id", "clientsecret": "client_secret", "callbackport": "callback_port"}
_OTHER_KNOWN_KEYS = {"type", "disabled", "enabled", "name", "description", "gallery", "version", "_meta"}

_VARIABLE = re.compile(
    r"\$\{(?:(?:env:)?(?P<name>\w+|/)(?::-(?P<default>[^}]*))?|(?P<kind>input|command|config|workspaceFolder):[^}]*)\}"
)
# Strings match first and are kept, so that the `//` of a URL is not taken for a comment.
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|,(?=\s*[]}])')
_ENV_LINE = re.compile(
    r"""[^\S\n]*+(?:(?:export[ \t]+)?(?P<name>[\w.-]+)[ \t]*=(?:[^\S\n]*+"""
    r"""(?:"(?P<double>(?:[^"\\]|\\[\s\S])*+)"|'(?P<single>[^']*+)')|(?![^\S\n]*["'])(?P<bare>[^\n]*+)))?"""
    r"""[^\S\n]*+(?:#[^\n]*+)?(?:\n|\Z)"""
)


@dataclass(slots=True)
class FoundMcpServers:
    servers: dict[str, McpServerSettings] = field(default_factory=dict)  # those to start
    sources: dict[str, str] = field(default_factory=dict)  # where each was defined
    problems: list[str] = field(default_factory=list)  # told to the user when a session opens
    remarks: list[str] = field(default_factory=list)  # what the user chose to leave unused; listed on request


@dataclass(frozen=True, slots=True)
class _Definition:
    name: str
    source: str
    build: Callable[[], McpServerSettings]  # raises ValueError
    entry: Any = None  # as written in JSON


def gather_servers(
    places: ExtensionFolders,
    configured: Mapping[str, McpServerSettings],
    from_editor: Sequence[Any],
    environ: Mapping[str, str],
) -> FoundMcpServers:
    """Blocks on the disk. If a name is used twice, the editor's server wins, then the one in settings."""
    found = FoundMcpServers()
    environ = {"userHome": str(places.home or Path.home()), "pathSeparator": os.sep, "/": os.sep, **environ}
    definitions = [
        *(_Definition(name, FROM_EDITOR, partial(_from_editor, each), each) for name, each in _named(from_editor)),
        *(
            _Definition(name, FROM_SETTINGS, partial(_resolved, server, places.root, places.cwd, environ))
            for name, server in configured.items()
        ),
        *_in_project(places, environ, found.problems),
    ]
    winners: dict[str, _Definition] = {}
    for definition in definitions:
        label = f"MCP server “{definition.name}” from {definition.source}"
        if definition.name in configured and not configured[definition.name].enabled:
            found.remarks.append(f"The {label} is turned off in the settings.")
        elif (winner := winners.setdefault(definition.name, definition)) is definition:
            _add(definition, label, found)
        else:
            is_conflict = winner.source not in (FROM_EDITOR, FROM_SETTINGS) and not _are_alike(winner, definition)
            text = f"The {label} is not used, because the one from {winner.source} has the same name."
            (found.problems if is_conflict else found.remarks).append(Unused(text))
    return found


def _add(definition: _Definition, label: str, found: FoundMcpServers) -> None:
    try:
        server = definition.build()
        if server.enabled and not server.command and not server.url.lower().startswith(("http://", "https://")):
            raise ValueError("it needs a `command`, or a `url` that starts with http:// or https://")
    except ValueError as error:
        found.problems.append(f"Skipped the {label}: {_reason(error)}.")
        return
    if not server.enabled:
        found.remarks.append(f"The {label} is turned off there.")
        return
    found.servers[definition.name], found.sources[definition.name] = server, definition.source
    known = _FIELDS.keys() | _OTHER_KNOWN_KEYS
    if ignored := [f"`{key}`" for key, value in (definition.entry or {}).items() if value and key not in known]:
        found.problems.append(Unused(f"The {label} has keys that have no effect here: {', '.join(ignored)}."))


def _are_alike(one: _Definition, other: _Definition) -> bool:
    """A project often lists the same server once for each editor."""
    entries = [each.entry if isinstance(each.entry, dict) else {} for each in (one, other)]
    return all((entries[0].get(key) or None) == (entries[1].get(key) or None) for key in ("command", "args", "url"))


def _in_project(places: ExtensionFolders, environ: Mapping[str, str], problems: list[str]) -> Iterator[_Definition]:
    for place in places.in_project("."):
        for path in (place.folder / name for name in PROJECT_FILES):
            try:
                for name, entry in _entries(place, path):
                    yield _Definition(name, str(path), partial(_from_project, entry, place.folder, environ), entry)
            except UnusableFile as error:
                problems.append(error.notice(path))


def _entries(place: ExtensionPath, path: Path) -> list[tuple[str, Any]]:
    if not os.path.lexists(path):
        return []
    if not place.trusted:
        raise UnusableFile("its MCP servers start only in a trusted project. To allow them, run `acp-agent trust`")
    text = _STRING_OR_COMMENT.sub(lambda m: m[1] or "\n" * m[0].count("\n"), place.read_whole(path, MAX_FILE_BYTES))
    try:
        text = _STRING_OR_LAST_COMMA.sub(r"\1", text).rstrip() or "{}"
        document = json.loads(text, object_pairs_hook=_unique, parse_float=str)  # an argument 3.10 stays 3.10
    except (ValueError, RecursionError) as error:
        raise UnusableFile(f"it is not valid JSON ({error})") from error
    if isinstance(document, dict):
        tables = [document[key] for key in ("mcpServers", "servers") if key in document]
        if all(isinstance(table, dict) for table in tables) and (tables or document.keys() <= {"inputs", "$schema"}):
            return [item for table in tables for item in table.items()]
    raise UnusableFile('it needs the form {"mcpServers": {"NAME": {...}}}')


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    table: Json = {}
    for key, value in pairs:
        if table.setdefault(key, value) != value:
            raise ValueError(f"the key “{key}” appears twice in one object")
    return table


def _from_project(entry: Any, folder: Path, environ: Mapping[str, str]) -> McpServerSettings:
    if isinstance(entry, dict) and (entry.get("disabled") or entry.get("enabled") is False):
        return McpServerSettings(enabled=False)
    server = _resolved(validate(McpServerSettings, _common_fields(entry)), folder, folder, environ)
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


def _resolved(server: McpServerSettings, workspace: Path, cwd: Path, environ: Mapping[str, str]) -> McpServerSettings:
    """Expand the variables, and read the environment file."""
    folder = str(workspace)
    variables = {**environ, "workspaceFolder": folder, "workspaceRoot": folder, "cwd": str(cwd)}
    variables["workspaceFolderBasename"] = workspace.name
    server = validate(McpServerSettings, _expanded(asdict(server), variables))
    if not server.env_file:
        return server
    return replace(server, env=_read_env_file(cwd / os.path.expanduser(server.env_file)) | server.env)


def _expanded(value: Any, variables: Mapping[str, str]) -> Any:
    def value_of(variable: re.Match[str]) -> str:
        name, default = variable["name"], variable["default"]
        if variable["kind"]:
            advice = "Use ${env:NAME} or `envFile` in its place"
            raise ValueError(f"it needs {variable[0]}, which only the editor can fill in. {advice}")
        if name not in variables and default is None:
            raise ValueError(f"the variable {name} is not set")
        return variables.get(name) or default or ""

    if isinstance(value, dict):
        return {key: _expanded(item, variables) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(_expanded(item, variables) for item in value)
    return _VARIABLE.sub(value_of, value) if isinstance(value, str) else value


def _read_env_file(path: Path) -> dict[str, str]:
    """It may be a secret file such as `.env`, because its values go only to the server."""
    try:
        text = ExtensionPath(path.parent).read_whole(path, MAX_FILE_BYTES)
    except UnusableFile as error:
        raise ValueError(f"its environment file is {path}, and {error}") from error
    values, position = {}, 0
    while position < len(text):
        if not (line := _ENV_LINE.match(text, position)):
            number = text.count("\n", 0, position) + 1
            raise ValueError(f"line {number} of {path} does not have the form NAME=value")
        if line["double"] is not None:
            values[line["name"]] = re.sub(r'\\([n"\\])', lambda m: m[1].replace("n", "\n"), line["double"])
        elif line["name"]:
            values[line["name"]] = line["single"] or re.split(r"\s#", line["bare"] or "", maxsplit=1)[0].strip()
        position = line.end()
    return values


def _reason(error: ValueError) -> str:
    """The message leaves out the values, which may be keys."""
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    message = first["msg"].removeprefix("Value error, ").replace("tuple", "list")
    return f"`{'.'.join(map(str, first['loc']))}`: {message}" if first["loc"] else message
