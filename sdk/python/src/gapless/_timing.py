"""The clock, cancellation, and pauses between retries."""

import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

# Leases are judged on a clock that runs on while the machine sleeps.
now: Callable[[], float]
if sys.platform == "linux":
    now = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    now = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    now = time.monotonic

FIRST_PAUSE = 0.02


class Cancel(threading.Event):
    """An event that also interrupts work that is blocked elsewhere."""

    def __init__(self) -> None:
        super().__init__()
        self._interrupts: list[Callable[[], object]] = []

    def set(self) -> None:
        super().set()
        for interrupt in self._interrupts.copy():
            interrupt()

    @contextmanager
    def calling(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Call interrupt, at least once, if this is set during the block."""
        self._interrupts.append(interrupt)
        try:
            if self.is_set():
                interrupt()
            yield
        finally:
            self._interrupts.remove(interrupt)


def jitter(limit: float) -> float:
    """Keep processes that failed together from retrying together."""
    return random.uniform(limit / 2, limit)


class Backoff:
    """Pauses whose limit doubles up to the longest."""

    def __init__(self, longest: float) -> None:
        self._longest = longest
        self._limit = 0.0

    def wait(self, cancel: Cancel) -> None:
        self._limit = min(max(2 * self._limit, FIRST_PAUSE), self._longest)
        cancel.wait(jitter(self._limit))

    def reset(self) -> None:
        self._limit = 0.0


def spawn(name: str, work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=name, daemon=True)
    thread.start()
    return thread
