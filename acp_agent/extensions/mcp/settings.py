"""One `[mcp.NAME]` table. The editor's servers and those of `.mcp.json` take this form too."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class McpServerSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)

    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    cwd: str = ""
    url: str = Field(default="", repr=False)
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    sse: bool = False
    timeout: float = Field(default=120, gt=0, le=86400)
    enabled: bool = True

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if self.enabled and bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        return self
