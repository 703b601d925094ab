"""Finds a session's MCP servers: in the project's JSON files, in settings, and in what the editor sent."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from acp_agent.extensions.folders import ExtensionFolders, Unused
from acp_agent.extensions.mcp.settings import McpServerSettings

if TYPE_CHECKING:
    from acp_agent.extensions.mcp.definitions import ServerDefinition

_PROJECT_FILES = (".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json")  # the earlier one wins


@dataclass(slots=True)
class FoundMcpServers:
    servers: dict[str, McpServerSettings] = field(default_factory=dict)  # those to start
    sources: dict[str, str] = field(default_factory=dict)  # where each was defined
    problems: list[str] = field(default_factory=list)  # told to the user when a session opens
    remarks: list[str] = field(default_factory=list)  # what the user chose to leave unused; listed on request


def gather_servers(
    folders: ExtensionFolders,
    configured: Mapping[str, McpServerSettings],
    from_editor: Sequence[Any],
    environ: Mapping[str, str],
) -> FoundMcpServers:
    """Blocks on the disk. If a name is used twice, the editor's server wins, then the one in settings."""
    found = FoundMcpServers()
    candidates = ((place, place.folder / name) for place in folders.in_project(".") for name in _PROJECT_FILES)
    files = [(place, path) for place, path in candidates if os.path.lexists(path)]
    if not (from_editor or configured or files):
        return found
    from acp_agent.extensions.mcp.definitions import read_definitions

    definitions, found.problems = read_definitions(folders, from_editor, configured, files, environ)
    winners: dict[str, ServerDefinition] = {}
    for definition in definitions:
        if definition.name in configured and not configured[definition.name].enabled:
            found.remarks.append(f"The {definition.label} is turned off in the settings.")
        elif (winner := winners.setdefault(definition.name, definition)) is definition:
            _add(definition, found)
        else:
            is_conflict = winner.is_from_project and not winner.is_like(definition)
            text = f"The {definition.label} is not used, because the one from {winner.source} has the same name."
            (found.problems if is_conflict else found.remarks).append(Unused(text))
    return found


def _add(definition: ServerDefinition, found: FoundMcpServers) -> None:
    try:
        server = definition.settings()
    except ValueError as error:
        found.problems.append(f"Skipped the {definition.label}: {error}.")
        return
    if not server.enabled:
        found.remarks.append(f"The {definition.label} is turned off there.")
        return
    found.servers[definition.name], found.sources[definition.name] = server, definition.source
    if ignored := ", ".join(f"`{key}`" for key in definition.ignored_keys):
        found.problems.append(Unused(f"The {definition.label} has keys that have no effect here: {ignored}."))
