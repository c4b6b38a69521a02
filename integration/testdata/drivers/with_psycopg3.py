import sys

import psycopg

from cancelling import nap_and_cancel

INSERT = "INSERT INTO events (item) VALUES (%s)"

conn = psycopg.connect(sys.argv[1], autocommit=True)
notices = []
conn.add_notice_handler(lambda notice: notices.append(notice.message_primary))

with conn.transaction():
    conn.execute(INSERT, ["insert"])
    conn.execute("SELECT pause('insert')")
with conn.transaction():
    returned = conn.execute(
        INSERT + " RETURNING id", ["returning"], binary=True, prepare=True
    ).fetchone()
    conn.execute("SELECT expect_returned(%s), pause('returning')", returned)
with conn.transaction():
    with conn.pipeline():
        conn.cursor().executemany(INSERT, [["batch"]] * 3)
    conn.execute("SELECT pause('batch')")
with conn.transaction():
    with conn.cursor().copy("COPY events (item) FROM STDIN") as copy:
        for _ in range(3):
            copy.write_row(["copy"])
    conn.execute("SELECT pause('copy')")

with conn.transaction(force_rollback=True):
    conn.execute(INSERT, ["rolled back"])
with conn.transaction():
    with conn.transaction(force_rollback=True):
        conn.execute(INSERT, ["undone"])
    conn.execute(INSERT, ["kept"])

nap_and_cancel(
    lambda: conn.execute("SELECT nap()"),
    lambda: psycopg.connect(sys.argv[1]).execute("SELECT await_nap()"),
    conn.cancel,
    psycopg.errors.QueryCanceled,
)

conn.execute("SET gapless.wait = 'all'")
with conn.transaction():
    conn.execute(INSERT, ["waited"])
conn.execute("SELECT expect_applied(1)")
conn.execute(INSERT, ["waited"])
conn.execute("SELECT expect_applied(2)")
assert not notices, notices
