"""Converts Python values to JSON, for payloads and results. See docs/reference/python.md."""

import dataclasses
import json
from collections.abc import Mapping
from datetime import date, time
from enum import Enum
from typing import Any

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def to_json(value: object) -> str:
    """Raises a `TypeError` or `ValueError` that names what JSON cannot represent."""
    try:
        return _encode(value)
    except TypeError:
        return _encode(_to_json_types(value))


def is_dataclass_instance(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _to_json_types(value: Any) -> Any:
    """Convert a value, at every depth, to the types that the `json` module can encode."""
    from decimal import Decimal  # imported late, because most publishes never get here
    from uuid import UUID

    if isinstance(value, Enum):
        return _to_json_types(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | Decimal):
        return str(value)
    if isinstance(value, list | tuple):
        return list(map(_to_json_types, value))
    if isinstance(value, Mapping):
        members = {_to_json_key(key): _to_json_types(item) for key, item in value.items()}
        if len(members) < len(value):
            raise ValueError("two keys of a mapping are the same in JSON")
        return members
    if is_dataclass_instance(value):
        names = (field.name for field in dataclasses.fields(value))
        return {name: _to_json_types(getattr(value, name)) for name in names}
    raise TypeError(f"the type {type(value).__name__} has no form in JSON")


def _to_json_key(key: object) -> object:
    converted = _to_json_types(key)
    if isinstance(converted, list | dict):
        raise TypeError(f"the type {type(key).__name__} cannot be a key in JSON")
    return converted
