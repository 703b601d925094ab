"""Checks a request body against the request type of the vendor's SDK, so that our own fake is not the only judge."""

import json
import types
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

_TYPES = {
    "anthropic": "anthropic.types.message_create_params:MessageCreateParamsStreaming",
    "responses": "openai.types.responses.response_create_params:ResponseCreateParamsStreaming",
    "chat": "openai.types.chat.completion_create_params:CompletionCreateParamsStreaming",
}
# What other vendors add to a format, which its own SDK does not know.
_EXTRA_KEYS = {
    "chat": {"reasoning", "reasoning_content", "reasoning_details", "extra_content", "thinking", "cache_control"},
    "anthropic": {"anthropic_version"},
}


def misfit(api, body):
    """The first place where the body departs from the type, or None."""
    if api == "gemini":
        return _gemini_misfit(body)
    module, name = _TYPES[api].split(":")
    return next(_faults(body, getattr(import_module(module), name), "body", _EXTRA_KEYS.get(api, ())), None)


def _gemini_misfit(body):
    from google.genai import types as gemini

    kinds = {"contents": gemini.Content, "systemInstruction": gemini.Content, "tools": gemini.Tool}
    kinds |= {"toolConfig": gemini.ToolConfig, "generationConfig": gemini.GenerationConfig}
    try:
        for key in body.keys() - {"model"}:
            for value in body[key] if isinstance(body[key], list) else [body[key]]:
                kinds[key].model_validate_json(json.dumps(value))
    except (ValueError, KeyError) as error:
        return repr(error)
    return None


@cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def _faults(value, kind, where, extra):
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        yield from _faults(value, arguments[0], where, extra)
    elif origin in (Union, types.UnionType):
        is_mistral_chunk = "thinking" in extra and isinstance(value, dict) and value.get("type") == "thinking"
        faults = []
        for option in arguments:
            faults.append(next(_faults(value, option, where, extra), None))
            if faults[-1] is None or is_mistral_chunk:
                return
        yield max(faults, key=lambda fault: fault.partition(" ")[0].count("."))
    elif is_typeddict(kind) and isinstance(value, dict):
        fields = _fields(kind)
        yield from (f"{where} lacks {key}" for key in fields.keys() - value if get_origin(fields[key]) is Required)
        yield from (f"{where} has the unknown key {key}" for key in value.keys() - fields - set(extra))
        for key in value.keys() & fields:
            yield from _faults(value[key], fields[key], f"{where}.{key}", extra)
    elif origin is Literal:
        yield from [f"{where} may not be {value!r}"] * (value not in arguments)
    elif origin and not issubclass(origin, Mapping) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _faults(item, arguments[0], f"{where}.{index}", extra)
    elif (
        is_typeddict(kind)
        or (origin and not issubclass(origin, Mapping))
        or (kind is not Any and not isinstance(value, (int, float) if kind is float else origin or kind))
    ):
        yield f"{where} is not a {kind}"
