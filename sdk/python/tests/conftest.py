"""Fixtures for the servers that `go test ./sdk -run TestPython` starts."""

import os
import secrets
import signal
from contextlib import closing

import psycopg
import pytest

from support import PATIENCE, Relay


def setting(name):
    if name not in os.environ:
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("it needs a sidecar; run go test ./sdk -run TestPython")
    return os.environ[name]


@pytest.fixture(autouse=True)
def time_limit():
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("it hangs"))
    signal.alarm(2 * PATIENCE)
    yield
    signal.alarm(0)


@pytest.fixture
def sql():
    """Runs SQL straight on PostgreSQL. The tables start empty."""
    with psycopg.connect(setting("TEST_DATABASE"), autocommit=True) as conn:
        for table in "users", "seats", "documents":
            conn.execute(f"DELETE FROM {table}")
        yield conn.execute


@pytest.fixture
def waited(sql):
    """Runs SQL through the proxy, and waits for every named subscriber."""
    warnings = []
    with psycopg.connect(setting("TEST_PROXY"), autocommit=True) as conn:
        conn.add_notice_handler(lambda n: warnings.append(n.message_primary))
        conn.execute("SET gapless.wait = 'all'")
        yield conn.execute
    assert warnings == []


@pytest.fixture
def url(sql):
    return setting("TEST_SIDECAR")


@pytest.fixture
def relay(url):
    with closing(Relay(url)) as relay:
        yield relay


@pytest.fixture
def name():
    return "test-" + secrets.token_hex(4)
