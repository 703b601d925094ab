"""The `[plugins]` table."""

from pydantic import BaseModel, ConfigDict, Field


class PluginSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    disabled: tuple[str, ...] = ()
    load_seconds: float = Field(default=10, gt=0, le=600)
    hook_seconds: float = Field(default=30, gt=0, le=600)
    work_seconds: float = Field(default=300, gt=0, le=600)
