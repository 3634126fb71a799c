"""Dataclasses to JSON and back, for the timed process, which may have no pydantic."""

import json
from dataclasses import asdict, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints


def to_json(instance: Any) -> str:
    return json.dumps(asdict(instance), default=str)


def from_plain(kind: Any, value: Any) -> Any:
    """Convert parsed JSON to the annotated type. It validates nothing."""
    if value is None:
        return None
    if isinstance(kind, UnionType):  # only ever `X | None`
        return from_plain(get_args(kind)[0], value)
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        return kind(**{name: from_plain(hints[name], each) for name, each in value.items()})
    if get_origin(kind) is list:
        return [from_plain(get_args(kind)[0], each) for each in value]
    return kind(value) if kind is Path or get_origin(kind) is tuple else value
