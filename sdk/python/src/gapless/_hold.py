"""One tenure of a consumer."""

import os
import secrets
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Literal

from ._errors import GaplessError, code_of, is_verdict
from ._link import NOT_GAPLESS, Link, segment
from ._member import LEAVE_TIMEOUT
from ._timing import Backoff, Cancel, now, spawn
from ._types import Value

# About how often a replica asks for a consumer that another holds.
STANDBY_PAUSE = 1.0
_RENEWALS_PER_HOLD = 4
# This keeps the sidecar from closing the renewals' connection as idle.
_LONGEST_RENEWAL = 2.0


def new_holder() -> str:
    return f"{socket.gethostname()}/{os.getpid()}/{secrets.token_hex(4)}"


class Hold:
    """The follower's thread shares it with those that keep it."""

    def __init__(
        self, link: Link, sidecar: int, timeout: float, name: str, holder: str
    ) -> None:
        """Take the consumer, or raise."""
        self._route = f"consumers/{segment(name)}/"
        asked = now()
        answer = link.post(
            sidecar, self._route + "hold", {"holder": holder}, timeout
        )
        epoch, cursor = answer.get("epoch"), answer.get("cursor")
        self._lock = threading.Lock()
        self._length = self._until = 0.0
        self._extend(asked, answer)
        if not isinstance(epoch, int) or not self._length:
            raise link.blame(sidecar, NOT_GAPLESS)
        self.epoch = epoch
        # Empty while the consumer has no position.
        self.cursor = cursor if isinstance(cursor, str) else ""
        # Set once the handler must stop.
        self.ended = Cancel()
        self._link = Link(link.sidecars)
        self._preferred = sidecar
        # Each request sends these, with a higher step.
        self._noted = self._problem = ""
        self._step = 0

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renew the hold for as long as the block runs."""
        keepers = [
            spawn("gapless renew", self._renew),
            spawn("gapless expire", self._expire),
        ]
        self._link.cancel = self.ended
        try:
            with closing(self._link), self.ended.calling(self._link.interrupt):
                yield
        finally:
            self.ended.set()
            for keeper in keepers:
                keeper.join()

    def check(self) -> None:
        """End it if it has run out. After a pause, timers are late."""
        if now() >= self._until:
            self.ended.set()

    def note(self, cursor: str) -> None:
        """Have the next request store a cursor."""
        with self._lock:
            self._noted, self._problem = cursor, ""

    def report(self, error: BaseException) -> None:
        """Show operators that the consumer is stuck."""
        # A handler's own error may quote a row, so it is not sent.
        problem = "its handler fails; see the holder's log"
        if is_verdict(error):
            problem = (
                f"{error}. It has stopped; rebuild what depends on it,"
                " and run gapless consumers reset"
            )
        with self._lock:
            self._problem = problem

    def store(self) -> None:
        """Return once the noted cursor is stored, or the hold has ended."""
        retry = Backoff(STANDBY_PAUSE)
        while not (self._send(self._link, "advance") or self.ended.is_set()):
            retry.wait(self.ended)

    def release(self) -> None:
        """Store the noted cursor, and hand over. Otherwise it runs out."""
        with closing(Link(self._link.sidecars)) as link:
            self._send(link, "release")

    def _expire(self) -> None:
        while not self.ended.wait(self._until - now()):
            self.check()

    def _renew(self) -> None:
        retry = Backoff(STANDBY_PAUSE)
        link = Link(self._link.sidecars)
        link.cancel = self.ended
        with closing(link), self.ended.calling(link.interrupt):
            while not self.ended.is_set():
                with self._lock:
                    every = self._length / _RENEWALS_PER_HOLD
                    began = self._until - self._length
                due = began + min(every, _LONGEST_RENEWAL) - now()
                if due > 0:
                    retry.reset()
                    self.ended.wait(due)
                elif not self._send(link, "advance"):
                    retry.wait(self.ended)

    def _send(self, link: Link, verb: Literal["advance", "release"]) -> bool:
        """Give each sidecar one chance, and say whether one took it."""
        ask: dict[str, Value] = {"epoch": self.epoch}
        with self._lock:
            self._step += 1
            ask.update(
                step=self._step, cursor=self._noted, problem=self._problem
            )
        count, timeout = len(link.sidecars.urls), link.sidecars.timeout
        if count > 1:  # a silent one must leave time for the others
            timeout = min(timeout, self._length / _RENEWALS_PER_HOLD)
        if verb == "release":
            timeout = min(timeout, LEAVE_TIMEOUT)
        first = self._preferred
        for sidecar in [*range(first, count), *range(first)]:
            asked = now()
            try:
                answer = link.post(sidecar, self._route + verb, ask, timeout)
            except GaplessError as error:
                if code_of(error) == "deposed":
                    self.ended.set()
                    break
            else:
                self._preferred = sidecar
                return self._extend(asked, answer)
        return False

    def _extend(self, asked: float, answer: Mapping[str, Value]) -> bool:
        """Count from the asking, to end no later than in the database."""
        hold_ms = answer.get("hold_ms")
        if not isinstance(hold_ms, int) or hold_ms <= 0:
            return False
        with self._lock:
            if asked + hold_ms / 1000 > self._until:
                self._length = hold_ms / 1000
                self._until = asked + self._length
        return True
