"""The `[sandbox]` section."""

import os
import re
from typing import Annotated

from acp_agent.settings_schema import Constraints, settings_table


def _absolute(path: str) -> str:
    if not os.path.isabs(os.path.expanduser(path)) or "*" in path:
        raise ValueError(f"{path!r} must start with / or ~/ and contain no wildcard")
    return path


def _host(host: str) -> str:
    if not re.fullmatch(r"(\*|(\*\.)?[\w.-]+|\[[0-9a-fA-F:.]+\])(:\d+)?", host):
        raise ValueError(f'{host!r} is not a host; write it as "example.com", "*.example.com" or "example.com:8443"')
    return host.lower()


@settings_table
class SandboxSettings:
    enabled: bool = True
    read: tuple[Annotated[str, _absolute], ...] = ()
    write: tuple[Annotated[str, _absolute], ...] = ()
    hosts: tuple[Annotated[str, _host], ...] = ()
    ports: tuple[Annotated[int, Constraints(ge=1, le=65535)], ...] = ()
    env: tuple[str, ...] = ()
    outside: tuple[str, ...] = ()
