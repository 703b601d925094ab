"""Which servers a session has: the project's, those in settings, and the editor's."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from acp_agent.extensions.folders import ExtensionFolders, ExtensionPath, UnusableFile
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.loop.messages import Json

MAX_FILE_BYTES = 1024 * 1024
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_TYPES = ("stdio", "http", "streamable-http", "streamablehttp", "sse")
# Strings match first and are kept, so that the `//` of a URL is not taken for a comment.
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|,(?=\s*[]}])')


def gather_servers(
    places: ExtensionFolders,
    configured: Mapping[str, McpServerSettings],
    from_editor: Sequence[Any],
    environ: Mapping[str, str],
) -> tuple[dict[str, McpServerSettings], list[str]]:
    """The servers to start, and problems to tell the user. Blocks on the disk.

    If a name is used twice, the editor's server wins, then the one in settings. Settings can disable any server.
    """
    problems: list[str] = []
    makers: dict[str, tuple[str, Callable[[], McpServerSettings]]] = {}
    for place in reversed(places.in_project(".")):
        path = place.folder / ".mcp.json"
        try:
            for name, entry in _entries(place, path).items():
                makers[name] = str(path), partial(_from_project, entry, place.folder, environ)
        except UnusableFile as error:
            problems.append(error.notice(path))
    for name, server in configured.items():
        makers[name] = "the settings", partial(_expanded, server, environ)
    for name, entry in _by_distinct_name(from_editor).items():
        makers[name] = "the editor", partial(_from_editor, entry)

    servers = {}
    for name, (source, make) in makers.items():
        try:
            if (name not in configured or configured[name].enabled) and (server := make()).enabled:
                servers[name] = _checked(server)
        except ValueError as error:
            problems.append(f"Skipped the MCP server “{name}” from {source}: {_reason(error)}.")
    return servers, problems


def _entries(place: ExtensionPath, path: Path) -> Json:
    if not os.path.lexists(path):
        return {}
    if not place.trusted:
        raise UnusableFile("its MCP servers start only in a trusted project. To allow them, run `acp-agent trust`")
    text = _STRING_OR_COMMENT.sub(lambda m: m[1] or "\n" * m[0].count("\n"), place.read_whole(path, MAX_FILE_BYTES))
    try:
        document = json.loads(_STRING_OR_LAST_COMMA.sub(r"\1", text).rstrip() or "{}")
    except (ValueError, RecursionError) as error:
        raise UnusableFile(f"it is not valid JSON ({error})") from error
    match document:
        case {"mcpServers": dict(entries)} | {"servers": dict(entries)}:
            return entries
        case _ if document == {}:
            return {}
        case _:
            raise UnusableFile('it needs the form {"mcpServers": {"NAME": {...}}}')


def _from_project(entry: Any, folder: Path, environ: Mapping[str, str]) -> McpServerSettings:
    fields = _common_fields(entry)
    server = McpServerSettings(**fields, enabled=not entry.get("disabled") and entry.get("enabled") is not False)
    if not server.enabled:
        return server
    server = _expanded(server, {"workspaceFolder": str(folder), **environ})
    return server.model_copy(update={"cwd": str(folder / os.path.expanduser(server.cwd))})


def _from_editor(entry: Any) -> McpServerSettings:
    fields = _common_fields(entry)
    for key in ("env", "headers"):
        if isinstance(pairs := fields.get(key), list):
            if not all(isinstance(pair, dict) and isinstance(pair.get("name"), str) for pair in pairs):
                raise ValueError(f"each item of `{key}` needs a `name` and a `value`")
            fields[key] = {pair["name"]: pair.get("value") for pair in pairs}
    return McpServerSettings(**fields)


def _common_fields(entry: Any) -> Json:
    """Other keys belong to other programs that read the same entry."""
    if not isinstance(entry, dict):
        raise ValueError("it is not a JSON object")
    kind = str(entry.get("type") or "stdio").lower()
    if kind not in _TYPES:
        raise ValueError(f"its `type` is “{kind}”, and must be stdio, http or sse")
    keys = ("command", "args", "env", "cwd", "url", "headers")
    return {key: entry[key] for key in keys if entry.get(key)} | {"sse": kind == "sse"}


def _by_distinct_name(entries: Sequence[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for number, entry in enumerate(entries, 1):
        name = str((isinstance(entry, dict) and entry.get("name")) or f"server-{number}")
        if named.get(name, entry) != entry:
            name = f"{name}-{number}"
        named[name] = entry
    return named


def _expanded(server: McpServerSettings, environ: Mapping[str, str]) -> McpServerSettings:
    def value_of(variable: re.Match[str]) -> str:
        name, default = variable.groups()
        if name not in environ and default is None:
            raise ValueError(f"the variable {name} is not set")
        return environ.get(name) or default or ""

    expand = partial(_VARIABLE.sub, value_of)
    return server.model_copy(
        update={key: expand(getattr(server, key)) for key in ("command", "cwd", "url")}
        | {key: {name: expand(value) for name, value in getattr(server, key).items()} for key in ("env", "headers")}
        | {"args": tuple(map(expand, server.args))}
    )


def _checked(server: McpServerSettings) -> McpServerSettings:
    if not server.command and not server.url.lower().startswith(("http://", "https://")):
        raise ValueError("it needs a `command`, or a `url` that starts with http:// or https://")
    return server


def _reason(error: ValueError) -> str:
    """The message leaves out the values, which may be keys."""
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    message = first["msg"].removeprefix("Value error, ").replace("tuple", "list")
    return f"`{'.'.join(map(str, first['loc']))}`: {message}" if first["loc"] else message
