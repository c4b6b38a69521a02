"""Tracked tables in memory."""

import asyncio
import logging
import ssl
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Generic, TypeVar
from uuid import UUID

from ._awaiting import Awaiting, finish
from ._blocking import Blocking
from ._client import Client
from ._errors import Reload
from ._follower import Fatal, Handler
from ._replica import Replica
from ._runner import Runner
from ._settings import DEFAULT_TIMEOUT, Options, parse_filter, parse_sidecars
from ._table import Index
from ._timing import Cancel
from ._view import Change, View

_log = logging.getLogger("gapless")
_Result = TypeVar("_Result")


class _Mirror(Client, Generic[_Result]):
    def __init__(
        self,
        url: str | Iterable[str],
        feed: str = "gapless.changes",
        name: str | None = None,
        tables: Iterable[str] | None = None,
        scopes: Iterable[str | int | UUID] | None = None,
        *,
        indexes: Iterable[Index] = (),
        on_change: Callable[[Change], _Result] | None = None,
        token: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """Start to load and follow in the background. `sync` waits for it.

        Args:
            url: A sidecar, such as "http://127.0.0.1:8432". Given several,
                in a list or with commas, it moves on when one fails.
            feed: A change table, which `gapless track` makes.
            name: Lets writers wait for the mirror. It then refuses reads
                whenever its lease has run out. With no name, it goes on
                serving through an outage.
            tables: Named as they were given to `gapless track`. The default
                is every tracked table.
            scopes: Limits it to the rows of these values of the scope column,
                and to tables that have no such column.
            indexes: What `View.find` can look up.
            on_change: Is called for each row that a new view has changed,
                added or lost, also in the first load and in a reload. Writers
                that wait for the mirror wait for it too. If it raises, that
                is logged and the mirror goes on.
            token: The sidecars' token.
            timeout: How many seconds a sidecar may stay silent, beyond any
                time that it was asked to wait, before the next one is tried.
            tls: For https URLs. By default it trusts what the system does.
        """
        sidecars = parse_sidecars(url, feed, token, timeout, tls)
        options = Options(
            name,
            parse_filter("tables", tables),
            parse_filter("scopes", scopes),
            reload_when_ahead=True,
        )
        if on_change is not None:
            self._accept("on_change", on_change)
        self._replica = Replica(
            options.tables,
            _check_indexes(indexes, options.tables),
            partial(self._announce, on_change) if on_change else None,
        )
        handler = Handler(self._replica.apply, None, self._replica.load)
        self._runner = Runner(sidecars, options, handler, "")
        self._start(self._runner)

    def view(self) -> View:
        """Return the tables as they are now, or raise StaleError.

        It is stale until it has loaded, during a reload, once it is closed,
        and, if it has a name, whenever its lease has run out.
        """
        # In this order, the rows are no older than those found fresh.
        self._check()
        return self._replica.view

    @abstractmethod
    def _announce(
        self,
        listener: Callable[[Change], _Result],
        changes: Iterator[Change],
        cancel: Cancel,
    ) -> None:
        ...


class Mirror(_Mirror[object], Blocking):
    """Holds tracked tables in memory, and keeps them up to date.

    Any thread may use it, and so may a forked child.
    """

    def _announce(
        self,
        listener: Callable[[Change], object],
        changes: Iterator[Change],
        cancel: Cancel,
    ) -> None:
        for change in changes:
            with _logged(change):
                self._finish(listener(change))


class AsyncMirror(_Mirror[Awaitable[None] | None], Awaiting):
    """A Mirror for asyncio. `on_change` runs on the loop that makes it."""

    def _announce(
        self,
        listener: Callable[[Change], Awaitable[None] | None],
        changes: Iterator[Change],
        cancel: Cancel,
    ) -> None:
        async def announce() -> None:
            for change in changes:
                try:
                    with _logged(change):
                        await finish(listener(change))
                except asyncio.CancelledError:
                    # Unless this task was cancelled, one that it awaited was.
                    if (task := asyncio.current_task()) and task.cancelling():
                        raise
                    _log_failure(change)

        try:
            self._on_loop(announce, cancel)
        except Fatal:
            raise
        except Exception as error:  # a reload finds what was not announced
            raise Reload("on_change was cancelled") from error


@contextmanager
def _logged(change: Change) -> Iterator[None]:
    try:
        yield
    except Exception:
        _log_failure(change)


def _log_failure(change: Change) -> None:
    _log.exception("on_change failed for a row of %s", change.table)


def _check_indexes(
    given: Iterable[Index], tables: tuple[str, ...]
) -> list[Index]:
    misshapen = TypeError("write indexes like [Index('users', 'email')]")
    if not isinstance(given, Iterable):
        raise misshapen
    indexes, seen = list(given), set()
    for index in indexes:
        if not isinstance(index, Index):
            raise misshapen
        title = f"index {index.name} of table {index.table}"
        if tables and index.table not in tables:
            raise ValueError(f"{title}: add that table to tables")
        if (index.table, index.name) in seen:
            raise ValueError(f"{title} is given twice; keep one")
        if not (index.values is None or callable(index.values)):
            raise TypeError(f"{title}: values must be a function of a row")
        seen.add((index.table, index.name))
    return indexes
