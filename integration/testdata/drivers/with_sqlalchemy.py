import io
import sys

import sqlalchemy as sa
from sqlalchemy import orm

from cancelling import nap_and_cancel


class Event(orm.declarative_base()):
    __tablename__ = "events"
    id = sa.Column(sa.BigInteger, primary_key=True)
    item = sa.Column(sa.Text)


engine = sa.create_engine(
    sa.engine.make_url(sys.argv[1]).set(drivername="postgresql+psycopg2"),
    connect_args={"options": "-c gapless.wait=all"},
    future=True,
)
autocommit = engine.execution_options(isolation_level="AUTOCOMMIT")
session = orm.Session(engine, future=True)


def add(item, count=1):
    events = [Event(item=item) for _ in range(count)]
    session.add_all(events)
    session.flush()
    return events[0]


def run(statement):
    with autocommit.connect() as conn:
        conn.execute(statement)


with session.begin():
    add("insert")
    session.execute(sa.func.pause("insert"))
with session.begin():
    session.execute(sa.func.expect_returned(add("returning").id))
    session.execute(sa.func.pause("returning"))
with session.begin():
    add("batch", 3)
    session.execute(sa.func.pause("batch"))
with session.begin():
    cursor = session.connection().connection.cursor()
    cursor.copy_from(io.StringIO("copy\n" * 3), "events", columns=["item"])
    session.execute(sa.func.pause("copy"))

add("rolled back")
session.rollback()
with session.begin():
    savepoint = session.begin_nested()
    add("undone")
    savepoint.rollback()
    add("kept")

driver = session.connection().connection
nap_and_cancel(
    lambda: session.execute(sa.func.nap()),
    lambda: run(sa.func.await_nap()),
    driver.cancel,
    sa.exc.OperationalError,
)
session.rollback()

with session.begin():
    add("waited")
run(sa.func.expect_applied(1))
run(sa.insert(Event).values(item="waited"))
run(sa.func.expect_applied(2))
