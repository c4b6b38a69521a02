"""Asks /events for one batch."""

from collections.abc import Mapping
from typing import NotRequired, TypedDict, cast

from ._link import NOT_GAPLESS, Link
from ._settings import Options
from ._types import Batch, Event, Row, Value


class _Event(TypedDict):
    id: int
    row: Row | None
    error: NotRequired[str]


class _Answer(TypedDict):
    events: list[_Event]
    cursor: str
    more: bool
    lease_ms: NotRequired[int]


def question(options: Options) -> dict[str, Value]:
    """Return what every request of a subscription says."""
    ask: dict[str, Value] = {
        "limit": options.limit,
        "tables": options.tables,
        "scopes": options.scopes,
        "pack": options.pack,
        "order": "id" if options.ordered else "",
    }
    return {name: value for name, value in ask.items() if value}


def read_batch(
    link: Link,
    sidecar: int,
    ask: Mapping[str, Value],
    timeout: float,
    wait: float = 0,
    epoch: int = 0,
) -> tuple[Batch, float]:
    """Return a batch, and the seconds of lease that come with it, or 0."""
    if wait:
        ask = {**ask, "wait": f"{wait:.3f}s"}
    answer = cast(_Answer, link.post(sidecar, "events", ask, timeout, wait))
    try:
        events = [
            Event(event["id"], event["row"], event.get("error"))
            for event in answer["events"]
        ]
        cursor, lease = answer["cursor"], answer.get("lease_ms", 0) / 1000
        batch = Batch(events, cursor, answer["more"], epoch, link.cancel)
        if cursor and isinstance(cursor, str):
            return batch, lease
    except (KeyError, TypeError):
        pass
    raise link.blame(sidecar, NOT_GAPLESS)
