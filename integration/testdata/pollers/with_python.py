"""Prints what each Python driver's polls return: python with_python.py DSN."""

import asyncio
import sys

import asyncpg
import django
import psycopg
import psycopg2
import sqlalchemy as sa
from django.conf import settings
from django.db import models, transaction
from sqlalchemy import orm

DSN = sys.argv[1]
POLL = "SELECT id, item FROM events WHERE id > %s ORDER BY id"


def show(name, ids):
    print(name, *ids)


for driver in psycopg2, psycopg:
    with driver.connect(DSN) as conn:
        for _ in range(7):  # psycopg prepares a statement on its sixth run
            cursor = conn.cursor()
            cursor.execute(POLL, [0])
        assert cursor.rowcount == 3
        show(driver.__name__, [row[0] for row in cursor])
        with conn.cursor("named") as cursor:
            cursor.execute(POLL, [0])
            show(driver.__name__ + " cursor", [row[0] for row in cursor])

with psycopg.connect(DSN) as conn, conn.pipeline():
    rows = conn.execute(POLL, [0], binary=True)
    top = conn.execute("SELECT max(id) FROM events")
    show("psycopg pipeline", [row[0] for row in rows])
    show("psycopg top", top.fetchone())


async def with_asyncpg():
    conn = await asyncpg.connect(DSN)
    async with conn.transaction(isolation="repeatable_read"):
        sql = "SELECT id FROM events WHERE id > $1 ORDER BY -id"
        cursor = conn.cursor(sql, 0, prefetch=2)
        show("asyncpg", sorted([row[0] async for row in cursor]))
    show("asyncpg top", [await conn.fetchval("SELECT max(id) FROM events")])
    await conn.close()


asyncio.run(with_asyncpg())


class Row(orm.declarative_base()):
    __tablename__ = "events"
    id = sa.Column(sa.BigInteger, primary_key=True)
    item = sa.Column(sa.Text)


url = sa.engine.make_url(DSN).set(drivername="postgresql+psycopg2")
with orm.Session(sa.create_engine(url)) as session:
    query = session.query(Row).filter(Row.id > 0, Row.item != "")
    show("SQLAlchemy", [row.id for row in query.order_by(Row.id).limit(9)])
    show("SQLAlchemy top", session.query(sa.func.max(Row.id)).one())

options = psycopg2.extensions.parse_dsn(DSN)
database = {"NAME": options.pop("dbname"), "OPTIONS": options}
database["ENGINE"] = "django.db.backends.postgresql"
settings.configure(DATABASES={"default": database})
django.setup()


class Event(models.Model):
    id = models.BigAutoField(primary_key=True)
    item = models.TextField()

    class Meta:
        app_label = "pollers"
        db_table = "events"


new = Event.objects.filter(id__gt=0).order_by("id")
show("Django", [event.id for event in new[:9]])
with transaction.atomic():
    show("Django iterator", [event.id for event in new.iterator(2)])
show("Django top", Event.objects.aggregate(models.Max("id")).values())
show("Django last top", [Event.objects.last().id])
