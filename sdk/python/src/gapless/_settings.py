"""The caller's arguments, checked."""

import math
import re
import ssl
from collections.abc import Iterable
from dataclasses import dataclass, field
from uuid import UUID

import httpx

DEFAULT_TIMEOUT = 5.0
MAX_LIMIT = 10_000
MAX_NAME_BYTES = 255
OLDEST, NOW = "oldest", "now"

_control = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Sidecars:
    """How to reach one feed."""

    urls: tuple[str, ...]
    feed: str
    token: str = field(repr=False)
    timeout: float
    tls: ssl.SSLContext


@dataclass(frozen=True)
class Options:
    """What to ask of the feed."""

    name: str | None
    tables: tuple[str, ...]
    scopes: tuple[str, ...]
    consumer: str | None = None
    cursor: str = ""
    limit: int = MAX_LIMIT
    pack: bool = False
    ordered: bool = False
    reload_when_ahead: bool = False

    def __post_init__(self) -> None:
        _check_name("name", self.name)
        _check_name("consumer", self.consumer)
        if type(self.limit) is not int or not 1 <= self.limit <= MAX_LIMIT:
            raise ValueError(
                f"limit is {self.limit!r}; give one from 1 to {MAX_LIMIT}"
            )
        if self.name and self.ordered:
            raise ValueError(
                "writers cannot wait for an ordered subscription, which one"
                " open id holds up; leave out name or ordered"
            )


def parse_sidecars(
    url: str | Iterable[str],
    feed: str,
    token: str | None,
    timeout: float,
    tls: ssl.SSLContext | None,
) -> Sidecars:
    if isinstance(url, str) or not isinstance(url, Iterable):
        url = [url]
    urls = tuple(
        _parse_url(part.strip())
        for item in url
        for part in text("url", item).split(",")
    )
    if not urls:
        raise ValueError("url is empty; give one like http://127.0.0.1:8432")
    if not text("feed", feed):
        raise ValueError("feed is empty; name it as the sidecar's --feed does")
    token = text("token", token or "").strip()
    if _control.search(token):
        raise ValueError(
            "token has a control character; give it as the sidecar has it"
        )
    if not (isinstance(timeout, (int, float)) and 0 < timeout < math.inf):
        raise ValueError(f"timeout is {timeout!r}; give seconds above zero")
    if tls is None:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # Reading the system's certificates takes tens of milliseconds.
        if any(each.startswith("https:") for each in urls):
            tls.load_default_certs()
    elif not isinstance(tls, ssl.SSLContext):
        raise TypeError("make tls with ssl.create_default_context(cafile=...)")
    return Sidecars(urls, feed, token, timeout, tls)


def _parse_url(url: str) -> str:
    example = "write it like http://127.0.0.1:8432"
    if "@" in url:  # not quoted, since it may hold a password
        raise ValueError(
            f"a sidecar's URL has no user or password; {example}"
            " and give the token apart"
        )
    try:
        parsed = httpx.URL(url)
        if (
            parsed.scheme in ("http", "https")
            and parsed.host
            and (parsed.port or 0) < 1 << 16
            and not re.search(r"[?#\s]", url)
        ):
            return str(parsed).rstrip("/")
    except (httpx.InvalidURL, ValueError):
        pass
    raise ValueError(f"{url!r} is not a sidecar's URL; {example}")


def parse_filter(
    what: str, names: Iterable[str | int | UUID] | None
) -> tuple[str, ...]:
    if names is None:
        return ()
    if isinstance(names, (str, bytes)) or not isinstance(names, Iterable):
        raise TypeError(f"{what} is not a list; write it like [{names!r}]")
    chosen = {
        str(name)
        if type(name) is int or isinstance(name, UUID)
        else text(f"one of {what}", name)
        for name in names
    }
    if not chosen:  # which a sidecar would take for every tenant's rows
        raise ValueError(f"{what} is empty; name some, or pass None for all")
    return tuple(sorted(chosen))


def _check_name(what: str, name: str | None) -> None:
    """Refuse a name that gapless.wait could not list."""
    if name is None:
        return
    if not 1 <= len(text(what, name).encode()) <= MAX_NAME_BYTES:
        raise ValueError(f"{what} must have from 1 to {MAX_NAME_BYTES} bytes")
    if name.lower() in ("all", "off"):
        raise ValueError(
            f"{what} is {name!r}, a value of gapless.wait; choose another"
        )
    if "," in name or _control.search(name) or name != name.strip():
        raise ValueError(
            f"{what} is {name!r}; leave out commas, control characters"
            " and outer spaces"
        )


def text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    if re.search(r"[\x00\ud800-\udfff]", value):
        raise ValueError(f"{what} has a zero byte or a lone surrogate")
    return value
