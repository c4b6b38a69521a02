import random
import tracemalloc

import pytest

from gapless import Index, View, _trie
from gapless._table import Table

INDEXES = [Index("t", "team"), Index("t", "tag", lambda row: row["tags"])]


@pytest.mark.parametrize("seed", range(10))
def test_every_version_matches_a_dict(seed, monkeypatch):
    monkeypatch.setattr(_trie, "BITS", 2)
    monkeypatch.setattr(_trie, "LEAF_SIZE", 3)
    rng = random.Random(seed)
    same_hash = [n * (2**61 - 1) for n in range(1, 8)]
    same_low_bits = [n << 40 for n in range(1, 20)]
    pairs = [(n, -n) for n in range(10)]
    keys = [*range(-20, 40), *same_hash, *same_low_bits, *pairs]

    def row(key):
        tags = rng.choices(range(5), k=rng.randrange(4))
        return {"key": key, "team": rng.randrange(3), "tags": tags}

    versions = [(Table.empty(INDEXES), {})]
    for _ in range(60):
        table, model = versions[-1]
        deleting = rng.choice([0, 0.3, 1])
        edits = {
            key: None if rng.random() < deleting else row(key)
            for key in rng.sample(keys, rng.choice([1, 5, 40, len(keys)]))
        }
        model = {k: r for k, r in {**model, **edits}.items() if r}
        versions.append((table.edited(edits), model))

    for table, model in versions:
        view, rows = View({"t": table}), list(model.values())
        assert view.count("t") == len(model)
        assert same(view.all("t"), rows)
        assert all(view.get("t", key) is model.get(key) for key in keys)
        for n in range(5):
            in_team = [r for r in rows if r["team"] == n]
            assert same(view.find("t", "team", n), in_team)
            tagged = [r for r in rows if n in r["tags"]]
            assert same(view.find("t", "tag", n), tagged)
        if not model:
            assert not any([table.rows, *table.indexes.values()])


def same(these, those):
    return sorted(map(id, these)) == sorted(map(id, those))


def test_a_small_edit_copies_little():
    rows = {n: {"team": 0, "tags": [n]} for n in range(50_000)}
    table = Table.empty(INDEXES).edited(rows)
    tracemalloc.start()
    table.edited({7: {"team": 0, "tags": [8]}, 9: None})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    # Any copy of the table, or of the rows of team 0, has a pointer a row.
    assert peak < 8 * len(rows)
