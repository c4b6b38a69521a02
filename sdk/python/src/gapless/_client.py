"""What mirrors and subscriptions have in common."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager

from ._errors import ClosedError
from ._runner import Runner
from ._types import Status

_NEVER_RUNS = "is a generator, which nothing would run; use a plain loop"


class Client(ABC):
    """Follows a feed in the background, from when it is made.

    A forked child starts to follow at its first use of it. So one that
    has no use for it, such as a helper process, takes no lease.
    """

    _runner: Runner

    def status(self) -> Status:
        """Describe it now, with the failure that it is retrying, if any."""
        return self._own().state.status()

    def _own(self) -> Runner:
        # The pid is checked at each use, since a server written in C may
        # fork without running Python's hooks.
        runner = self._runner
        if runner.pid != os.getpid():
            runner = self._runner = runner.heir()
        return runner

    def _started(self) -> Runner:
        runner = self._own()
        if runner.began is None:
            self._start(runner)
        return runner

    def _syncing(self) -> AbstractContextManager[Future[None]]:
        runner = self._started()
        if runner.options.ordered:
            raise RuntimeError(
                "an ordered subscription holds committed events back,"
                " so it cannot sync; leave out ordered"
            )
        self._refuse_in_handler("sync")
        return runner.state.syncing()

    def _refuse_in_handler(self, method: str) -> None:
        if self._in_handler():
            raise RuntimeError(
                f"{method} waits for the handler, which must not call it"
            )

    def _too_slow(self, timeout: float | None) -> TimeoutError:
        state = self._own().state
        refusal, error = state.refusal(), state.status().error
        cause = f"; {refusal}" if refusal else ""
        if error:
            cause = f"; it is retrying after: {error}"
        return TimeoutError(f"not synced within {timeout} s{cause}")

    def _raise_cause(self) -> None:
        cause = self._own().state.stopped
        if cause and not isinstance(cause, ClosedError):
            raise cause.with_traceback(None)

    def _accept(self, what: str, handler: Callable[..., object]) -> None:
        """Check one of the caller's functions."""
        if not callable(handler):
            raise TypeError(
                f"{what} must be a function, not {type(handler).__name__}"
            )
        yields = inspect.isgeneratorfunction(handler)
        if yields or inspect.isasyncgenfunction(handler):
            raise TypeError(f"{what} {_NEVER_RUNS}")

    @abstractmethod
    def _start(self, runner: Runner) -> None:
        ...

    @abstractmethod
    def _in_handler(self) -> bool:
        ...

    @abstractmethod
    def _check(self) -> None:
        """Raise StaleError unless reads may be served."""


def refuse_generator(result: object) -> None:
    """Keep a cursor from passing events that a handler has not touched."""
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(f"the handler's result {_NEVER_RUNS}")
