"""The `[lsp]` section."""

from dataclasses import field
from typing import Annotated, Any

from acp_agent.settings_schema import Constraints, settings_table

Extension = Annotated[str, Constraints(pattern=r"^\.[^./\\]+$", to_lower=True)]


@settings_table
class ServerSettings:
    """One `[lsp.servers.NAME]` table. It names a program to run, so an untrusted project may not supply it."""

    command: Annotated[tuple[Annotated[str, Constraints(min_length=1)], ...], Constraints(min_length=1)]
    extensions: Annotated[tuple[Extension, ...], Constraints(min_length=1)]
    language: str | None = None
    runs_project_code: bool = True
    env: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


@settings_table
class LspSettings:
    enabled: bool = True
    disabled_servers: tuple[str, ...] = ()
    wait_seconds: Annotated[float, Constraints(ge=0, le=60)] = 2
    request_seconds: Annotated[float, Constraints(gt=0, le=600)] = 30
    idle_seconds: Annotated[float, Constraints(gt=0, le=86_400)] = 600
    errors_per_file: Annotated[int, Constraints(ge=1, le=100)] = 8
    servers: dict[str, ServerSettings] = field(default_factory=dict)
