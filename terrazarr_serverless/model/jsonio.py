"""Strict JSON, and frozen dataclasses to and from it."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import functools
import hashlib
import json
import math
import types
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from ..errors import Refused
from . import limits

T = TypeVar("T")


def strict(value: Any, depth: int = 0) -> Any:
    """`value` in plain JSON types. NaN and the infinities become strings, as zarr spells them."""
    if depth > limits.NESTING:
        raise Refused(
            f"An attribute is nested more than {limits.NESTING} deep: flatten or remove it."
        )
    if value is None or type(value) in (str, int, bool):
        return value
    if hasattr(value, "dtype") and hasattr(value, "tolist"):
        plain = (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
        return strict(float(plain) if hasattr(plain, "dtype") else plain, depth)
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, complex):
        return [strict(value.real), strict(value.imag)]
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return {field.name: strict(getattr(value, field.name), depth) for field in fields}
    if isinstance(value, Mapping):
        return {str(key): strict(item, depth + 1) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return strict(sorted(value, key=str), depth)
    if isinstance(value, list | tuple | range):
        return [strict(item, depth + 1) for item in value]
    return str(value)


def dumps(value: Any) -> bytes:
    return json.dumps(strict(value), allow_nan=False, separators=(",", ":")).encode()


def fingerprint(value: Any) -> str:
    """A short hash that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(strict(value), sort_keys=True).encode()).hexdigest()[:32]


def load(kind: type[T], value: Any) -> T:
    """Rebuild a dataclass, and the dataclasses and tuples in it, from parsed JSON."""
    return _load(kind, value)


_hints = functools.cache(typing.get_type_hints)


def _load(kind: Any, value: Any) -> Any:
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin in (types.UnionType, typing.Union):
        kinds = [arg for arg in args if arg is not type(None)]
        return _load(kinds[0], value) if len(kinds) == 1 else value
    if origin is tuple:
        kinds = [args[0]] * len(value) if args[-1] is Ellipsis else list(args)
        return tuple(map(_load, kinds, value))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        read_plans = _hints(kind)
        return kind(**{name: _load(read_plans[name], item) for name, item in value.items()})
    return float(value) if kind is float else value
