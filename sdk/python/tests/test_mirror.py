import os
import socket
import ssl
import threading
from datetime import timedelta
from decimal import Decimal
from importlib import resources
from uuid import UUID

import pytest

import gapless
from gapless import Index, Mirror
from support import CHANGES, TOO_DEEP, eventually, is_stale, names


def test_the_package_is_typed():
    assert resources.files(gapless).joinpath("py.typed").is_file()


def test_it_holds_every_table_and_old_views_stay(url, sql):
    sql("INSERT INTO users (id, name) VALUES (5, 'ann')")
    team = UUID(int=7)
    with Mirror(url, CHANGES) as mirror:
        mirror.sync()
        before = mirror.view()
        sql("INSERT INTO seats VALUES (%s, 0.10, 'ann')", [team])
        sql("UPDATE users SET name = 'bea'")
        mirror.sync()
        after = mirror.view()
        sql("TRUNCATE users")
        mirror.sync()
        assert mirror.view().count("users") == 0
        assert mirror.view().count("seats") == 1
    assert (names(before), before.all("seats")) == (["ann"], [])
    assert names(after) == ["bea"]
    assert before.tables() == ["documents", "seats", "users"]
    with pytest.raises(LookupError, match="does not hold 'user'"):
        after.get("user", 5)
    for key in (team, 0.1), [str(team), Decimal("0.10")]:
        assert after.get("seats", key)["holder"] == "ann"
    assert after.get("seats", (team, 2)) is None
    with pytest.raises(gapless.StaleError, match="has been closed"):
        mirror.view()
    with pytest.raises(gapless.ClosedError):
        mirror.sync()


def test_reads_refuse_what_it_does_not_hold(url):
    with Mirror(url, CHANGES, tables=["users"]) as mirror:
        mirror.sync()
        view = mirror.view()
    with pytest.raises(LookupError, match="add it to the mirror's tables"):
        view.all("seats")
    with pytest.raises(LookupError, match="has no index 'name'"):
        view.find("users", "name", "ann")
    with pytest.raises(TypeError, match="timedelta is no key"):
        view.get("users", timedelta(5))


def test_an_index_on_an_unknown_table_is_refused(url):
    with Mirror(url, CHANGES, indexes=[Index("user", "name")]) as mirror:
        with pytest.raises(gapless.RowError, match="user: it is not tracked"):
            mirror.sync()


def test_scopes_and_indexes(url, sql):
    sql("""INSERT INTO users (id, tenant_id, name, tags) VALUES
        (1, 1, 'ann', '{a,b}'), (2, 1, NULL, '{b,b}'), (3, 2, 'cy', '{b}')""")
    indexes = [
        Index("users", "name"),
        Index("users", "tag", lambda row: row["tags"]),
    ]

    def find(index, value):
        found = mirror.view().find("users", index, value)
        return sorted(row["id"] for row in found)

    with Mirror(url, CHANGES, scopes=[1], indexes=indexes) as mirror:
        mirror.sync()
        assert (find("tag", "b"), find("name", None)) == ([1, 2], [2])
        sql("UPDATE users SET tags = '{c}' WHERE id <> 2")
        mirror.sync()
        assert [find("tag", tag) for tag in "abc"] == [[], [2], [1]]


@pytest.mark.parametrize("loaded", [True, False], ids=["snapshot", "events"])
def test_unusual_values_arrive_whole(url, sql, loaded):
    huge, text = "9" * 5000, "a\u2028b\x85c\nd\U0001F375"
    deep = "[" * 5000 + "1.10" + "]" * 5000

    def insert():
        sql(
            "INSERT INTO users (id, name, balance, extra)"
            " VALUES (%s, %s, %s, %s), (1, '', 0.10, NULL)",
            [2**63 - 1, text, huge, deep],
        )

    if loaded:
        insert()
    with Mirror(url, CHANGES, on_change=lambda change: None) as mirror:
        mirror.sync()
        if not loaded:
            insert()
        sql("UPDATE users SET tenant_id = 1, balance = balance * 1.0")
        mirror.sync()
        view = mirror.view()
        assert mirror.status().reloads == 0
    row = view.get("users", 2**63 - 1)
    assert (row["name"], str(row["balance"])) == (text, huge + ".0")
    assert str(view.get("users", 1)["balance"]) == "0.100"
    nested = row["extra"]
    for _ in range(5000):
        (nested,) = nested
    assert str(nested) == "1.10"


