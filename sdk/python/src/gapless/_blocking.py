"""The methods of the classes for threads."""

import inspect
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Self

from ._client import Client, refuse_generator
from ._runner import Runner
from ._timing import now

# How long after a child's first use its reads wait for a lease of its own.
_FORK_GRACE = 1.0


class Blocking(Client):
    """Handlers run on the thread that follows the feed."""

    _first: Runner | None = None

    def sync(self, timeout: float | None = None) -> None:
        """Wait until all that has committed is applied, and may be read.

        It waits out a sidecar that is down, or raises TimeoutError after
        timeout seconds. If it has stopped, as for a wrong token, it raises
        the cause.
        """
        with self._syncing() as synced:
            if not futures.wait([synced], timeout).done:
                raise self._too_slow(timeout)
            synced.result()

    def wait(self, timeout: float | None = None) -> None:
        """Wait until it is closed, or raise the error that stops it."""
        self._refuse_in_handler("wait")
        if not futures.wait([self._started().ended], timeout).done:
            raise TimeoutError(f"it is still running after {timeout} s")
        self._raise_cause()

    def close(self) -> None:
        """Stop, and give up the lease so that it delays no writer."""
        runner = self._own()
        runner.stop()
        if not self._in_handler():
            runner.ended.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check(self) -> None:
        runner = self._started()
        if runner is not self._first and runner.state.refusal():
            self._await_first_lease(runner)
        runner.state.check()

    def _await_first_lease(self, runner: Runner) -> None:
        """Spare a new worker's first request a StaleError."""
        left = (runner.began or 0) + _FORK_GRACE - now()
        if left > 0 and not (runner.state.stopped or self._in_handler()):
            with runner.state.syncing() as synced:
                futures.wait([synced], left)

    def _start(self, runner: Runner) -> None:
        self._first = self._first or runner
        runner.start()

    def _in_handler(self) -> bool:
        return threading.current_thread() is self._own().thread

    def _accept(self, what: str, handler: Callable[..., object]) -> None:
        super()._accept(what, handler)
        if inspect.iscoroutinefunction(handler):
            raise TypeError(self._not_awaited(what))

    def _finish(self, result: object) -> None:
        """Refuse a handler's result if it means that nothing was done."""
        refuse_generator(result)
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError(self._not_awaited("the handler"))

    def _not_awaited(self, what: str) -> str:
        return f"{what} is async; use Async{type(self).__name__}"
