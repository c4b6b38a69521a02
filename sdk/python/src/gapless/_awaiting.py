"""The methods of the classes for asyncio."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent import futures
from contextlib import suppress
from functools import cache
from typing import Self

from ._client import Client, refuse_generator
from ._errors import GaplessError
from ._follower import Fatal
from ._runner import Runner
from ._timing import Cancel

# How often a thread that waits for the loop looks whether that has closed.
_LOOP_CHECK = 0.5
_LOOP_CLOSED = (
    "its event loop has closed; make it in the asyncio.run that uses it"
)


class Awaiting(Client):
    """Handlers run on the event loop, and all else on a thread.

    So the loop spends no time on HTTP or on parsing a snapshot.
    """

    _has_handlers = False
    _loop: asyncio.AbstractEventLoop
    _task: asyncio.Task[None] | None = None

    async def sync(self, timeout: float | None = None) -> None:
        """Wait until all that has committed is applied, and may be read.

        It waits out a sidecar that is down, or raises TimeoutError after
        timeout seconds. If it has stopped, as for a wrong token, it raises
        the cause. A handler must not wait for it, even through a task.
        """
        with self._syncing() as synced:
            try:
                await asyncio.wait_for(asyncio.wrap_future(synced), timeout)
            except TimeoutError:
                raise self._too_slow(timeout) from None

    async def wait(self) -> None:
        """Wait until it is closed, or raise the error that stops it."""
        self._refuse_in_handler("wait")
        await asyncio.wrap_future(self._started().ended)
        self._raise_cause()

    async def aclose(self) -> None:
        """Stop, and give up the lease so that it delays no writer.

        A handler that is running is cancelled.
        """
        runner = self._own()
        runner.stop()
        if not self._in_handler():
            await asyncio.wrap_future(runner.ended)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def _check(self) -> None:
        self._started().state.check()

    def _start(self, runner: Runner) -> None:
        if self._has_handlers:
            try:
                self._loop = asyncio.get_running_loop()
            except RuntimeError:
                raise RuntimeError(
                    "its handlers need an event loop; make it in a coroutine"
                ) from None
        runner.start()

    def _in_handler(self) -> bool:
        return self._task is not None and self._task is asyncio.current_task()

    def _accept(self, what: str, handler: Callable[..., object]) -> None:
        super()._accept(what, handler)
        self._has_handlers = True

    def _on_loop(
        self, work: Callable[[], Awaitable[None] | None], cancel: Cancel
    ) -> None:
        """Block the follower until work has ended, even if cancelled."""
        ended: futures.Future[asyncio.Task[None]] = futures.Future()

        async def run() -> None:
            await finish(work())

        def begin() -> None:
            self._task = self._loop.create_task(run())
            self._task.add_done_callback(ended.set_result)

        @cache  # a second cancellation would break into its cleanup
        def interrupt() -> None:
            if self._task and not ended.done():
                self._task.cancel()

        self._soon(begin)
        with cancel.calling(lambda: self._soon(interrupt)):
            while not futures.wait([ended], _LOOP_CHECK).done:
                if self._loop.is_closed():
                    raise Fatal(GaplessError(_LOOP_CLOSED))
        task = ended.result()
        if task.cancelled():
            raise GaplessError("the handler was cancelled")
        task.result()

    def _soon(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # _on_loop notices a closed loop
            self._loop.call_soon_threadsafe(callback)


async def finish(result: Awaitable[None] | None) -> None:
    """Await a handler's result, unless the handler is a plain function."""
    if inspect.isawaitable(result):
        await result
    else:
        refuse_generator(result)
