"""The loop that loads, follows, renews, reloads and fails over."""

import logging
import math
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from ._errors import (
    GaplessError,
    Reload,
    Silence,
    code_of,
    is_refusal,
    is_verdict,
)
from ._events import question, read_batch
from ._hold import STANDBY_PAUSE, Hold, new_holder
from ._link import Link
from ._member import Member
from ._settings import NOW, OLDEST, Options, Sidecars
from ._snapshot import Snapshot
from ._state import STARTING, State
from ._timing import Backoff, Cancel, jitter, now
from ._types import Batch, Value

_LONG_POLL = 5.0
_LONGEST_PAUSE = 2.0
# The timeout grows up to this many times while every sidecar times out,
# as they do when the database is only slow.
_MAX_PATIENCE = 12
# A snapshot that the handler refuses is likely to be refused again. The
# next waits this many times as long as it took, to spare the database.
_FAILED_LOAD_REST = 10

_log = logging.getLogger("gapless")
_Work = TypeVar("_Work")


@dataclass(frozen=True)
class Handler:
    """Keeps the caller's state. It has at most one of the two loaders."""

    apply: Callable[[Batch, Cancel], None]
    load: Callable[[None, Cancel], None] | None = None
    load_snapshot: Callable[[Snapshot, Cancel], None] | None = None

    @property
    def loads(self) -> bool:
        return bool(self.load or self.load_snapshot)


class Fatal(Exception):
    """A handler's way to stop the follower for a cause."""

    def __init__(self, cause: BaseException) -> None:
        self.cause = cause


