"""Turns primary keys and indexed values into keys of a dict."""

import re
from collections.abc import Hashable, Mapping, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import cast
from uuid import UUID

from ._types import Key

_trailing_zeros = re.compile(r"(\.\d*[1-9])0+\b")


class _Boolean(Enum):
    """To a dict, True is 1. To a jsonb column it is not."""

    FALSE = False
    TRUE = True


def freeze(key: Key) -> Hashable:
    """Return what stands for the key, however the caller has spelled it."""
    if isinstance(key, (int, str)) or key is None:
        return _Boolean(key) if type(key) is bool else key
    if isinstance(key, (list, tuple)):
        return tuple(map(freeze, key))
    if isinstance(key, (Decimal, float)):
        number = Decimal(str(key))
        # JSON has no NaN or Infinity, so rows hold them as text.
        return number if number.is_finite() else str(number)
    if isinstance(key, Mapping):
        return frozenset((name, freeze(part)) for name, part in key.items())
    return _as_text(key)


def _as_text(key: Key) -> str:
    """Write a value as PostgreSQL's JSON does, in the zone UTC."""
    if isinstance(key, UUID):
        return str(key)
    if isinstance(key, (bytes, bytearray, memoryview)):
        return "\\x" + key.hex()
    if isinstance(key, datetime) and key.utcoffset() is not None:
        key = key.astimezone(UTC)
    if isinstance(key, (date, time)):
        text = _trailing_zeros.sub(r"\1", key.isoformat())
        if isinstance(key, time) and key.utcoffset() is not None:
            return text.removesuffix(":00")
        return text
    raise TypeError(
        f"a {type(key).__name__} is no key; give it as it appears in a row"
    )


def thaw(key: Hashable) -> Key:
    """Return a frozen key as callers may see it."""
    if isinstance(key, _Boolean):
        return bool(key.value)
    if isinstance(key, tuple):
        return tuple(map(thaw, key))
    if isinstance(key, frozenset):
        return cast(Key, {name: thaw(part) for name, part in key})
    return cast(Key, key)


def primary(columns: Sequence[Key]) -> Hashable:
    """Return a key's one column, or a tuple of them all."""
    return freeze(columns[0] if len(columns) == 1 else columns)
