from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

from gapless import Index, Mirror
from support import CHANGES

TOKYO = timezone(timedelta(hours=9))


def test_a_key_is_found_by_the_value_that_a_driver_gives(url, sql):
    keys = [
        date(987, 1, 2),
        datetime(2024, 1, 2, 3, 4, 50),
        datetime(2024, 1, 2, 3, 4, 5, 120),
        datetime(2024, 1, 2, 3, 4, 5, 120_000, TOKYO),
        datetime(2024, 1, 2, tzinfo=timezone.utc),
        time(10, 20),
        time(1, 2, 3, 500_000),
        time(1, 2, 3, 500_000, TOKYO),
        b"",
        memoryview(b"\0\xff"),
        float("nan"),
        float("inf"),
        Decimal("-Infinity"),
    ]
    sql("SET TimeZone = 'UTC'")  # as for the triggers and for snapshots
    for key in keys:
        sql("INSERT INTO documents VALUES (to_jsonb(%s), %s)", [key, str(key)])
    with Mirror(url, CHANGES) as mirror:
        mirror.sync()
        for key in keys:
            row = mirror.view().get("documents", key)
            assert row and row["name"] == str(key), key


def test_true_is_not_one(url, sql):
    heard = []
    indexes = [Index("documents", "id")]
    sql("INSERT INTO documents VALUES ('true', 'a'), ('1', 'b')")
    with Mirror(url, CHANGES, indexes=indexes, on_change=heard.append) as m:
        m.sync()
        sql("""INSERT INTO documents
            VALUES ('{"k": [false]}', 'c'), ('{"k": [0]}', 'd')""")
        m.sync()
        view = m.view()
    for key, name in zip([True, 1, {"k": [False]}, {"k": [0]}], "abcd"):
        row = view.get("documents", key)
        assert row["name"] == name
        assert view.find("documents", "id", key) == [row]
    assert {change.new["name"]: repr(change.key) for change in heard} == {
        "a": "True", "b": "1", "c": "{'k': (False,)}", "d": "{'k': (0,)}"
    }


def test_a_scope_may_be_a_uuid(relay):
    tenant = UUID(int=0xABC)
    with Mirror(relay.url, CHANGES, scopes=[tenant]) as mirror:
        mirror.sync()
    assert f"scope={tenant} ".encode() in relay.requests