class _HandlerFailed(Exception):
    """Keeps a handler's failure from being taken for a sidecar's."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class Follower:
    """One thread calls run. Others use only state, closing and resume."""

    def __init__(
        self,
        sidecars: Sidecars,
        options: Options,
        handler: Handler,
        resume: str = "",
    ) -> None:
        self._sidecars = sidecars
        self._options = options
        self._handler = handler
        self._question = question(options)
        self._pid = os.getpid()
        self._link = Link(sidecars)
        self._member = Member(sidecars, options.name or "")
        self._hold: Hold | None = None
        self._sidecar = 0
        # What the next request sends; empty if a load is due.
        self._cursor = resume or ("" if handler.loads else OLDEST)
        # The last cursor that readers could see. While it is empty,
        # requests carry no name, so that no writer waits for a subscriber
        # that is far behind.
        self._ack = ""
        # The last step applied everything that this sidecar had.
        self._at_tail = False
        # A sidecar has accepted the filter.
        self._served = False
        # The end of the lease that readers rely on.
        self._expires = 0.0
        # These count steps in a row.
        self._setbacks = self._refusals = self._silences = 0
        self._retry = Backoff(_LONGEST_PAUSE)
        # It is added to the next pause.
        self._rest = 0.0

        self.state = State(None if resume in ("", OLDEST, NOW) else resume)
        self.closing = Cancel()
        # It is closing, or else the end of the hold.
        self._cancel = self.closing
        # The cursor that the handler's state is at, for a forked child.
        # None while the handler is changing that state.
        self.resume: str | None = self._cursor

    def run(self) -> None:
        """Return once it has stopped and left. The state says why."""
        try:
            if self._options.consumer:
                self._consume(self._options.consumer)
            else:
                self._follow_until(self.closing)
        except BaseException as error:
            self._stop(error)
        self._member.close()
        self._link.close()

    def _stop(self, error: BaseException) -> None:
        if os.getpid() != self._pid:
            raise SystemExit  # a handler forked, and returned in the child
        cause = error.cause if isinstance(error, Fatal) else error
        if not self.state.stopped:
            self.state.stop(cause)
            _log.error("%s: stopped: %s", self._sidecars.feed, cause)

    def _consume(self, name: str) -> None:
        holder, first = new_holder(), self._cursor
        while not self.closing.is_set():
            try:
                hold = self._take(name, holder)
            except GaplessError as error:
                if code_of(error) == "held":
                    self._refusals = 0
                    self.state.failed(None)
                    self.state.refuse("another replica holds its consumer")
                    self.closing.wait(jitter(STANDBY_PAUSE))
                elif not self.closing.is_set():
                    self.state.failed(error)
                    self._fail_over(error)
            else:
                self._cursor = hold.cursor or first
                self._while_held(hold)

    def _take(self, name: str, holder: str) -> Hold:
        link = self._link
        self._cancel = link.cancel = self.closing
        link.interrupted = False
        with self.closing.calling(link.interrupt):
            return Hold(link, self._sidecar, self._timeout(), name, holder)

    def _while_held(self, hold: Hold) -> None:
        self._hold = hold
        self.state.refuse(STARTING)
        with self.closing.calling(hold.ended.set), hold.kept():
            try:
                self._follow_until(hold.ended)
            except BaseException as error:
                self._stop(error)
                hold.report(error)
                self.closing.set()
        if self.closing.is_set():
            hold.release()
            return
        _log.warning(
            "lost the consumer %s; asking for it again", self._options.consumer
        )
        self.state.refuse("it does not hold its consumer")
        self._member.leave()
        self._ack, self._at_tail, self._expires = "", False, 0.0

    def _follow_until(self, cancel: Cancel) -> None:
        self._cancel = self._link.cancel = cancel
        with cancel.calling(self._link.interrupt):
            while not cancel.is_set():
                self._link.interrupted = False
                try:
                    if self._cursor:
                        self._follow()
                    else:
                        self._load()
                except (GaplessError, _HandlerFailed) as error:
                    if not cancel.is_set():
                        self._recover(error)

    def _timeout(self) -> float:
        rounds = self._silences // len(self._sidecars.urls)
        return self._sidecars.timeout * min(1 + rounds, _MAX_PATIENCE)

    def _hand(
        self, handle: Callable[[_Work, Cancel], None], work: _Work
    ) -> None:
        self.resume = None
        try:
            handle(work, self._cancel)
        except Fatal:
            raise
        except Exception as error:
            raise _HandlerFailed(error) from error
        finally:
            if os.getpid() != self._pid:
                raise SystemExit

    def _advance(self, cursor: str, worked: bool) -> None:
        self.resume = cursor
        if self._hold:
            # With no work to lose, the next renewal is soon enough.
            self._hold.note(cursor)
            if worked or self._cursor == NOW:
                self._hold.store()
        self._cursor, self._served = cursor, True
        self._refusals = self._silences = 0
        self.state.advanced(cursor, self._sidecars.urls[self._sidecar])

    def _load(self) -> None:
        if self._handler.load_snapshot:
            self._load_snapshot(self._handler.load_snapshot)
        elif self._handler.load:
            ask = self._question | {"cursor": NOW}
            at, _ = read_batch(self._link, self._sidecar, ask, self._timeout())
            self._hand(self._handler.load, None)
            self._advance(at.cursor, worked=True)

    def _load_snapshot(self, load: Callable[[Snapshot, Cancel], None]) -> None:
        snapshot = Snapshot(
            self._link, self._sidecar, self._timeout(), self._options
        )
        began = now()
        with closing(snapshot):
            try:
                self._hand(load, snapshot)
            except _HandlerFailed:
                if not snapshot.error:
                    self._rest = _FAILED_LOAD_REST * (now() - began)
                    raise
        if snapshot.error:
            raise snapshot.error
        if not snapshot.finished:
            raise _HandlerFailed(
                RuntimeError("load_snapshot must read the rows to their end")
            )
        self._advance(snapshot.cursor, worked=True)

    def _follow(self) -> None:
        """Ask for one batch, and apply it."""
        link, hold = self._link, self._hold
        ask, wait = self._next_request()
        poll, ticket = self.state.begin_request(
            link.interrupt if wait else None
        )
        sent = now()
        try:
            batch, lease = read_batch(
                link,
                self._sidecar,
                ask,
                self._timeout(),
                wait if poll else 0,
                hold.epoch if hold else 0,
            )
        except GaplessError:
            if not link.interrupted:
                raise
            # The cursor has not moved, so the next request covers the same.
            self._member.abandoned(sent)
            return
        finally:
            self.state.end_request()
        if hold:
            hold.check()
        if self._cancel.is_set():
            return
        self._hand(self._handler.apply, batch)
        self._advance(batch.cursor, worked=bool(batch.events))
        self._at_tail = not batch.more
        if self._at_tail:
            self._ack = self._cursor
            self.state.caught_up(sent, ticket, self._renew(sent, lease))

        if "subscriber" in ask and not (lease or batch.events or "ack" in ask):
            self._pause()  # refused a lease, with nothing to catch up on
        else:
            self._setbacks = 0
            self._retry.reset()

    def _next_request(self) -> tuple[dict[str, Value], float]:
        ask = self._question | {"cursor": self._cursor}
        wait = _LONG_POLL if self._at_tail else 0
        if not self._options.name or not self._ack:
            return ask, wait
        ask["subscriber"] = self._options.name
        ask["instance"] = self._member.join(self._sidecar)
        if self._ack != self._cursor:
            ask["ack"] = self._ack
        # The answer renews the lease, so it must come well before that ends.
        return ask, min(wait, max((self._expires - now()) / 2, 0))

    def _renew(self, sent: float, lease: float) -> float | None:
        """Return until when a batch with nothing after it lets readers go on.

        Only such a batch may extend a lease: the request may have joined
        anew, and writers before that have not waited. The lease counts from
        the sending, so it ends here no later than on the sidecar.
        """
        if not self._options.name:
            return math.inf
        if not lease or sent + lease < self._expires:
            return None
        self._expires = sent + lease
        return self._expires

    def _recover(self, failure: GaplessError | _HandlerFailed) -> None:
        """Prepare the next step, or raise what nothing can mend."""
        self._at_tail = False
        if isinstance(failure, _HandlerFailed):
            self._recover_handler(failure.cause)
            return
        self.state.failed(failure)
        # A sidecar refuses a cursor that it gave out only if the token
        # has gained scopes.
        outgrown = (
            code_of(failure) == "bad_cursor"
            and self._cursor != self._options.cursor
        )
        if outgrown or is_verdict(failure):
            self._prepare_reload(failure)
        else:
            self._fail_over(failure)

    def _recover_handler(self, error: Exception) -> None:
        self.state.failed(error)
        if isinstance(error, Reload):
            self._prepare_reload(error)
            return
        if self._hold:
            self._hold.report(error)
        # Renewing a lease that it cannot honour would hold writers up.
        self._ack = ""
        _log.warning(
            "%s: the handler failed; retrying",
            self._sidecars.feed,
            exc_info=error,
        )
        self._pause()

    def _prepare_reload(self, verdict: GaplessError) -> None:
        ahead = code_of(verdict) == "cursor_ahead"
        if not self._handler.loads or (
            ahead and not self._options.reload_when_ahead
        ):
            raise verdict
        self.state.reloading()  # first: once it has left, no writer waits
        self._member.leave()
        self.resume = self._cursor = self._ack = ""
        self._expires = 0.0
        _log.info("%s: reloading: %s", self._sidecars.feed, verdict)
        self._pause()

    def _fail_over(self, error: GaplessError) -> None:
        count = len(self._sidecars.urls)
        self._refusals = self._refusals + 1 if is_refusal(error) else 0
        if self._refusals == count:
            # A filter that was good is bad while a table is untracked,
            # which is a step in changing how it is tracked.
            filtered = self._options.tables or self._options.scopes
            if self._served and filtered and code_of(error) == "bad_request":
                self._refusals = 0
                self._prepare_reload(error)
                return
            raise error
        self._silences += isinstance(error, Silence)
        _log.warning("%s: retrying: %s", self._sidecars.feed, error)
        self._sidecar = (self._sidecar + 1) % count
        self._pause()
        if now() >= self._expires:
            self._ack = ""

    def _pause(self) -> None:
        """Back off after each round in which every sidecar has had a turn."""
        self._setbacks += 1
        if self._setbacks % len(self._sidecars.urls) == 0:
            self._retry.wait(self._cancel)
        self._cancel.wait(self._rest)
        self._rest = 0.0
