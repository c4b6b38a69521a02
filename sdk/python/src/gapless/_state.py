"""What a follower shares with the threads that read and sync."""

import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from ._errors import ClosedError, StaleError
from ._timing import now
from ._types import Status

STARTING = "it has not caught up yet, which sync waits for"


class State:
    """It belongs to one process. A forked child makes its own."""

    def __init__(self, cursor: str | None) -> None:
        # Reentrant, since a signal handler may call close.
        self._lock = threading.RLock()
        # Why reads are refused, if they are, and when the lease ends.
        # It is replaced whole, so that readers need no lock.
        self._permit = (STARTING, math.inf)
        # Each sync takes the next ticket, and is done once that is served.
        self._tickets = self._served = 0
        self._syncs: dict[int, Future[None]] = {}
        # It ends the long poll in flight, if there is one.
        self._interrupt: Callable[[], None] | None = None
        self._cursor = cursor
        self._sidecar: str | None = None
        self._caught_up: float | None = None
        self._reloads = 0
        self._error: BaseException | None = None
        self.stopped: BaseException | None = None

    def refusal(self) -> str:
        """Say why reads must be refused at this instant, if they must."""
        refusal, expires = self._permit
        return refusal if now() < expires else "its lease has run out"

    def check(self) -> None:
        if refusal := self.refusal():
            error = self._error
            cause = f": {error}" if error else ""
            raise StaleError(
                f"the cache may be stale: {refusal}{cause}"
            ) from error

    def status(self) -> Status:
        with self._lock:
            at = self._caught_up
            age = None if at is None else now() - at
            return Status(
                self._cursor, self._sidecar, age, self._reloads, self._error
            )

    @contextmanager
    def syncing(self) -> Iterator[Future[None]]:
        """Give a future that is done once a later read has been applied."""
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        with self._lock:
            if self.stopped:
                raise self.stopped.with_traceback(None)
            ticket = self._tickets = self._tickets + 1
            self._syncs[ticket] = done
            if self._interrupt:
                self._interrupt()
        try:
            yield done
        finally:
            with self._lock:
                self._syncs.pop(ticket, None)

    def begin_request(
        self, interrupt: Callable[[], None] | None
    ) -> tuple[bool, int]:
        """Say whether a request may be a long poll, and give its ticket.

        If it may, a sync calls interrupt. If not, its answer comes from a
        read that begins after every sync up to the ticket.
        """
        with self._lock:
            poll = interrupt is not None and self._served == self._tickets
            self._interrupt = interrupt if poll else None
            return poll, self._tickets

    def end_request(self) -> None:
        with self._lock:
            self._interrupt = None

    def caught_up(
        self, sent: float, ticket: int, expires: float | None
    ) -> None:
        """Note that readers see the batch that was asked for at sent.

        They may go on until expires. None leaves their permit as it is.
        """
        with self._lock:
            self._caught_up, self._served = sent, ticket
            if expires is not None and not self.stopped:
                self._permit = ("", expires)
            if self._syncs and not self.refusal():
                for served in [t for t in self._syncs if t <= ticket]:
                    self._syncs.pop(served).set_result(None)

    def advanced(self, cursor: str, sidecar: str) -> None:
        with self._lock:
            self._cursor, self._sidecar = cursor, sidecar
            self.failed(None)

    def failed(self, error: BaseException | None) -> None:
        with self._lock:
            if not self.stopped:
                self._error = error

    def reloading(self) -> None:
        with self._lock:
            self._reloads += 1
            self.refuse("it is reloading")

    def refuse(self, why: str) -> None:
        """Make reads fail until the follower has caught up again."""
        with self._lock:
            if not self.stopped:
                self._permit = (why, math.inf)

    def stop(self, cause: BaseException | None) -> None:
        """Refuse reads for good. A cause of None means that it was closed."""
        with self._lock:
            if self.stopped:
                return
            self.refuse("it has stopped" if cause else "it has been closed")
            self._error = cause
            self.stopped = cause or ClosedError("it has been closed")
            while self._syncs:
                self._syncs.popitem()[1].set_exception(self.stopped)
