"""A `[clients."NAME"]` table, which overrides that editor's profile. None keeps the profile's value."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

RequestShows: TypeAlias = Literal["everything", "one-diff", "title"]


class ClientSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    reads: bool | None = None
    writes: bool | None = None
    terminal: bool | None = None
    restores_format: bool | None = None
    plain_only: bool | None = None
    adds_blank_line: bool | None = None
    request_shows: RequestShows | None = None
    diff_command: str | None = None
    one_option_per_kind: bool | None = None
    shows_output: bool | None = None
    idle_updates: bool | None = None
    wraps_titles: bool | None = None
    names_diffs: bool | None = None
    follows_reads: bool | None = None
    slow_to_listen: bool | None = None
