"""Runs a follower on a thread, in whichever process uses it."""

import atexit
import multiprocessing.util
import os
import sys
import threading
from concurrent.futures import Future, wait
from functools import cache

from ._errors import GaplessError
from ._follower import Follower, Handler
from ._link import close_inherited_sockets
from ._member import LEAVE_TIMEOUT
from ._settings import Options, Sidecars
from ._timing import now, spawn

_LAST_THREAD = "gapless exit"
_running: set["Runner"] = set()


class Runner:
    """A follower in one process."""

    def __init__(
        self,
        sidecars: Sidecars,
        options: Options,
        handler: Handler,
        resume: str,
    ) -> None:
        self.pid = os.getpid()
        self.options = options
        self._sidecars = sidecars
        self._handler = handler
        self._follower = Follower(sidecars, options, handler, resume)
        self.state = self._follower.state
        self.began: float | None = None
        self.thread: threading.Thread | None = None
        # Done once the follower has stopped and left.
        self.ended: Future[None] = Future()
        self.ended.set_running_or_notify_cancel()
        self._lock = threading.RLock()
        self._heirs: dict[int, Runner] = {}

    def start(self) -> None:
        with self._lock:
            if self.began is not None:
                return
            self.began = now()
            if self.state.stopped:
                self.ended.set_result(None)
            else:
                _running.add(self)
                if multiprocessing.parent_process():
                    _leave_at_child_exit(self.pid)
                spawn(f"gapless {self._sidecars.feed}", self._run)

    def _run(self) -> None:
        self.thread = threading.current_thread()
        try:
            self._follower.run()
        finally:
            if self.pid == os.getpid():
                _running.discard(self)
                self.ended.set_result(None)

    def stop(self) -> None:
        self.state.stop(None)  # first: once it has left, no writer waits
        self._follower.closing.set()
        self.start()

    def heir(self) -> "Runner":
        """Return the runner that takes over in a forked child.

        It has no lease, and an instance, connections and locks of its own.
        Nothing here takes one of the parent's locks, which may be held.
        """
        resume = self._follower.resume
        if self.options.consumer:  # whose cursor is in the database
            resume = self.options.cursor
        heir = Runner(
            self._sidecars, self.options, self._handler, resume or ""
        )
        if self.state.stopped:
            heir.state.stop(self.state.stopped)
        elif resume is None and not self._handler.loads:
            heir.state.stop(
                GaplessError(
                    "the process forked in the middle of a batch; give the"
                    " subscription a loader, or make it after the fork"
                )
            )
        # Of threads that race here, all get the same one.
        return self._heirs.setdefault(heir.pid, heir)


def _disown() -> None:
    for runner in _running:
        runner.pid = 0  # in case a descendant gets the same pid again
    _running.clear()
    close_inherited_sockets()


@atexit.register
def _leave() -> None:
    """Give up leases and holds, so that an exit delays no writer."""
    own = [runner for runner in _running.copy() if runner.pid == os.getpid()]
    for runner in own:
        runner.stop()
    wait([runner.ended for runner in own], LEAVE_TIMEOUT)


@cache  # once for each process
def _leave_at_child_exit(pid: int) -> None:
    """Stand in for atexit, which a fork of multiprocessing does not run."""

    def leave() -> None:
        # Python 3.11 calls this before it waits for the child's threads.
        if threading.main_thread().is_alive():
            threading.Thread(
                target=_leave_last, name=_LAST_THREAD, daemon=False
            ).start()
        else:
            _leave()

    multiprocessing.util.Finalize(None, leave, exitpriority=0)


def _leave_last() -> None:
    """Leave once the threads that keep the process alive have ended."""
    while others := [
        thread
        for thread in threading.enumerate()
        if thread.is_alive()
        and not (thread.daemon or thread.name == _LAST_THREAD)
    ]:
        others[0].join()
    _leave()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)
