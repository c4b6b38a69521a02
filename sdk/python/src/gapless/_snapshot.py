"""Reads an answer of /snapshot."""

from collections.abc import Iterator
from typing import NotRequired, TypedDict, cast
from urllib.parse import quote, urlencode

from ._errors import GaplessError
from ._json import loads
from ._link import NOT_GAPLESS, Link, sidecar_error
from ._settings import Options
from ._types import Row, Value

# An error that ends a snapshot comes with no HTTP status of its own.
_STATUS = {
    "bad_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "unknown_feed": 404,
    "snapshot_required": 410,
    "unavailable": 503,
}


class Line(TypedDict):
    table: str
    key: NotRequired[list[Value]]
    row: Row | None
    error: NotRequired[str]


class Snapshot:
    """Once the answer has ended, exactly one of cursor and error is set."""

    def __init__(
        self, link: Link, sidecar: int, timeout: float, options: Options
    ) -> None:
        """Send the request, and raise if it is refused."""
        self.cursor = ""
        # The tracked tables, also those with no row. Known at the end.
        self.tables: list[str] = []
        self.error: GaplessError | None = None
        # The reader has asked for more after the last row.
        self.finished = False
        self._link = link
        self._sidecar = sidecar
        self._count = 0
        chosen = {"table": options.tables, "scope": options.scopes}
        query = urlencode(chosen, doseq=True, quote_via=quote)
        route = f"snapshot?{query}" if query else "snapshot"
        self._chunks = link.stream(sidecar, "GET", route, timeout)
        self._unread = next(self._chunks, b"")

    def __iter__(self) -> Iterator[list[Line]]:
        """Yield the rows that are left, as many at a time as have come."""
        while not self.cursor:
            if self.error:
                raise self.error
            try:
                lines = self._read()
            except GaplessError as error:
                self.error = error
                raise
            if lines:
                yield lines
        self.finished = True

    def close(self) -> None:
        self._chunks.close()

    def _read(self) -> list[Line]:
        # JSON has no raw newline, so the lines make one array. One call
        # reads that in a third of the time of a call for each.
        array = b"[%b]" % self._whole_lines().replace(b"\n", b",")
        try:
            lines = cast(list[Value], loads(array))
        except ValueError:
            raise self._broken() from None
        for place, line in enumerate(lines):
            if type(line) is not dict or "row" not in line:
                self._count += place
                self._end(line)
                return cast(list[Line], lines[:place])
        self._count += len(lines)
        return cast(list[Line], lines)

    def _whole_lines(self) -> bytes:
        parts = [self._unread]
        while b"\n" not in parts[-1]:
            if (chunk := next(self._chunks, None)) is None:
                if not any(part.strip() for part in parts):
                    raise self._broken()
                chunk = b"\n"
            parts.append(chunk)
        lines, _, self._unread = b"".join(parts).rpartition(b"\n")
        return lines

    def _end(self, line: Value) -> None:
        last = line if isinstance(line, dict) else {}
        if isinstance(error := last.get("error"), dict):
            url = self._link.sidecars.urls[self._sidecar]
            status = _STATUS.get(str(error.get("code")), 500)
            raise sidecar_error(url, status, error)
        cursor, rows = last.get("cursor"), last.get("rows", 0)
        if not cursor or not isinstance(cursor, str):
            raise self._link.blame(self._sidecar, NOT_GAPLESS)
        if rows != self._count:
            raise self._link.blame(
                self._sidecar,
                f"the snapshot has {rows} rows, but {self._count} arrived",
            )
        self.cursor = cursor
        self.tables = cast(list[str], last.get("tables", []))

    def _broken(self) -> GaplessError:
        return self._link.blame(
            self._sidecar, f"the snapshot broke off after {self._count} rows"
        )
