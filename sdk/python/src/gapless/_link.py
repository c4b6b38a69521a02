"""One HTTP connection, on httpx, that another thread can interrupt."""

# A socket imports this at its first use. A fork during that import
# would leave the child with the module's lock held.
import encodings.idna  # noqa: F401
import json
import os
import socket
import weakref
from collections.abc import Generator, Mapping
from contextlib import suppress
from typing import Literal, Protocol, cast
from urllib.parse import quote

import httpx

from ._errors import LinkError, SidecarError, Silence
from ._json import loads
from ._settings import Sidecars
from ._timing import Cancel
from ._types import Value

_CHECK_URL = "check that the URL is a running sidecar's HTTP address"
NOT_GAPLESS = f"the answer is not from Gapless; {_CHECK_URL}"
_MAX_ERROR_BYTES = 8 << 20
_CONNECTED = (
    "connection.connect_tcp.complete",
    "connection.start_tls.complete",
)

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def close_inherited_sockets() -> None:
    """Close a child's copies, which leaves the parent's connections be."""
    for inherited in list(_sockets):
        inherited.close()


class _Stream(Protocol):
    def get_extra_info(self, info: Literal["socket"]) -> socket.socket:
        ...


class Link:
    """Makes one request at a time, for one feed, to any of its sidecars.

    It calls httpx's transport itself. A Client's cookies, redirects and
    merging of URLs would add to every commit that waits.
    """

    def __init__(self, sidecars: Sidecars) -> None:
        self.sidecars = sidecars
        # Requests fail while either is set.
        self.cancel = Cancel()
        self.interrupted = False
        self._pid = os.getpid()
        self._transport = httpx.HTTPTransport(
            verify=sidecars.tls,
            limits=httpx.Limits(max_connections=1, keepalive_expiry=60),
        )
        self._socket: socket.socket | None = None
        self._targets: dict[
            tuple[int, str], tuple[httpx.URL, list[tuple[bytes, bytes]]]
        ] = {}

    def interrupt(self) -> None:
        """Fail the request in flight. Any thread may call it."""
        self.interrupted = True
        if self._socket is not None:
            with suppress(OSError):
                # An SSLSocket's own method would pull its state from
                # under the thread that is reading.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._transport.close()

    def post(
        self,
        sidecar: int,
        route: str,
        ask: Mapping[str, Value],
        timeout: float,
        wait: float = 0,
    ) -> Mapping[str, Value]:
        """Return the answer, which the sidecar may hold back for wait."""
        body = json.dumps(ask).encode()
        chunks = self.stream(sidecar, "POST", route, timeout, body, wait)
        data = b"".join(chunks)
        with suppress(ValueError):
            if isinstance(answer := loads(data), dict):
                return answer
        raise self.blame(sidecar, NOT_GAPLESS)

    def stream(
        self,
        sidecar: int,
        method: Literal["GET", "POST", "DELETE"],
        route: str,
        timeout: float,
        body: bytes = b"",
        wait: float = 0,
    ) -> Generator[bytes, None, None]:
        """Yield the answer's body, or raise LinkError or SidecarError."""
        if self.interrupted or self.cancel.is_set():
            raise self.blame(sidecar, "the request was interrupted")
        if self._pid != os.getpid():
            raise self.blame(sidecar, "the connection is another process's")
        url, headers = self._target(sidecar, route)
        timeouts = {
            # Connecting cannot be interrupted, so close may wait this long.
            "connect": min(timeout, self.sidecars.timeout),
            "write": timeout,
            "read": wait + timeout,
        }
        request = httpx.Request(
            method,
            url,
            headers=[*headers, (b"Content-Length", b"%d" % len(body))],
            stream=httpx.ByteStream(body),
            extensions={"timeout": timeouts, "trace": self._trace},
        )
        try:
            response = self._transport.handle_request(request)
            timeouts["read"] = timeout
            stream = cast(httpx.SyncByteStream, response.stream)
            try:
                if response.status_code >= 300:
                    raise self._refusal(sidecar, response.status_code, stream)
                yield from stream
            finally:
                stream.close()
        except httpx.TimeoutException as error:
            url_text = self.sidecars.urls[sidecar]
            raise Silence(
                f"sidecar {url_text}: silent for {timeout:g} s"
            ) from error
        except (httpx.TransportError, OSError) as error:
            problem = str(error).rstrip(".") or repr(error)
            raise self.blame(sidecar, f"{problem}; {_CHECK_URL}") from error

    def blame(self, sidecar: int, problem: str) -> LinkError:
        return LinkError(f"sidecar {self.sidecars.urls[sidecar]}: {problem}")

    def _target(
        self, sidecar: int, route: str
    ) -> tuple[httpx.URL, list[tuple[bytes, bytes]]]:
        if (sidecar, route) not in self._targets:
            base, feed = self.sidecars.urls[sidecar], self.sidecars.feed
            url = httpx.URL(f"{base}/v1/feeds/{segment(feed)}/{route}")
            headers = [
                (b"Host", url.netloc),
                (b"Content-Type", b"application/json"),
            ]
            if token := self.sidecars.token:
                headers.append((b"Authorization", f"Bearer {token}".encode()))
            self._targets[sidecar, route] = url, headers
        return self._targets[sidecar, route]

    def _trace(self, event: str, info: Mapping[str, object]) -> None:
        if event not in _CONNECTED:
            return
        opened = cast(_Stream, info["return_value"]).get_extra_info("socket")
        _sockets.add(opened)
        self._socket = opened
        # Otherwise a body waits 40 ms for its headers to be acknowledged.
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.interrupted or self.cancel.is_set():
            self.interrupt()

    def _refusal(
        self, sidecar: int, status: int, body: httpx.SyncByteStream
    ) -> SidecarError:
        data = b""
        for chunk in body:
            if len(data := data + chunk) > _MAX_ERROR_BYTES:
                break
        error: Value = None
        with suppress(ValueError):
            if isinstance(answer := loads(data), dict):
                error = answer.get("error")
        return sidecar_error(self.sidecars.urls[sidecar], status, error)


def sidecar_error(url: str, status: int, error: Value) -> SidecarError:
    fields = error if isinstance(error, dict) else {}
    return SidecarError(
        f"sidecar {url}: {fields.get('message', NOT_GAPLESS)}",
        status,
        str(fields.get("code", "")),
        str(fields.get("reason", "")),
    )


def segment(name: str) -> str:
    """Escape a name for a path. Dots too, or ".." would climb out of it."""
    return quote(name, safe="") if name.strip(".") else "%2E" * len(name)
