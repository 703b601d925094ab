"""The `[lsp]` section."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, JsonValue

Extension = Annotated[str, Field(pattern=r"^\.[^./\\]+$")]


class ServerSettings(BaseModel):
    """One `[lsp.servers.NAME]` table. It names a program to run, so an untrusted project may not supply it."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    command: tuple[Annotated[str, Field(min_length=1)], ...] = Field(min_length=1)
    extensions: tuple[Extension, ...] = Field(min_length=1)
    language: str | None = None
    runs_project_code: bool = True
    env: dict[str, str] = {}
    options: dict[str, JsonValue] = {}


class LspSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    enabled: bool = True
    disabled_servers: tuple[str, ...] = ()
    wait_seconds: float = Field(default=2, ge=0, le=60)
    request_seconds: float = Field(default=30, gt=0, le=600)
    idle_seconds: float = Field(default=600, gt=0, le=86_400)
    errors_per_file: int = Field(default=8, ge=1, le=100)
    servers: dict[str, ServerSettings] = {}
