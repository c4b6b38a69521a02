"""Turns primary keys and indexed values into keys of a dict."""

from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from uuid import UUID

from ._types import Key


def freeze(key: Key) -> Hashable:
    """Return what stands for the key, however the caller has spelled it."""
    if key is None or isinstance(key, (int, str, Decimal)):
        return key
    if isinstance(key, (list, tuple)):
        return tuple(map(freeze, key))
    if isinstance(key, Mapping):
        return frozenset((name, freeze(part)) for name, part in key.items())
    if isinstance(key, float):
        return Decimal(repr(key))
    if isinstance(key, UUID):
        return str(key)
    if isinstance(key, frozenset):  # an object that was frozen before
        return key
    raise TypeError(
        f"a {type(key).__name__} is no key; give it as it appears in a row"
    )


def primary(columns: Sequence[Key]) -> Hashable:
    """Return a key's one column, or a tuple of them all."""
    return freeze(columns[0] if len(columns) == 1 else columns)
