"""Subscriptions to any feed, which can be consumers."""

import asyncio
import ssl
from abc import abstractmethod
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
)
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar
from uuid import UUID

from ._awaiting import Awaiting
from ._blocking import Blocking
from ._client import Client
from ._follower import Handler
from ._runner import Runner
from ._settings import (
    DEFAULT_TIMEOUT,
    MAX_LIMIT,
    NOW,
    OLDEST,
    Options,
    parse_filter,
    parse_sidecars,
    text,
)
from ._snapshot import Line, Snapshot
from ._timing import Cancel
from ._types import Batch, SnapshotRow

_Result = TypeVar("_Result")
_Rows = TypeVar("_Rows")


class _Subscription(Client, Generic[_Result, _Rows]):
    def __init__(
        self,
        url: str | Iterable[str],
        feed: str,
        apply: Callable[[Batch], _Result],
        *,
        load: Callable[[], _Result] | None = None,
        load_snapshot: Callable[[_Rows], _Result] | None = None,
        name: str | None = None,
        consumer: str | None = None,
        cursor: str | None = None,
        tables: Iterable[str] | None = None,
        scopes: Iterable[str | int | UUID] | None = None,
        limit: int = MAX_LIMIT,
        pack: bool = False,
        ordered: bool = False,
        reload_when_ahead: bool = False,
        token: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """Start to follow the feed in the background.

        url, name, tables, scopes, token, timeout and tls are as for a Mirror.
        Handlers run one at a time. One that raises is called again after a
        pause, unless it raises Reload.

        Args:
            apply: Takes every batch, empty ones too, and applies all of it
                or none. Once it returns from a batch with no `more`, readers
                must see every event so far: writers are told that they do.
            load: Replaces the whole state from the primary database, at the
                start and whenever events are gone. `apply` may then get
                events that it has already seen.
            load_snapshot: The same, from the feed's snapshot, which it must
                read to the end. `apply` gets exactly what the rows lack.
                With neither loader, it stops if events are gone.
            consumer: Keeps the cursor in the database under this name. Of
                all subscriptions with the name, one runs its handler and
                the others stand by. The next may get the last batch again.
            cursor: Where to start without loading: a batch's cursor, "now",
                or "oldest", which is the default if there is no loader. For
                a consumer it counts only in the first run.
            limit: The most events in a batch.
            pack: Delivers only the latest event for each key in a batch.
            ordered: Delivers in strict id order, and so waits at the lowest
                id that may still commit. It rules out `name` and `sync`.
            reload_when_ahead: Reloads if the database has lost commits. By
                default it stops, since its state may be their last copy.
        """
        start = "" if cursor is None else text("cursor", cursor).strip()
        self._accept("apply", apply)
        if load is not None:
            self._accept("load", load)
        if load_snapshot is not None:
            self._accept("load_snapshot", load_snapshot)
        handler = self._handler(apply, load, load_snapshot)
        if load and load_snapshot:
            raise ValueError("give load or load_snapshot, not both")
        if handler.loads and start in (NOW, OLDEST):
            raise ValueError(
                f"it starts where its load ends; leave out cursor={start!r}"
            )
        if reload_when_ahead and not handler.loads:
            raise ValueError("reload_when_ahead needs load or load_snapshot")
        options = Options(
            name,
            parse_filter("tables", tables),
            parse_filter("scopes", scopes),
            consumer=consumer,
            cursor=start,
            limit=limit,
            pack=bool(pack),
            ordered=ordered,
            reload_when_ahead=reload_when_ahead,
        )
        sidecars = parse_sidecars(url, feed, token, timeout, tls)
        self._runner = Runner(sidecars, options, handler, start)
        self._start(self._runner)

    def check(self) -> None:
        """Raise StaleError unless the handler's state may be served.

        Call it before each read. It is stale until it has caught up, while
        it reloads, and once it has stopped. One with a name is also stale
        when its lease has run out. One without serves through an outage.
        """
        self._check()

    def _handler(
        self,
        apply: Callable[[Batch], _Result],
        load: Callable[[], _Result] | None,
        load_snapshot: Callable[[_Rows], _Result] | None,
    ) -> Handler:
        def applying(batch: Batch, cancel: Cancel) -> None:
            self._call(lambda: apply(batch), cancel)

        def loading(_: None, cancel: Cancel) -> None:
            assert load
            self._call(load, cancel)

        def reading(snapshot: Snapshot, cancel: Cancel) -> None:
            assert load_snapshot
            self._call_with_rows(load_snapshot, snapshot, cancel)

        return Handler(
            applying,
            loading if load else None,
            reading if load_snapshot else None,
        )

    @abstractmethod
    def _call(self, work: Callable[[], _Result], cancel: Cancel) -> None:
        ...

    @abstractmethod
    def _call_with_rows(
        self,
        load: Callable[[_Rows], _Result],
        snapshot: Snapshot,
        cancel: Cancel,
    ) -> None:
        ...


class Subscription(_Subscription[object, Iterator[SnapshotRow]], Blocking):
    """Hands a feed's events to a function, on a thread of its own."""

    def _call(self, work: Callable[[], object], cancel: Cancel) -> None:
        self._finish(work())

    def _call_with_rows(
        self,
        load: Callable[[Iterator[SnapshotRow]], object],
        snapshot: Snapshot,
        cancel: Cancel,
    ) -> None:
        self._finish(load(_row(line) for lines in snapshot for line in lines))


class AsyncSubscription(
    _Subscription[Awaitable[None] | None, AsyncIterator[SnapshotRow]], Awaiting
):
    """Hands a feed's events to a coroutine, on the loop that makes it.

    The coroutine is cancelled if its consumer is lost.
    """

    def _call(
        self, work: Callable[[], Awaitable[None] | None], cancel: Cancel
    ) -> None:
        self._on_loop(work, cancel)

    def _call_with_rows(
        self,
        load: Callable[[AsyncIterator[SnapshotRow]], Awaitable[None] | None],
        snapshot: Snapshot,
        cancel: Cancel,
    ) -> None:
        async def rows() -> AsyncIterator[SnapshotRow]:
            loop, left = asyncio.get_running_loop(), iter(snapshot)

            def read() -> list[Line]:
                return next(left, [])

            while lines := await loop.run_in_executor(reader, read):
                for line in lines:
                    yield _row(line)

        # Leaving the block waits for a read that a cancelled load began.
        with ThreadPoolExecutor(1, "gapless snapshot") as reader:
            self._on_loop(lambda: load(rows()), cancel)


def _row(line: Line) -> SnapshotRow:
    return SnapshotRow(
        line["table"], line.get("key"), line["row"], line.get("error")
    )
