"""One version of a table, with its indexes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from operator import countOf
from typing import NamedTuple, TypeAlias

from . import _trie
from ._errors import RowError
from ._keys import freeze, thaw
from ._trie import Trie
from ._types import Key, Row

Edits: TypeAlias = dict[Hashable, Row | None]
"""New rows by key. None deletes."""


@dataclass(frozen=True)
class Index:
    """Lets `view.find(table, name, value)` find rows by a value.

    By default that is the value of the column `name`. A function `values`
    may give a list of any number instead, such as a row's tags. It must
    always give the same list for the same row.
    """

    table: str
    name: str
    values: Callable[[Row], Iterable[Key]] | None = None


class Table(NamedTuple):
    """It never changes. The next version shares most of it."""

    rows: Trie[Row]
    size: int
    # For each value of an index, the rows that have it, by their key.
    indexes: Mapping[Index, Trie[Trie[Row]]]

    @staticmethod
    def empty(indexes: Iterable[Index]) -> "Table":
        return Table({}, 0, {index: {} for index in indexes})

    def edited(self, edits: Edits) -> "Table":
        """Return the next version, in time that depends only on the edits."""
        replaced = {
            key: old
            for key in (edits if self.size else ())
            if (old := _trie.get(self.rows, key)) is not None
        }
        added = len(edits) - countOf(edits.values(), None)
        return Table(
            _trie.updated(self.rows, edits),
            self.size + added - len(replaced),
            {
                index: _reindexed(index, entries, replaced, edits)
                for index, entries in self.indexes.items()
            },
        )


def _reindexed(
    index: Index,
    entries: Trie[Trie[Row]],
    replaced: Mapping[Hashable, Row],
    edits: Edits,
) -> Trie[Trie[Row]]:
    by_value: dict[Hashable, Edits] = defaultdict(dict)
    for key, old in replaced.items():
        for value in _values(index, key, old):
            by_value[value][key] = None
    for key, row in edits.items():
        if row is not None:
            for value in _values(index, key, row):
                by_value[value][key] = row
    changes = {
        value: _trie.updated(_trie.get(entries, value) or {}, rows) or None
        for value, rows in by_value.items()
    }
    return _trie.updated(entries, changes)


def _values(index: Index, key: Hashable, row: Row) -> list[Hashable]:
    if index.values is None and index.name not in row:
        problem = f"it has no column {index.name} to index"
        raise RowError(index.table, thaw(key), problem)
    try:
        values = index.values(row) if index.values else [row[index.name]]
        if isinstance(values, str):
            raise TypeError("values must return a list, not one str")
        return [freeze(value) for value in values]
    except Exception as error:
        problem = f"index {index.name} raised {type(error).__name__}"
        raise RowError(index.table, thaw(key), problem) from error
