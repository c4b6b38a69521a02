"""A map that never changes, and is cheap to copy with a few changes.

It is a hash trie whose leaves are plain dicts. A copy shares all but the
paths to the changed keys, and a small map is just one dict.
"""

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import TypeAlias, TypeVar, Union, cast

V = TypeVar("V")
Trie: TypeAlias = Union[dict[Hashable, V], list["Trie[V]"]]

BITS = 8
LEAF_SIZE = 512


def get(trie: Trie[V], key: Hashable) -> V | None:
    bits = hash(key)
    while isinstance(trie, list):
        trie = trie[bits & (len(trie) - 1)]
        bits >>= BITS
    return trie.get(key)


def leaves(trie: Trie[V]) -> Iterator[Mapping[Hashable, V]]:
    if isinstance(trie, dict):
        yield trie
    else:
        for child in trie:
            if child:
                yield from leaves(child)


def updated(
    trie: Trie[V], changes: Mapping[Hashable, V | None], shift: int = 0
) -> Trie[V]:
    """Return a copy with the changes, in which None removes a key.

    The result is falsy if it is empty.
    """
    if isinstance(trie, list):
        children = trie.copy()
    elif len(trie) + len(changes) > LEAF_SIZE and shift < sys.hash_info.width:
        children = [{}] * (1 << BITS)
        changes = {**trie, **changes} if trie else changes
    else:
        leaf: dict[Hashable, V | None] = {**trie, **changes}
        if None in changes.values():
            leaf = {k: value for k, value in leaf.items() if value is not None}
        return cast(dict[Hashable, V], leaf)

    mask = len(children) - 1
    parts: dict[int, dict[Hashable, V | None]] = defaultdict(dict)
    for key, value in changes.items():
        parts[hash(key) >> shift & mask][key] = value
    for place, part in parts.items():
        children[place] = updated(children[place], part, shift + BITS)
    return children if any(children) else {}
