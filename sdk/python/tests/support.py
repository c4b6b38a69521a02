import socket
import threading
import time
from contextlib import suppress

import httpx

import gapless

PATIENCE = 60
CHANGES = "gapless.changes"
# Deeper than a sidecar gives as JSON.
TOO_DEEP = "[" * 9995 + "]" * 9995


def eventually(holds):
    deadline = time.monotonic() + PATIENCE
    while not (result := holds()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def is_stale(read):
    try:
        read()
    except gapless.StaleError:
        return True
    return False


def cursor_now(url):
    answer = httpx.get(f"{url}/v1/feeds/events/events?cursor=now")
    return answer.json()["cursor"]


def names(view):
    return sorted(row["name"] for row in view.all("users"))


class Recorder:
    """A subscription's handler that notes what it gets."""

    def __init__(self):
        self.events = []
        self.epoch = None

    def __call__(self, batch):
        self.epoch = batch.epoch
        self.events += batch.events

    @property
    def items(self):
        return [event.row["item"] for event in self.events]


class Relay:
    """A way to a sidecar that can hold bytes back, and notes requests."""

    def __init__(self, target):
        self._target = httpx.URL(target)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.flowing = threading.Event()
        self.flowing.set()
        self.requests = bytearray()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.flowing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        address = self._target.host, self._target.port
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(address)
                for way in (near, far, self.requests), (far, near, []):
                    threading.Thread(
                        target=self._copy, args=way, daemon=True
                    ).start()

    def _copy(self, source, sink, seen):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self.flowing.wait()
                seen += data
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
