"""Finds a session's MCP servers, and converts the forms that editors and other agents use to our settings."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache, partial
from io import StringIO
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import ValidationError

from acp_agent.extensions.claude_settings import PROJECT_SETTINGS, outer_settings, read_settings, user_folder
from acp_agent.extensions.folders import ExtensionFolders, UnusableFile, Unused, read_json_object, skipping
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.json_values import table
from acp_agent.loop.messages import Json
from acp_agent.settings_schema import validate

Environ = Mapping[str, str]
_PROJECT_FILES = (".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json")  # the earlier one wins
_REJECTING_KEYS = ("disabledMcpjsonServers", "disabledMcpServers", "deniedMcpServers")
_FROM_SETTINGS, _FROM_EDITOR = "the settings", "the editor"
_TYPES = ("stdio", "http", "streamable-http", "streamablehttp", "streamable_http", "sse")
_FIELDS = {key: key for key in ("command", "args", "env", "cwd", "url", "headers", "tools", "oauth")}
_FIELDS |= {"envFile": "env_file", "serverUrl": "url", "disabledTools": "disabled_tools", "auth": "oauth"}
_OAUTH_FIELDS = {"clientid": "client_id", "clientsecret": "client_secret", "callbackport": "callback_port"}
_KNOWN_KEYS = {*_FIELDS, "type", "disabled", "enabled", "name", "description", "gallery", "version", "_meta"}
_VARIABLE = (
    r"\$\{(?:(?:env:)?(?P<name>\w+|/)(?::-(?P<default>[^}]*))?|(?P<kind>input|command|config|workspaceFolder):[^}]*)\}"
)


@dataclass(slots=True)
class FoundMcpServers:
    servers: dict[str, McpServerSettings] = field(default_factory=dict)  # those to start
    sources: dict[str, str] = field(default_factory=dict)  # where each was defined
    problems: list[str] = field(default_factory=list)  # told to the user when a session opens
    remarks: list[str] = field(default_factory=list)  # what the user chose to leave unused; listed on request


class ServerDefinition(NamedTuple):
    name: str
    source: str
    entry: Any  # as written in JSON, or from the settings
    folder: Path | None = None  # of a project's file

    @property
    def label(self) -> str:
        return f"MCP server “{self.name}” from {self.source}"

    @property
    def target(self) -> tuple[list[Any], str]:
        """Its command line and its URL, as written."""
        entry = table(self.entry)
        args = entry["args"] if isinstance(entry.get("args"), list) else []
        return [entry.get("command"), *args], str(entry.get("url")).lower()

    def is_named_by(self, item: object) -> bool:
        """`item` is from one of Claude Code's lists of rejected servers."""
        if not isinstance(item, dict):
            return str(item).strip().lower() == self.name.lower()
        command, url = self.target
        has_url = "serverUrl" in item and fnmatchcase(url, str(item["serverUrl"]).lower())
        return has_url or item.get("serverName") == self.name or item.get("serverCommand") == command


def gather_servers(
    folders: ExtensionFolders, configured: Mapping[str, McpServerSettings], from_editor: Sequence[Any], environ: Environ
) -> FoundMcpServers:
    """Blocks on the disk. If a name is used twice, the editor's server wins, then the one in settings."""
    found = FoundMcpServers()
    winners: dict[str, ServerDefinition] = {}
    of_editor = [ServerDefinition(str(table(each).get("name", "unnamed")), _FROM_EDITOR, each) for each in from_editor]
    of_settings = [ServerDefinition(name, _FROM_SETTINGS, server) for name, server in configured.items()]
    for each in chain(of_editor, of_settings, _of_project(folders, found.problems)):
        if each.name in configured and not configured[each.name].enabled:
            found.remarks.append(f"The {each.label} is turned off in the settings.")
        elif (winner := winners.setdefault(each.name, each)) is not each:
            # A project often lists the same server once for each editor, and the user's own may replace it on purpose.
            is_conflict = (winner.folder or winner.source == each.source) and winner.target != each.target
            text = f"The {each.label} is not used, because the one from {winner.source} has the same name."
            (found.problems if is_conflict else found.remarks).append(Unused(text))
        elif table(each.entry).get("disabled") or table(each.entry).get("enabled") is False:
            found.remarks.append(f"The {each.label} is turned off there.")
        else:
            _add(each, folders, environ, found)
    return found


def _add(each: ServerDefinition, folders: ExtensionFolders, environ: Environ, found: FoundMcpServers) -> None:
    """What is wrong with a server is told without its values, which may be keys."""
    try:
        found.servers[each.name], found.sources[each.name] = _settings(each, folders, environ), each.source
    except ValidationError as error:
        first = error.errors()[0]
        key = f"`{'.'.join(map(str, first['loc']))}`: " if first["loc"] else ""
        message = first["msg"].removeprefix("Value error, ").replace("tuple", "list")
        found.problems.append(f"Skipped the {each.label}: {key}{message}.")
    except ValueError as error:
        found.problems.append(f"Skipped the {each.label}: {error}.")
    else:
        given = table(each.entry).items()
        if ignored := ", ".join(f"`{key}`" for key, value in given if value and key not in _KNOWN_KEYS):
            found.problems.append(Unused(f"The {each.label} has keys that have no effect here: {ignored}."))


def _of_project(folders: ExtensionFolders, problems: list[str]) -> Iterator[ServerDefinition]:
    rejections = cache(partial(_rejections, folders))
    for folder, file in product(folders.project_folders, _PROJECT_FILES):
        with skipping(path := folder / file, problems):
            for name, entry in _entries(path, folders.trusted) if os.path.lexists(path) else ():
                listed = ServerDefinition(name, str(path), entry, folder)
                if source := next((source for source, each in rejections() if listed.is_named_by(each)), None):
                    problems.append(Unused(f"The {listed.label} is not started: it is rejected in {source}."))
                else:
                    yield listed


