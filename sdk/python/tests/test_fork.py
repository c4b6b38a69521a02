import asyncio
import json
import multiprocessing
import os
import re
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager

import httpx
import pytest

import gapless
from gapless import AsyncMirror, Mirror, Subscription
from support import (
    CHANGES,
    PATIENCE,
    Recorder,
    cursor_now,
    eventually,
    is_stale,
    names,
)


@contextmanager
def forked(work):
    """Give a function that has a child run work, and returns its result."""
    ours, theirs = socket.socketpair()
    ours.settimeout(PATIENCE)
    if (pid := os.fork()) == 0:
        try:
            while theirs.recv(1):
                theirs.sendall(json.dumps(work()).encode())
        except BaseException:
            theirs.sendall(json.dumps(traceback.format_exc()).encode())
        finally:
            os._exit(0)

    def ask():
        ours.sendall(b"?")
        return json.loads(ours.recv(1 << 16))

    with ours, theirs:
        try:
            yield ask
        finally:
            os.kill(pid, 9)
            os.waitpid(pid, 0)


def instances(relay):
    return set(re.findall(rb'"instance": "(\w+)"', bytes(relay.requests)))


def test_a_child_follows_by_itself(relay, waited, name):
    with Mirror(relay.url, CHANGES, name) as mirror:
        waited("INSERT INTO users (id, name) VALUES (1, 'a')")
        mirror.sync()

        def read():
            eventually(lambda: not is_stale(mirror.view))
            return names(mirror.view())

        with forked(read) as child:
            for letter in "bcdef":
                waited("UPDATE users SET name = %s", [letter])
                assert child() == names(mirror.view()) == [letter]
    assert len(instances(relay)) == 2


@pytest.mark.parametrize("named", [True, False])
def test_a_child_has_no_lease_from_its_parent(relay, name, named):
    with Mirror(relay.url, CHANGES, name if named else None) as mirror:
        mirror.sync()
        relay.flowing.clear()
        with forked(lambda: is_stale(mirror.view)) as child:
            assert child() is True
        relay.flowing.set()


def test_a_child_leaves_its_parent_alone(url, relay, name):
    def close():
        mirror.close()
        return socket_of_parent.fileno()

    with Mirror(relay.url, CHANGES, name) as mirror:
        mirror.sync()
        socket_of_parent = mirror._runner._follower._link._socket
        with forked(close) as child:
            assert child() == -1
        answer = httpx.post(
            f"{url}/v1/feeds/{CHANGES}/wait", json={"for": [name]}
        )
        assert answer.json() == {"confirmed": [name]}
        assert b"DELETE" not in relay.requests


def test_a_child_of_multiprocessing_leaves_after_its_threads(relay, name):
    context = multiprocessing.get_context("fork")
    served = context.Event()

    def read_last():
        threading.main_thread().join()
        for _ in range(20):
            mirror.sync()
        served.set()

    def work():
        mirror.sync()
        threading.Thread(target=read_last).start()

    with Mirror(relay.url, CHANGES, name) as mirror:
        mirror.sync()
        child = context.Process(target=work)
        child.start()
        child.join()
        assert served.is_set()
        assert b"DELETE" in relay.requests


def test_a_fork_amid_a_batch_with_a_lock_held(url, sql):
    parent, inside, go_on = os.getpid(), threading.Event(), threading.Event()

    def on_change(change):
        if os.getpid() == parent:
            with mirror._runner.state._lock:
                inside.set()
                go_on.wait(PATIENCE)

    def read():
        mirror.sync()
        return names(mirror.view())

    with Mirror(url, CHANGES, on_change=on_change) as mirror:
        mirror.sync()
        sql("INSERT INTO users (id, name) VALUES (1, 'ann')")
        assert inside.wait(PATIENCE)
        with forked(read) as child:
            go_on.set()
            sql("INSERT INTO users (id, name) VALUES (2, 'bob')")
            assert child() == ["ann", "bob"]


def test_half_of_a_batch_is_not_applied_twice(url, sql):
    inside, go_on = threading.Event(), threading.Event()

    def apply(batch):
        inside.set()
        go_on.wait(PATIENCE)

    with Subscription(url, "events", apply) as subscription:
        assert inside.wait(PATIENCE)
        with forked(subscription.sync) as child:
            go_on.set()
            assert "forked in the middle of a batch" in child()


def test_a_child_gets_each_event_once(url, sql):
    recorder = Recorder()

    def read():
        s.sync()
        return recorder.items

    with Subscription(url, "events", recorder, cursor=cursor_now(url)) as s:
        sql("INSERT INTO events (item) VALUES ('tea')")
        s.sync()
        with forked(read) as child:
            sql("INSERT INTO events (item) VALUES ('jam')")
            assert child() == read() == ["tea", "jam"]


def test_a_mirror_made_before_the_loop_and_the_fork(url, sql, name):
    async def read():
        await mirror.sync()
        return names(mirror.view())

    mirror = AsyncMirror(url, CHANGES, name)
    with forked(lambda: asyncio.run(read())) as child:
        asyncio.run(mirror.aclose())
        sql("INSERT INTO users (id, name) VALUES (1, 'ann')")
        assert child() == ["ann"]


def test_a_closed_mirror_stays_closed(url):
    with Mirror(url, CHANGES) as mirror:
        pass
    with forked(mirror.sync) as child:
        assert gapless.ClosedError.__name__ in child()


APPLICATION = """
import json, os, gapless

mirror = gapless.Mirror(os.environ["URL"], name=os.environ["NAME"])
mirror.sync()

def application(environ, start_response):
    try:
        name = mirror.view().get("users", 1)["name"]
    except gapless.StaleError:
        name = None
    start_response("200 OK", [])
    return [json.dumps([os.getpid(), name]).encode()]
"""


def test_gunicorn_with_preload(relay, waited, name, tmp_path):
    waited("INSERT INTO users (id) VALUES (1)")
    (tmp_path / "shop.py").write_text(APPLICATION)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        gunicorn = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", "--preload", "--workers=2"]
            + [f"--bind=fd://{listener.fileno()}", "shop"],
            cwd=tmp_path,
            env={**os.environ, "URL": relay.url, "NAME": name},
            pass_fds=[listener.fileno()],
        )
    served = []

    def both_serve():
        latest = str(len(served))
        waited("UPDATE users SET name = %s", [latest])
        pid, read = client.get(address).json()
        assert read in (latest, None)
        served.extend([pid] if read else [])
        return len(served) >= 30 and len(set(served)) == 2

    try:
        with httpx.Client(timeout=PATIENCE, trust_env=False) as client:
            eventually(both_serve)
    finally:
        gunicorn.terminate()
        assert gunicorn.wait(PATIENCE) == 0
    # Each process had an instance of its own, and gave it up at its exit.
    left = set(re.findall(rb"\?instance=(\w+)", bytes(relay.requests)))
    assert left == instances(relay) and len(left) == 3
