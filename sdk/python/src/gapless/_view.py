"""What readers of a mirror see."""

from collections.abc import Mapping
from typing import NamedTuple

from . import _trie
from ._keys import freeze
from ._table import Table
from ._trie import Trie
from ._types import Key, Row


class View:
    """All of a mirror's tables at one instant.

    It never changes, so take a new one for each request. It never shows
    part of a transaction or of a reload. Reading it takes no lock. Lists
    of rows come in no particular order.
    """

    __slots__ = ("_tables",)

    def __init__(self, tables: Mapping[str, Table]) -> None:
        self._tables = tables

    def get(self, table: str, key: Key) -> Row | None:
        """Return the row with the primary key: a tuple, if it is composite."""
        return _trie.get(self._table(table).rows, freeze(key))

    def all(self, table: str) -> list[Row]:
        """Return every row."""
        return _rows(self._table(table).rows)

    def find(self, table: str, index: str, value: Key) -> list[Row]:
        """Return the rows that have the value in the Index of that name."""
        for known, entries in self._table(table).indexes.items():
            if known.name == index:
                return _rows(_trie.get(entries, freeze(value)) or {})
        raise LookupError(
            f"table {table} has no index {index!r};"
            f" pass Index({table!r}, {index!r}) in the mirror's indexes"
        )

    def count(self, table: str) -> int:
        """Return the number of rows."""
        return self._table(table).size

    def tables(self) -> list[str]:
        """Return the tables' names."""
        return sorted(self._tables)

    def _table(self, name: str) -> Table:
        table = self._tables.get(name)
        if table is None:
            raise LookupError(
                f"the mirror does not hold {name!r}, only {self.tables()};"
                " track it, and add it to the mirror's tables if it has any"
            )
        return table


class Change(NamedTuple):
    """What happened to one row between two views."""

    table: str
    key: Key
    old: Row | None
    """None if the row is new."""
    new: Row | None
    """None if the row is gone."""
    view: View
    """The later view, which has all of the transaction."""


def _rows(rows: Trie[Row]) -> list[Row]:
    found: list[Row] = []
    for leaf in _trie.leaves(rows):
        found += leaf.values()
    return found
