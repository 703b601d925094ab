"""One `[mcp.NAME]` table. The editor's servers and those in a project's JSON files are converted to this form."""

from fnmatch import fnmatchcase
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

_STRICT = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)


class OAuthSettings(BaseModel):
    """Only needed where the authorization server does not let clients register themselves."""

    model_config = _STRICT

    client_id: str = ""
    client_secret: str = Field(default="", repr=False)
    scopes: tuple[str, ...] = ()
    callback_port: int = Field(default=0, ge=0, le=65535)


class McpServerSettings(BaseModel):
    model_config = _STRICT

    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default={}, repr=False)
    env_file: str = ""
    cwd: str = ""
    url: str = Field(default="", repr=False)
    headers: dict[str, str] = Field(default={}, repr=False)
    oauth: OAuthSettings = Field(default_factory=OAuthSettings.model_construct)
    sse: bool = False
    tools: tuple[str, ...] = ("*",)
    disabled_tools: tuple[str, ...] = ()
    timeout: float = Field(default=120, gt=0, le=86400)
    enabled: bool = True

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if self.enabled and bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        return self

    @property
    def uses_oauth(self) -> bool:
        """A token from OAuth would replace the user's own `Authorization` header, or the password in the URL."""
        has_header = any(name.lower() == "authorization" for name in self.headers)
        return bool(self.url) and not has_header and "@" not in self.url.partition("//")[2].partition("/")[0]

    def selects(self, tool: str) -> bool:
        is_wanted = any(fnmatchcase(tool, pattern) for pattern in self.tools)
        return is_wanted and not any(fnmatchcase(tool, pattern) for pattern in self.disabled_tools)
