import threading

import httpx
import pytest

import gapless
from gapless import Subscription
from support import (
    PATIENCE,
    TOO_DEEP,
    Recorder,
    cursor_now,
    eventually,
    is_stale,
)

ADD = "INSERT INTO events (item) VALUES (%s)"


def test_it_starts_now_and_resumes_from_a_cursor(url, sql):
    sql(ADD, ["before"])
    first, second = Recorder(), Recorder()
    with Subscription(url, "events", first, cursor="now") as subscription:
        subscription.sync()
        sql(ADD, ["tea"])
        subscription.sync()
        subscription.check()
    sql(ADD, ["jam"])
    stored = subscription.status().cursor
    with Subscription(url, "events", second, cursor=stored) as subscription:
        subscription.sync()
    assert (first.items, second.items) == (["tea"], ["jam"])


def test_a_damaged_cursor_is_not_mended_by_a_load(url):
    with Subscription(
        url, "events", print, load=pytest.fail, cursor="damaged"
    ) as subscription, pytest.raises(gapless.SidecarError) as raised:
        subscription.wait()
    assert raised.value.code == "bad_cursor"


def test_a_failed_batch_comes_again(url, sql):
    recorder, failures = Recorder(), [OSError(), gapless.StaleError()]

    def apply(batch):
        if failures:
            raise failures.pop()
        recorder(batch)

    start = cursor_now(url)
    for item in "tea", "jam", "tea":
        sql(ADD, [item])
    with Subscription(url, "events", apply, cursor=start, pack=True) as s:
        s.sync()
    assert recorder.items == ["jam", "tea"]


def test_unusual_events_do_not_stop_it(url, sql):
    start, recorder = cursor_now(url), Recorder()
    for extra in TOO_DEEP, "1e99999999999999999999", '"\\ud83d"':
        sql("INSERT INTO events (extra) VALUES (%s)", [extra])
    with Subscription(url, "events", recorder, cursor=start) as subscription:
        subscription.sync()
    sql("UPDATE events SET extra = NULL")
    broken, *whole = recorder.events
    assert broken.row is None and broken.error
    assert [event.row["extra"] for event in whole] == [
        "1e99999999999999999999", "\ud83d"
    ]


@pytest.mark.parametrize("loader", ["load", "load_snapshot"])
def test_it_loads_again_when_the_handler_asks(url, sql, loader):
    loads = []

    def load(rows=()):
        loads.append([each.row["item"] for each in rows])

    def apply(batch):
        if batch.events:
            raise gapless.Reload()

    with Subscription(url, "events", apply, **{loader: load}) as subscription:
        subscription.sync()
        sql(ADD, ["last"])
        subscription.sync()
        assert subscription.status().reloads == 1
    assert len(loads) == 2
    assert ("last" in loads[1]) == (loader == "load_snapshot")


def test_a_loader_must_read_every_row(url, sql):
    sql(ADD, ["tea"])
    with Subscription(url, "events", print, load_snapshot=next) as lazy:
        assert "to their end" in str(eventually(lambda: lazy.status().error))
        assert is_stale(lazy.check)


def test_with_no_loader_a_reload_stops_it(url):
    def apply(batch):
        raise gapless.Reload()

    with Subscription(url, "events", apply) as subscription:
        with pytest.raises(gapless.Reload):
            subscription.wait()
        assert is_stale(subscription.check)


def test_a_coroutine_is_not_taken_for_work_done(url):
    async def apply():
        pass

    with Subscription(url, "events", lambda batch: apply()) as subscription:
        error = eventually(lambda: subscription.status().error)
        assert "use AsyncSubscription" in str(error)
        assert subscription.status().cursor is None


def test_a_generator_is_not_taken_for_work_done(url):
    def apply(batch):
        return (print(event) for event in batch.events)

    with Subscription(url, "events", apply) as subscription:
        eventually(lambda: subscription.status().error)
        assert "is a generator" in str(subscription.status().error)
        assert subscription.status().cursor is None


def test_a_standby_says_why_it_cannot_sync(url, name):
    def start():
        return Subscription(url, "events", id, consumer=name, cursor="now")

    def timeout():
        with pytest.raises(TimeoutError) as raised:
            standby.sync(0.01)
        return str(raised.value)

    with start() as holder:
        holder.sync()
        with start() as standby:
            eventually(lambda: "another replica holds" in timeout())


def test_a_handler_may_close_it(url, sql):
    def apply(batch):
        if batch.events:
            subscription.close()

    subscription = Subscription(url, "events", apply, cursor=cursor_now(url))
    sql(ADD, ["tea"])
    subscription.wait()
    assert is_stale(subscription.check)


def test_a_consumer_is_renewed_while_its_handler_runs(url, relay, sql, name):
    first, second = Recorder(), Recorder()
    working, go_on = threading.Event(), threading.Event()

    def slow(batch):
        if batch.events:
            working.set()
            go_on.wait(PATIENCE)
        first(batch)

    with Subscription(
        relay.url, "events", slow, consumer=name, cursor="now"
    ) as holder:
        holder.sync()
        standby = Subscription(url, "events", second, consumer=name)
        sql(ADD, ["tea"])
        assert working.wait(PATIENCE)
        relay.requests.clear()
        eventually(lambda: relay.requests.count(b"/advance") > 5)
        assert second.epoch is None and is_stale(standby.check)
        go_on.set()
        holder.sync()
    with standby:
        sql(ADD, ["jam"])
        standby.sync()
    assert (first.items, second.items) == (["tea"], ["jam"])
    assert second.epoch > first.epoch


@pytest.mark.parametrize("cause", ["cut off", "reset"])
def test_a_deposed_handler_is_told(url, relay, sql, name, cause):
    batches = []

    def apply(batch):
        if batch.events:
            batches.append(batch)
        if batches == [batch]:
            batch.cancelled.wait(PATIENCE)
            raise InterruptedError()

    with Subscription(
        relay.url,
        "events",
        apply,
        consumer=name,
        cursor=cursor_now(url),
        timeout=10 * PATIENCE,
    ) as consumer:
        sql(ADD, ["tea"])
        eventually(lambda: batches)
        if cause == "reset":
            route = f"{url}/v1/feeds/events/consumers/{name}/reset"
            httpx.post(route, json={}).raise_for_status()
        else:
            relay.flowing.clear()
        assert batches[0].cancelled.wait(PATIENCE / 2)
        relay.flowing.set()
        consumer.sync()
    assert batches[1].events == batches[0].events
    assert batches[1].epoch > batches[0].epoch or cause == "cut off"