def _rejections(folders: ExtensionFolders) -> list[tuple[Path, object]]:
    """The servers that the user or their organisation turned down in Claude Code. Raises UnusableFile."""
    state = [folder / ".claude.json" for folder in user_folder(folders.environ, "", "CLAUDE_CONFIG_DIR")]
    of_project = [folder / name for folder in folders.project_folders for name in PROJECT_SETTINGS]
    found: list[tuple[Path, object]] = []
    for path in (*of_project, *outer_settings(folders.environ), *state):
        try:
            content = read_settings(path)
            tables = [content, *(content.get("projects", {}).get(it.as_posix(), {}) for it in folders.project_folders)]
            lists = [section.get(key) or [] for section in tables for key in _REJECTING_KEYS]
        except (UnusableFile, AttributeError) as error:
            raise UnusableFile(f"{path} may reject its servers, and {error}") from error
        found += [(path, item) for items in lists for item in (items if isinstance(items, list) else [items])]
    return found


def _entries(path: Path, trusted: bool) -> list[tuple[str, Any]]:
    if not trusted:
        raise UnusableFile("its MCP servers start only in a trusted project. To allow them, run `acp-agent trust`")
    # The model never sees this file, so a rule that hides it does not apply. An argument 3.10 stays 3.10.
    document = read_json_object(path, parse_float=str)
    tables = [document[key] for key in ("mcpServers", "servers") if key in document]
    if all(isinstance(section, dict) for section in tables) and (tables or document.keys() <= {"inputs", "$schema"}):
        return [item for section in tables for item in section.items()]
    raise UnusableFile('it needs the form {"mcpServers": {"NAME": {...}}}')


def _settings(definition: ServerDefinition, folders: ExtensionFolders, environ: Environ) -> McpServerSettings:
    """With the values of its `${...}` variables and of its environment file. Raises ValueError."""
    fields = asdict(definition.entry) if definition.source == _FROM_SETTINGS else _fields(definition.entry)
    root, cwd = definition.folder or folders.root, definition.folder or folders.cwd
    if definition.source != _FROM_EDITOR:  # it has filled them in
        variables = {"userHome": str(folders.home or os.path.expanduser("~")), "pathSeparator": os.sep, "/": os.sep}
        variables |= {**environ, "workspaceFolder": str(root), "workspaceRoot": str(root), "cwd": str(cwd)}
        fields = _expanded(fields, variables | {"workspaceFolderBasename": root.name})
    server = validate(McpServerSettings, fields)
    if not server.command and not server.url.lower().startswith(("http://", "https://")):
        raise ValueError("it needs a `command`, or a `url` that starts with http:// or https://")
    env = _read_env_file(cwd / os.path.expanduser(server.env_file), folders) if server.env_file else {}
    return replace(server, env=env | server.env, cwd=str(cwd / os.path.expanduser(server.cwd)))


def _fields(entry: Any) -> Json:
    """An entry in JSON, with the names and forms of our settings."""
    if not isinstance(entry, dict):
        raise ValueError("it is not a JSON object")
    kind = str(entry.get("type") or "stdio").strip().lower()
    if kind not in _TYPES:
        raise ValueError(f"its `type` is “{kind}”, and must be stdio, http or sse")
    fields = {name: entry[key] for key, name in _FIELDS.items() if entry.get(key)} | {"sse": kind == "sse"}
    for key in ("env", "headers"):
        if isinstance(pairs := fields.get(key), list):  # as in ACP
            if not all(isinstance(table(pair).get("name"), str) for pair in pairs):
                raise ValueError(f"each item of `{key}` needs a `name` and a `value`")
            fields[key] = {pair["name"]: pair.get("value") for pair in pairs}
    if isinstance(env := fields.get("env"), dict):
        given = {name: value for name, value in env.items() if value is not None}
        fields["env"] = {name: json.dumps(value) if isinstance(value, bool) else value for name, value in given.items()}
    if isinstance(oauth := fields.get("oauth"), dict):  # `clientId` in Claude Code, `CLIENT_ID` in Cursor
        fields["oauth"] = oauth = {_OAUTH_FIELDS.get(key.lower().replace("_", ""), key): oauth[key] for key in oauth}
        if isinstance(oauth.get("scopes"), str):
            oauth["scopes"] = oauth["scopes"].split()
    return fields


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
    if isinstance(value, list | tuple):
        return tuple(_expanded(item, variables) for item in value)
    return re.sub(_VARIABLE, value_of, value) if isinstance(value, str) else value


def _read_env_file(path: Path, folders: ExtensionFolders) -> dict[str, str]:
    """It may be a secret file such as `.env`, because its values go only to the server."""
    from dotenv.parser import parse_stream  # few servers have such a file

    try:
        text = folders.in_config(".").read_whole(path)  # like a file of our own, which no rule hides
    except UnusableFile as error:
        raise ValueError(f"its environment file is {path}, and {error}") from error
    # The library would read the `\t` of "C:\tools" as a tab, so such a backslash passes through it as a NUL.
    text, values = re.sub(r"(\\\\)|\\(?=[abfrtv'])", lambda found: found[1] or "\0", text), {}
    for line in parse_stream(StringIO(text)):  # `dotenv_values` would skip a bad line
        if line.error or (line.key and line.value is None):
            number = line.original.line + line.original.string.removesuffix(line.original.string.lstrip()).count("\n")
            raise ValueError(f"line {number} of {path} does not have the form NAME=value")
        if line.key:
            values[line.key] = (line.value or "").replace("\0", "\\")
    return values
