"""The one rule by which a Python value becomes JSON, as a payload or as a result."""

import dataclasses
import json
from collections.abc import Mapping
from datetime import date, time
from enum import Enum
from typing import Any

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def to_json(value: object) -> str:
    """Raises TypeError or ValueError, naming the type or the value that JSON cannot hold."""
    try:
        return _encode(value)
    except TypeError:
        return _encode(_plain(value))


def is_dataclass_instance(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _plain(value: Any) -> Any:
    from decimal import Decimal  # most publishes need neither import
    from uuid import UUID

    if isinstance(value, Enum):
        return _plain(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | Decimal):
        return str(value)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        members = {_plain_key(key): _plain(each) for key, each in value.items()}
        if len(members) < len(value):
            raise ValueError("two keys of a mapping are the same in JSON")
        return members
    if is_dataclass_instance(value):
        return {each.name: _plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    raise TypeError(f"the type {type(value).__name__} has no form in JSON")


def _plain_key(key: object) -> object:
    if isinstance(plain := _plain(key), list | dict):
        raise TypeError(f"the type {type(key).__name__} cannot be a key in JSON")
    return plain
