"""The values that callers get."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from typing import NamedTuple, TypeAlias, Union
from uuid import UUID

Value: TypeAlias = Union[
    None, bool, int, Decimal, str, Sequence["Value"], Mapping[str, "Value"]
]
"""A column, as JSON gives it. A number with a fraction is a Decimal.

Dates, times, UUIDs, bytea, NaN and Infinity are text.
"""

Row: TypeAlias = Mapping[str, Value]
"""A dict of columns. Readers share it, so do not modify it."""

Key: TypeAlias = Union[Value, float, UUID, bytes, date, time, Sequence["Key"]]
"""A primary key or an indexed value; a tuple if it has several parts.

It must have the column's type, so "5" does not find 5. A datetime needs
a zone for a timestamptz column, and none for a timestamp column.
"""


class Event(NamedTuple):
    """One committed row of a feed's table."""

    id: int
    row: Row | None
    """None if the row cannot be given as JSON. `error` then says why."""
    error: str | None = None


class Batch(NamedTuple):
    """Some of a feed's events."""

    events: Sequence[Event]
    """They ascend by id. A late commit has lower ids than came before."""
    cursor: str
    """The position after this batch. It can change with no events."""
    more: bool
    """If true, the batch may end inside a transaction."""
    epoch: int
    """Higher for each new holder of a consumer, and 0 without one.

    Store it with what you write, and refuse a write with a lower one.
    """
    cancelled: threading.Event
    """Set when the subscription closes or loses its consumer."""


class SnapshotRow(NamedTuple):
    """One row of a snapshot. `row` and `error` are as in an Event."""

    table: str
    key: Sequence[Value] | None
    """The primary key's values, for a tracked table."""
    row: Row | None
    error: str | None = None


@dataclass(frozen=True)
class Status:
    """A mirror or a subscription at one moment."""

    cursor: str | None
    """The position after the last load or batch that was applied."""
    sidecar: str | None
    """The URL that gave that cursor."""
    age: float | None
    """Seconds since it last asked for a batch that left nothing more."""
    reloads: int
    error: BaseException | None
    """The failure that it is retrying or has stopped for."""
