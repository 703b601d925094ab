"""Reads today's public names and settings in the form in which `surface.py` lists the released ones."""

import dataclasses
import inspect
import typing


def arguments(function):
    """Each argument in order, as `name`, `name=default`, or with a leading `*` where it is keyword-only."""
    described = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name != "self":
            star = "*" if parameter.kind is parameter.KEYWORD_ONLY else ""
            described.append(star + name + _default(parameter.default))
    return described


def _default(value):
    if value is inspect.Parameter.empty:
        return ""
    return f"={value!r}" if isinstance(value, bool | int | float | str | None) or value == () else "=..."


def members(cls):
    """The arguments of the constructor and of each public method. A field or a property has None."""
    found = {"__init__": arguments(cls.__init__)} if inspect.isfunction(cls.__init__) else {}
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    inherited = dir(Exception) if issubclass(cls, Exception) else ()
    for name in (*fields, *dir(cls)):
        if not name.startswith("_") and name not in inherited:
            is_method = name not in fields and inspect.isroutine(getattr(cls, name))
            found[name] = arguments(getattr(cls, name)) if is_method else None
    return found


def alternatives(union):
    return [getattr(each, "__name__", each) for each in typing.get_args(union)]


def setting_paths(model, prefix=""):
    """A table of named tables counts as one setting, and its fields follow under `NAME`."""
    for field in dataclasses.fields(model):
        if dataclasses.is_dataclass(field.type):
            yield from setting_paths(field.type, f"{prefix}{field.name}.")
            continue
        yield prefix + field.name
        for table in filter(dataclasses.is_dataclass, typing.get_args(field.type)):
            yield from setting_paths(table, f"{prefix}{field.name}.NAME.")
