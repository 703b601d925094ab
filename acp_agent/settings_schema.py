"""Validates a table of settings against the dataclass that declares it.

pydantic-core does the validating. pydantic would derive the same schema, but its import would be a third of the launch.
In `Annotated`, a field's type may be followed by `Constraints`, or by a function that returns the value to keep and
raises ValueError for a wrong one. A check of several fields together goes into `__post_init__`.
"""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache
from types import NoneType
from typing import Annotated, Any, Literal, TypeVar, cast, dataclass_transform, get_args, get_origin

from pydantic_core import CoreSchema, SchemaValidator, core_schema

Table = TypeVar("Table")

_SCHEMAS: dict[Any, Callable[..., CoreSchema]] = {
    Any: core_schema.any_schema,
    bool: core_schema.bool_schema,
    int: core_schema.int_schema,
    float: core_schema.float_schema,
    str: core_schema.str_schema,
    list: core_schema.list_schema,
    dict: core_schema.dict_schema,
    tuple: lambda item, **options: core_schema.tuple_schema([item], variadic_item_index=0, **options),
}


class Constraints:
    """Arguments for the type's schema in pydantic-core, such as `ge`, `le` and `pattern`."""

    def __init__(self, **options: Any) -> None:
        self.options = options


Count = Annotated[int, Constraints(ge=0, le=1000)]
PositiveCount = Annotated[int, Constraints(ge=1, le=1000)]


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings_table(table: type[Table]) -> type[Table]:
    """Without a repr, since it may hold keys. Only the type checker keeps it frozen, which makes the launch faster."""
    return dataclass(kw_only=True, repr=False)(table)


def validate(table: type[Table], values: object, *, strict: bool = False) -> Table:
    """Raises pydantic's ValidationError, which lists every wrong value. Unless `strict`, "5" passes for 5."""
    return cast(Table, _validator(cast(type, table)).validate_python(values, strict=strict))


def field_types(kind: Any) -> dict[str, Any]:
    """Empty if the type is not a table."""
    return {field.name: field.type for field in fields(kind)} if is_dataclass(kind) else {}


@cache
def _validator(table: type) -> SchemaValidator:
    return SchemaValidator(_schema(table))


def _schema(kind: Any, **options: Any) -> CoreSchema:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if is_dataclass(kind):
        return _table_schema(kind)
    if origin is Annotated:
        inner, extra = arguments
        if isinstance(extra, Constraints):
            return _schema(inner, **extra.options)
        return core_schema.no_info_after_validator_function(extra, _schema(inner))
    if origin is Literal:
        return core_schema.literal_schema(list(arguments))
    if NoneType in arguments:
        (inner,) = (each for each in arguments if each is not NoneType)
        return core_schema.nullable_schema(_schema(inner))
    return _SCHEMAS[origin](*(_schema(each) for each in arguments if each is not ...), **options)


def _table_schema(table: Any) -> CoreSchema:
    keys = {
        field.name: core_schema.typed_dict_field(
            _schema(field.type), required=field.default is MISSING and field.default_factory is MISSING
        )
        for field in fields(table)
    }
    given = core_schema.typed_dict_schema(keys, extra_behavior="forbid")
    return core_schema.no_info_after_validator_function(lambda values: table(**values), given)