def test_a_row_with_an_error_is_never_left_out(url, sql):
    with Mirror(url, CHANGES) as mirror:
        mirror.sync()
        sql("INSERT INTO users (id, extra) VALUES (7, %s)", [TOO_DEEP])
        eventually(lambda: isinstance(mirror.status().error, gapless.RowError))
        with pytest.raises(gapless.StaleError, match="table users"):
            mirror.view()
        with Mirror(url, CHANGES) as late, pytest.raises(gapless.RowError):
            late.sync()
        sql("UPDATE users SET extra = NULL, name = 'mended'")
        mirror.sync()
        assert names(mirror.view()) == ["mended"]


@pytest.mark.parametrize(
    "feed, index, problem",
    [
        ("events", [], "from gapless track"),
        (CHANGES, [Index("users", "nmae")], "no column nmae"),
        (CHANGES, [Index("users", "n", lambda r: r["name"])], "TypeError"),
    ],
)
def test_what_cannot_be_loaded_stops_it(url, sql, feed, index, problem):
    sql("INSERT INTO users (id, name) VALUES (1, 'secret')")
    sql("INSERT INTO events (item) VALUES ('secret')")
    with Mirror(url, feed, indexes=index) as mirror:
        with pytest.raises(gapless.RowError, match=problem) as raised:
            mirror.sync()
    assert "secret" not in str(raised.value)


def test_callbacks_hear_of_differences_only(url, sql, caplog):
    heard = []

    def on_change(change):
        assert change.view.get("users", change.key) is change.new
        rows = change.old, change.new
        heard.append((change.key, *(r and str(r["balance"]) for r in rows)))
        mirror.sync()

    with Mirror(url, CHANGES, on_change=on_change) as mirror:
        mirror.sync()
        sql("INSERT INTO users (id, balance) VALUES (1, 1.5), (2, 2)")
        mirror.sync()
        sql("""UPDATE users SET balance = 1.50 WHERE id = 1;
            INSERT INTO users VALUES (3); DELETE FROM users WHERE id = 3""")
        mirror.sync()
        sql("""ALTER TABLE users DISABLE TRIGGER USER;
            DELETE FROM users WHERE id = 2;
            ALTER TABLE users ENABLE TRIGGER USER""")
        mirror.sync()
        assert mirror.status().reloads >= 1
    assert heard == [
        (1, None, "1.5"), (2, None, "2"), (1, "1.5", "1.50"), (2, "2", None)
    ]
    assert "sync waits for the handler" in caplog.text


def test_a_stuck_follower_cannot_keep_the_lease(url, waited, name):
    stuck = threading.Event()
    with Mirror(url, CHANGES, name, on_change=lambda _: stuck.wait()) as m:
        m.sync()
        waited("INSERT INTO users VALUES (1)")
        stale = is_stale(m.view)
        stuck.set()
        assert stale
        m.sync()
        assert m.view().count("users") == 1


def test_it_moves_on_from_a_silent_sidecar(url, relay, sql):
    relay.flowing.clear()
    with Mirror(relay.url, CHANGES, timeout=0.05) as alone:
        eventually(lambda: alone.status().error)
        with pytest.raises(TimeoutError, match="retrying after.*silent"):
            alone.sync(timeout=0.01)
    with Mirror([relay.url, url], CHANGES, timeout=0.3) as mirror:
        mirror.sync()
        assert mirror.status().sidecar == url


def test_errors_say_what_to_do_while_no_sidecar_answers():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with Mirror(f"http://127.0.0.1:{deaf.getsockname()[1]}") as mirror:
            error = eventually(lambda: mirror.status().error)
            assert "sidecar's HTTP address" in str(error)
            with pytest.raises(gapless.StaleError, match="sync waits"):
                mirror.view()
            with pytest.raises(TimeoutError, match="still running"):
                mirror.wait(0.01)


def test_tls_is_verified(sql):
    url = os.environ["TEST_TLS_SIDECAR"]
    with Mirror(url, CHANGES, token="sesame") as mirror:
        error = eventually(lambda: mirror.status().error)
        assert "CERTIFICATE_VERIFY_FAILED" in str(error)
    tls = ssl.create_default_context(cafile=os.environ["TEST_CA_FILE"])
    with Mirror(url, CHANGES, token="sesame\n", tls=tls) as mirror:
        for count in range(1, 4):
            sql("INSERT INTO users VALUES (%s)", [count])
            mirror.sync()
            assert mirror.view().count("users") == count


@pytest.mark.parametrize("odd", ["..", "a/b?c#d é%"])
def test_names_stay_text_in_a_url(url, odd):
    with Mirror(url, odd) as mirror:
        with pytest.raises(gapless.SidecarError) as raised:
            mirror.sync()
    assert raised.value.code == "unknown_feed"
