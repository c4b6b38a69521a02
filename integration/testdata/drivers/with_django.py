import io
import sys

import django
import psycopg2.extensions
from django.conf import settings
from django.db import OperationalError, connection, models, transaction

from cancelling import nap_and_cancel

options = psycopg2.extensions.parse_dsn(sys.argv[1])
settings.configure(
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": options.pop("dbname"),
            "OPTIONS": {**options, "options": "-c gapless.wait=all"},
        }
    }
)
django.setup()


class Event(models.Model):
    id = models.BigAutoField(primary_key=True)
    item = models.TextField()

    class Meta:
        app_label = "scenario"
        db_table = "events"


def run(sql, *params):
    # Each thread has a connection of its own.
    with connection.cursor() as cursor:
        cursor.execute(sql, params)


def create_and_roll_back(item):
    with transaction.atomic():
        Event.objects.create(item=item)
        transaction.set_rollback(True)


with transaction.atomic():
    Event(item="insert").save()
    run("SELECT pause('insert')")
with transaction.atomic():
    event = Event.objects.create(item="returning")
    run("SELECT expect_returned(%s), pause('returning')", event.id)
with transaction.atomic():
    Event.objects.bulk_create(Event(item="batch") for _ in range(3))
    run("SELECT pause('batch')")
with transaction.atomic(), connection.cursor() as cursor:
    cursor.copy_from(io.StringIO("copy\n" * 3), "events", columns=["item"])
    run("SELECT pause('copy')")

create_and_roll_back("rolled back")
with transaction.atomic():
    create_and_roll_back("undone")
    Event.objects.create(item="kept")

nap_and_cancel(
    lambda: run("SELECT nap()"),
    lambda: run("SELECT await_nap()"),
    connection.connection.cancel,
    OperationalError,
)

with transaction.atomic():
    Event.objects.create(item="waited")
run("SELECT expect_applied(1)")
Event.objects.create(item="waited")
run("SELECT expect_applied(2)")
assert not connection.connection.notices, connection.connection.notices
