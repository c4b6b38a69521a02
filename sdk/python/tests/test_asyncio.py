import asyncio

import pytest

import gapless
from gapless import AsyncMirror, AsyncSubscription
from support import CHANGES, PATIENCE, cursor_now, eventually, is_stale, names

ADD = "INSERT INTO events (item) VALUES (%s)"


def test_a_blocked_loop_never_reads_a_stale_row(url, waited, name):
    async def main():
        async with AsyncMirror(url, CHANGES, name) as mirror:
            await mirror.sync()
            waited("INSERT INTO users (id, name) VALUES (1, 'ann')")
            assert names(mirror.view()) == ["ann"]

        # This one needs the loop for its callback, and so loses its lease.
        heard = []

        async def on_change(change):
            await asyncio.sleep(0)
            heard.append(change.new["name"])

        async with AsyncMirror(url, name=name, on_change=on_change) as mirror:
            await mirror.sync()
            waited("UPDATE users SET name = 'bea'")
            waited("UPDATE users SET name = 'cy'")
            assert is_stale(mirror.view)
            await mirror.sync()
            assert names(mirror.view()) == ["cy"]
        assert heard == ["ann", "bea", "cy"]

    asyncio.run(main())


def test_handlers_run_on_the_loop(url, sql):
    ids, loops = [], set()

    async def load(rows):
        loops.add(asyncio.get_running_loop())
        ids[:] = [each.row["id"] async for each in rows]

    async def apply(batch):
        loops.add(asyncio.get_running_loop())
        ids.extend(event.id for event in batch.events)
        with pytest.raises(RuntimeError, match="waits for the handler"):
            await s.sync()

    async def main():
        nonlocal s
        s = AsyncSubscription(url, "events", apply, load_snapshot=load)
        async with s:
            await s.sync()
            sql(ADD, ["tea"])
            await asyncio.gather(*(s.sync() for _ in range(20)))
        await s.wait()
        assert loops == {asyncio.get_running_loop()}

    s = None
    sql("INSERT INTO events (item) SELECT 'x' FROM generate_series(1, 5000)")
    asyncio.run(main())
    assert sorted(ids) == [n for n, in sql("SELECT id FROM events ORDER BY 1")]


def test_a_deposed_handler_is_cancelled(url, relay, sql, name):
    async def main():
        steps = asyncio.Queue()

        async def apply(batch):
            try:
                steps.put_nowait("began")
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0)
                steps.put_nowait("ended")

        async with AsyncSubscription(
            relay.url, "events", apply, consumer=name
        ):
            assert await steps.get() == "began"
            relay.flowing.clear()
            assert await steps.get() == "ended"
            relay.flowing.set()
            assert await steps.get() == "began"
        assert steps.get_nowait() == "ended"

    asyncio.run(main())


def test_a_callback_may_fail_on_a_cancelled_task(url, sql, caplog):
    async def on_change(change):
        task = asyncio.create_task(asyncio.Event().wait())
        task.cancel()
        await task

    async def main():
        async with AsyncMirror(url, on_change=on_change) as mirror:
            await mirror.sync(PATIENCE)
            assert mirror.status().reloads == 0

    sql("INSERT INTO users VALUES (1), (2)")
    asyncio.run(main())
    assert caplog.text.count("on_change failed") == 2


def test_closing_cancels_the_callbacks_that_are_left(url, sql):
    async def main():
        began = asyncio.Queue()

        async def on_change(change):
            began.put_nowait(change)
            await asyncio.Event().wait()

        async with AsyncMirror(url, on_change=on_change):
            await began.get()
        assert began.empty()

    sql("INSERT INTO users VALUES (1), (2)")
    asyncio.run(main())


def test_a_generator_is_not_taken_for_work_done(url):
    def apply(batch):
        return (print(event) for event in batch.events)

    async def main():
        async with AsyncSubscription(url, "events", apply) as job:
            error = await asyncio.to_thread(
                eventually, lambda: job.status().error
            )
            assert "is a generator" in str(error)

    asyncio.run(main())


def test_sync_can_time_out_or_be_cancelled(relay):
    async def main():
        relay.flowing.clear()
        async with AsyncMirror(relay.url) as mirror:
            with pytest.raises(TimeoutError, match="not synced"):
                await mirror.sync(timeout=0.01)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(mirror.sync(), 0.01)
            relay.flowing.set()
            await mirror.sync()

    asyncio.run(main())


def test_it_stops_when_its_loop_has_closed(url, sql):
    async def main():
        return AsyncSubscription(url, "events", repr, cursor=cursor_now(url))

    subscription = asyncio.run(main())
    sql(ADD, ["tea"])
    eventually(lambda: "loop has closed" in str(subscription.status().error))
    with pytest.raises(gapless.GaplessError, match="closed; make it in"):
        asyncio.run(subscription.wait())
