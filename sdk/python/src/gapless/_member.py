"""A named subscription, as the sidecars know it."""

import logging
import secrets
import threading
import time
from contextlib import closing
from functools import partial

from ._errors import GaplessError
from ._link import Link, segment
from ._settings import Sidecars
from ._timing import now, spawn

LEAVE_TIMEOUT = 2.0
# How long an abandoned request is taken to be still on its way. A slower
# one costs writers one lease, and no reader its freshness.
_STRAY_TIME = 0.1

_log = logging.getLogger("gapless")


class Member:
    """Its lease moves with it, and leaving at any sidecar ends it at all.

    Only the follower's thread uses it. Refuse readers before leaving,
    since writers no longer wait afterwards.
    """

    def __init__(self, sidecars: Sidecars, name: str) -> None:
        self._sidecars = sidecars
        self._name = name
        # Replaced at each leave, so that a slow DELETE cannot end a lease
        # that is granted after it was sent.
        self._instance = secrets.token_hex(16)
        # The sidecars that the instance has asked, the latest first.
        self._asked: list[int] = []
        self._stray_until = 0.0
        self._leaving: list[threading.Thread] = []

    def join(self, sidecar: int) -> str:
        """Return the instance. Call it before asking: answers get lost."""
        if self._asked[:1] != [sidecar]:
            self._asked = list(dict.fromkeys([sidecar, *self._asked]))
        return self._instance

    def abandoned(self, sent: float) -> None:
        self._stray_until = sent + _STRAY_TIME

    def leave(self) -> None:
        """Give up the lease in the background."""
        if self._asked:
            tell = partial(self._tell, self._instance, self._asked)
            self._leaving = [t for t in self._leaving if t.is_alive()]
            self._leaving.append(spawn("gapless leave", tell))
            self._instance, self._asked = secrets.token_hex(16), []

    def close(self) -> None:
        """Leave on this thread, since none can be started at exit."""
        if self._asked:
            self._tell(self._instance, self._asked)
        for thread in self._leaving:
            thread.join()

    def _tell(self, instance: str, asked: list[int]) -> None:
        route = f"subscribers/{segment(self._name)}?instance={instance}"
        stray = self._stray_until - now()
        failures = []
        with closing(Link(self._sidecars)) as link:
            for sidecar in asked:
                delete = partial(
                    link.stream, sidecar, "DELETE", route, LEAVE_TIMEOUT
                )
                try:
                    b"".join(delete())
                    if stray > 0:
                        # It may have overtaken the abandoned request,
                        # which then joins again.
                        time.sleep(stray)
                        b"".join(delete())
                except GaplessError as error:
                    failures.append(error)
        if len(failures) == len(asked):
            _log.warning(
                "%s could not leave, so writers may wait for its lease: %s",
                self._name,
                failures[0],
            )
