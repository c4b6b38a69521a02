"""Follow the feeds of a Gapless sidecar, with threads or with asyncio.

A Mirror holds tracked tables in memory. A Subscription hands the events
of any feed to a function, and can be a consumer.
"""

from ._errors import (
    ClosedError,
    GaplessError,
    LinkError,
    Reload,
    RowError,
    SidecarError,
    StaleError,
)
from ._mirror import AsyncMirror, Mirror
from ._subscription import AsyncSubscription, Subscription
from ._table import Index
from ._types import Batch, Event, Key, Row, SnapshotRow, Status, Value
from ._view import Change, View

__all__ = [
    "AsyncMirror",
    "AsyncSubscription",
    "Batch",
    "Change",
    "ClosedError",
    "Event",
    "GaplessError",
    "Index",
    "Key",
    "LinkError",
    "Mirror",
    "Reload",
    "Row",
    "RowError",
    "SidecarError",
    "SnapshotRow",
    "StaleError",
    "Status",
    "Subscription",
    "Value",
    "View",
]
