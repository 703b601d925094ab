"""Fills in what a server's definition leaves open: its `${...}` variables and its environment file."""

import os
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from acp_agent.extensions.folders import ExtensionPath, UnusableFile
from acp_agent.extensions.mcp.settings import McpServerSettings
from acp_agent.settings_schema import validate

_MAX_FILE_BYTES = 1024 * 1024
_VARIABLE = re.compile(
    r"\$\{(?:(?:env:)?(?P<name>\w+|/)(?::-(?P<default>[^}]*))?|(?P<kind>input|command|config|workspaceFolder):[^}]*)\}"
)
_ENV_LINE = re.compile(
    r"""[^\S\n]*+(?:(?:export[ \t]+)?(?P<name>[\w.-]+)[ \t]*=(?:[^\S\n]*+"""
    r"""(?:"(?P<double>(?:[^"\\]|\\[\s\S])*+)"|'(?P<single>[^']*+)')|(?![^\S\n]*["'])(?P<bare>[^\n]*+)))?"""
    r"""[^\S\n]*+(?:#[^\n]*+)?(?:\n|\Z)"""
)


def resolved(server: McpServerSettings, workspace: Path, cwd: Path, environ: Mapping[str, str]) -> McpServerSettings:
    """Raises ValueError."""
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
        text = ExtensionPath(path.parent).read_whole(path, _MAX_FILE_BYTES)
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
