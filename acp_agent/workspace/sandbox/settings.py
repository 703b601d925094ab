"""The `[sandbox]` section."""

import os
import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


def _absolute(path: str) -> str:
    if not os.path.isabs(os.path.expanduser(path)) or "*" in path:
        raise ValueError(f"{path!r} must start with / or ~/ and contain no wildcard")
    return path


def _host(host: str) -> str:
    if not re.fullmatch(r"(\*|(\*\.)?[\w.-]+|\[[0-9a-fA-F:.]+\])(:\d+)?", host):
        raise ValueError(f'{host!r} is not a host; write it as "example.com", "*.example.com" or "example.com:8443"')
    return host.lower()


class SandboxSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    enabled: bool = True
    read: tuple[Annotated[str, AfterValidator(_absolute)], ...] = ()
    write: tuple[Annotated[str, AfterValidator(_absolute)], ...] = ()
    hosts: tuple[Annotated[str, AfterValidator(_host)], ...] = ()
    ports: tuple[Annotated[int, Field(ge=1, le=65535)], ...] = ()
    env: tuple[str, ...] = ()
    outside: tuple[str, ...] = ()
