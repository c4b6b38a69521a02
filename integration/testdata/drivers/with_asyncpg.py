import asyncio
import contextlib
import sys

import asyncpg

INSERT = "INSERT INTO events (item) VALUES ($1)"


async def insert_and_roll_back(conn, item):
    transaction = conn.transaction()
    await transaction.start()
    await conn.execute(INSERT, item)
    await transaction.rollback()


async def main(dsn):
    conn = await asyncpg.connect(dsn)
    notices = []
    conn.add_log_listener(lambda _, notice: notices.append(notice))

    async with conn.transaction():
        await conn.execute(INSERT, "insert")
        await conn.execute("SELECT pause('insert')")
    async with conn.transaction():
        returned = await conn.fetchval(INSERT + " RETURNING id", "returning")
        await conn.execute("SELECT expect_returned($1)", returned)
        await conn.execute("SELECT pause('returning')")
    async with conn.transaction():
        await conn.executemany(INSERT, [["batch"]] * 3)
        await conn.execute("SELECT pause('batch')")
    async with conn.transaction():
        await conn.copy_records_to_table(
            "events", records=[["copy"]] * 3, columns=["item"]
        )
        await conn.execute("SELECT pause('copy')")

    await insert_and_roll_back(conn, "rolled back")
    async with conn.transaction():
        await insert_and_roll_back(conn, "undone")
        await conn.execute(INSERT, "kept")

    waiting = await asyncpg.connect(
        dsn, server_settings={"gapless.wait": "all"}
    )
    nap = asyncio.create_task(conn.execute("SELECT nap()"))
    await waiting.execute("SELECT await_nap()")
    nap.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await nap
    assert await conn.fetchval("SELECT 1") == 1

    async with waiting.transaction():
        await waiting.execute(INSERT, "waited")
    await conn.execute("SELECT expect_applied(1)")
    await waiting.execute(INSERT, "waited")
    await conn.execute("SELECT expect_applied(2)")
    assert not notices, notices


asyncio.run(main(sys.argv[1]))
