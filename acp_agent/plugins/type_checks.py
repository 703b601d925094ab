"""Checks a plugin's answer against its declared type, to full depth.

A wrong value deep in a message would otherwise fail later, in the store or in every request after it.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from acp_agent.plugins.worker import PluginFault


def checked(value: Any, kind: Any, known: Collection[int] = ()) -> Any:
    """The value, if it is of this type. Objects whose ids are `known` came from the agent, and are not looked into."""
    if problem := _mismatch(value, kind, known):
        raise PluginFault(f"it returned {problem}")
    return value


def _mismatch(value: Any, kind: Any, known: Collection[int]) -> str | None:
    options = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    kind = next((option for option in options if _is_a(value, option)), None)
    if kind is None:
        given = "None" if value is None else type(value).__name__
        return f"{given} in place of {' or '.join(map(_name, options))}"
    if id(value) in known:
        return None
    if get_origin(kind) is dict:
        return None if _is_json(value) else "a dict that is not JSON"
    if get_origin(kind) in (tuple, list, Sequence):
        return next(filter(None, (_mismatch(item, get_args(kind)[0], known) for item in value)), None)
    if isinstance(kind, type) and is_dataclass(kind):
        for field, declared in _fields(kind).items():
            if problem := _mismatch(getattr(value, field), declared, known):
                return f"{problem}, in {_name(kind)}.{field}"
    return None


def _is_a(value: Any, kind: Any) -> bool:
    origin = get_origin(kind) or kind
    if origin is Literal:
        return isinstance(value, str) and value in get_args(kind)
    return isinstance(value, tuple | list if origin is Sequence else origin)


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        return False
    return True


def _name(kind: Any) -> str:
    origin = get_origin(kind) or kind
    if origin is Literal:
        return " or ".join(map(repr, get_args(kind)))
    return {NoneType: "None", Sequence: "list"}.get(origin) or str(origin.__name__)


@cache
def _fields(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind)}
