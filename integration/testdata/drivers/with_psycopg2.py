import io
import sys

import psycopg2
import psycopg2.extras

from cancelling import nap_and_cancel

INSERT = "INSERT INTO events (item) VALUES (%s)"

conn = psycopg2.connect(sys.argv[1])
cur = conn.cursor()

with conn:
    cur.execute(INSERT, ["insert"])
    cur.execute("SELECT pause('insert')")
with conn:
    cur.execute(INSERT + " RETURNING id", ["returning"])
    returned = cur.fetchone()
    cur.execute("SELECT expect_returned(%s), pause('returning')", returned)
with conn:
    psycopg2.extras.execute_batch(cur, INSERT, [["batch"]] * 3)
    cur.execute("SELECT pause('batch')")
with conn:
    cur.copy_from(io.StringIO("copy\n" * 3), "events", columns=["item"])
    cur.execute("SELECT pause('copy')")

cur.execute(INSERT, ["rolled back"])
conn.rollback()
with conn:
    cur.execute("SAVEPOINT attempt")
    cur.execute(INSERT, ["undone"])
    cur.execute("ROLLBACK TO attempt")
    cur.execute(INSERT, ["kept"])

other = psycopg2.connect(sys.argv[1])
nap_and_cancel(
    lambda: cur.execute("SELECT nap()"),
    lambda: other.cursor().execute("SELECT await_nap()"),
    conn.cancel,
    psycopg2.errors.QueryCanceled,
)
conn.rollback()

with conn:
    cur.execute("SET LOCAL gapless.wait = 'all'")
    cur.execute(INSERT, ["waited"])
conn.autocommit = True
cur.execute("SELECT expect_applied(1)")
cur.execute("SET gapless.wait = %s", ["all"])
cur.execute(INSERT, ["waited"])
cur.execute("SELECT expect_applied(2)")
assert not conn.notices, conn.notices
