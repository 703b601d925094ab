"""Reads a request's params. Unknown members are ignored, as the protocol asks."""

import re
from pathlib import Path
from typing import Any, TypeVar

from acp_agent.acp.rpc import Params
from acp_agent.json_values import table
from acp_agent.session.base import BadInput, SessionSpec

T = TypeVar("T")
_KINDS: dict[type, str] = {str: "a string", list: "a list", dict: "an object"}


def text(params: Params, key: str) -> str:
    if not isinstance(value := params.get(key), str):
        raise BadInput(f"`{key}` must be a string.")
    return value


def optional(params: Params, key: str, kind: type[T]) -> T | None:
    if (value := params.get(key)) is None or isinstance(value, kind):
        return value
    raise BadInput(f"`{key}` must be {_KINDS[kind]}.")


def message_id(params: Params) -> str | None:
    if (given := optional(params, "messageId", str)) is not None and not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", given):
        raise BadInput("`messageId` must be 1 to 64 letters, digits, dashes or underscores.")
    return given


def path(params: Params, key: str) -> Path:
    return absolute_path(params.get(key), key)


def paths(params: Params, key: str) -> list[Path] | None:
    names = optional(params, key, list)
    return names and [absolute_path(name, key) for name in names]


def absolute_path(value: Any, key: str) -> Path:
    if not isinstance(value, str) or "\0" in value or not Path(value).is_absolute():
        raise BadInput(f"`{key}` must be an absolute path.")
    return Path(value)


def session_spec(params: Params) -> SessionSpec:
    cwd = path(params, "cwd")
    if not cwd.is_dir():
        raise BadInput(f"The folder {cwd} does not exist. Open a project first.")
    others = tuple(paths(params, "additionalDirectories") or ())
    return SessionSpec(cwd, others, optional(params, "mcpServers", list) or [], _system_prompt(params), long_cache=True)


def blocks(params: Params, key: str) -> list[Params]:
    value = params.get(key)
    if not isinstance(value, list) or not all(isinstance(block, dict) for block in value):
        raise BadInput(f"`{key}` must be a list of content blocks.")
    for block in value:
        if text(block, "type") == "text":
            text(block, "text")
    return [{name: member for name, member in block.items() if name != "_meta"} for block in value]


def _system_prompt(params: Params) -> str | None:
    if params.get("systemPrompt") is None:
        return None
    given = table(params, "systemPrompt")
    if given.get("mode") != "append":
        raise BadInput('The only `mode` of `systemPrompt` that is supported is "append".')
    content = blocks(given, "content")
    if any(block["type"] != "text" for block in content):
        raise BadInput("`systemPrompt` takes only text blocks.")
    return "\n\n".join(block["text"] for block in content)
