"""Turns a snapshot and a change table's events into views."""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from . import _trie
from ._errors import Reload, RowError
from ._follower import Fatal
from ._keys import primary, thaw
from ._snapshot import Line, Snapshot
from ._table import Edits, Index, Table
from ._timing import Cancel
from ._types import Batch, Event, Row
from ._view import Change, View

_NOT_TRACKED = (
    "it is not of one of the mirror's tables;"
    " check that the feed is from gapless track"
)
_UNKNOWN = "it is not tracked; run gapless track on it, or correct the name"


class Replica:
    """A mirror's handler. Only `view` is for other threads.

    Edits become visible together, and only after a batch that leaves
    nothing more, since only then do they hold whole transactions.
    """

    def __init__(
        self,
        tables: Sequence[str],
        indexes: Sequence[Index],
        announce: Callable[[Iterator[Change], Cancel], None] | None,
    ) -> None:
        self._filtered = bool(tables)
        self._empty = {
            name: Table.empty(each for each in indexes if each.table == name)
            for name in (*tables, *(index.table for index in indexes))
        }
        self._announce = announce
        self._published = False
        self.view = View(self._empty)
        # The next view is these tables with these edits.
        self._tables = self._empty
        self._edits: dict[str, Edits] = {}
        # Listeners know these tables. Apart from the edits, only those
        # that have been cleared differ from them.
        self._announced = self._empty
        self._cleared: set[str] = set()

    def load(self, snapshot: Snapshot, cancel: Cancel) -> None:
        self._tables, self._edits = self._empty, {}
        try:
            for lines in snapshot:
                self._load_lines(lines)
            for name in snapshot.tables:
                self._edits_of(name)
            for name in self._empty.keys() - snapshot.tables:
                raise RowError(name, None, _UNKNOWN)
            self._commit()
        except RowError as error:
            # Later on it keeps trying, since the row may be mended.
            if self._published:
                raise
            raise Fatal(error) from None
        self._cleared = {*self._announced, *self._tables}

    def _load_lines(self, lines: Iterable[Line]) -> None:
        table: str | None = None
        edits: Edits = {}
        for line in lines:
            key, row = line.get("key"), line["row"]
            if row is None or not key:
                raise _unfit(line)
            if line["table"] != table:
                table = line["table"]
                edits = self._edits_of(table)
            if len(key) == 1 and type(only := key[0]) is int:
                edits[only] = row  # as below, without two calls for each row
            else:
                edits[primary(key)] = row

    def apply(self, batch: Batch, cancel: Cancel) -> None:
        try:
            for event in batch.events:
                self._change(event)
            if batch.more:
                return
            edits = self._commit()
        except Exception as error:  # half of the batch may be applied
            raise Reload(f"an event cannot be applied: {error}") from error
        self.view = View(self._tables)
        self._published = True
        if self._announce and (edits or self._cleared):
            self._announce(self._changes(edits), cancel)
        self._announced, self._cleared = self._tables, set()

    def _change(self, event: Event) -> None:
        if (change := event.row) is None:
            raise ValueError(f"id {event.id}: {event.error}")
        op, table = change.get("op"), change.get("table")
        key, data = change.get("key"), change.get("data")
        if not isinstance(table, str):
            raise ValueError(f"id {event.id}: {_NOT_TRACKED}")
        edits = self._edits_of(table)
        if op == "truncate":
            edits.clear()
            empty = self._empty.get(table) or Table.empty(())
            self._tables = {**self._tables, table: empty}
            self._cleared.add(table)
        elif op == "delete" and isinstance(key, list):
            edits[primary(key)] = None
        elif (
            op in ("insert", "update")
            and isinstance(key, list)
            and isinstance(data, dict)
        ):
            edits[primary(key)] = data
        else:
            raise ValueError(f"id {event.id}: {_NOT_TRACKED}")

    def _edits_of(self, table: str) -> Edits:
        if self._filtered and table not in self._empty:
            raise RowError(table, None, _NOT_TRACKED)
        return self._edits.setdefault(table, {})

    def _commit(self) -> dict[str, Edits]:
        """Fold the edits into the tables, and return them."""
        edits, tables = self._edits, self._tables.copy()
        for name, rows in edits.items():
            tables[name] = (tables.get(name) or Table.empty(())).edited(rows)
        self._tables, self._edits = tables, {}
        return edits

    def _changes(self, edits: dict[str, Edits]) -> Iterator[Change]:
        for name in sorted({*edits, *self._cleared}):
            before, after = (
                tables[name].rows if name in tables else {}
                for tables in (self._announced, self._tables)
            )
            keys: Iterable[Hashable] = edits.get(name, ())
            if name in self._cleared:
                leaves = (*_trie.leaves(before), *_trie.leaves(after))
                keys = dict.fromkeys(key for leaf in leaves for key in leaf)
            for key in keys:
                old, new = _trie.get(before, key), _trie.get(after, key)
                if not _same(old, new):
                    yield Change(name, thaw(key), old, new, self.view)


def _unfit(line: Line) -> RowError:
    problem = _NOT_TRACKED
    if "error" in line:
        problem = f"{line['error']}; exclude that column, or change the row"
    return RowError(line.get("table", ""), line.get("key"), problem)


def _same(old: Row | None, new: Row | None) -> bool:
    """Compare rows. To Python, 1.5 equals 1.50, and true equals 1."""
    try:
        return old == new and _spelling(old) == _spelling(new)
    except RecursionError:
        return False


_spelling = json.JSONEncoder(sort_keys=True, default=str).encode
