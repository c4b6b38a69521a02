import threading

import pytest

from gapless import AsyncMirror, Index, Mirror, Subscription


async def coroutine(_):
    pass


def generator(_):
    yield


async def async_generator(_):
    yield


@pytest.fixture(autouse=True)
def nothing_starts(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail())


@pytest.mark.parametrize(
    "arguments, problem",
    [
        ({"url": "127.0.0.1:1"}, "write it like"),
        ({"url": "http://127.0.0.1:1,"}, "write it like"),
        ({"url": "http://127.0.0.1:99999"}, "write it like"),
        ({"url": "http://127.0.0.1:1/?x"}, "write it like"),
        ({"url": "http://ann:secret@127.0.0.1:1"}, "no user or password"),
        ({"url": []}, "url is empty"),
        ({"url": None}, "url must be a str"),
        ({"feed": ""}, "feed is empty"),
        ({"name": ""}, "from 1 to 255 bytes"),
        ({"name": "é" * 128}, "from 1 to 255 bytes"),
        ({"name": "ALL"}, "a value of gapless.wait"),
        ({"name": "a,b"}, "leave out commas"),
        ({"tables": "users"}, r"write it like \['users'\]"),
        ({"tables": ["\ud83d"]}, "lone surrogate"),
        ({"scopes": []}, "pass None for all"),
        ({"scopes": [None]}, "must be a str, not NoneType"),
        ({"token": "secret\r\nX: y"}, "control character"),
        ({"timeout": float("nan")}, "seconds above zero"),
        ({"tls": False}, "create_default_context"),
        ({"on_change": 5}, "must be a function"),
        ({"on_change": coroutine}, "use AsyncMirror"),
        ({"indexes": Index("a", "b")}, "write indexes like"),
        ({"indexes": ["name"]}, "write indexes like"),
        ({"indexes": [Index("a", "b")] * 2}, "given twice"),
        ({"indexes": [Index("a", "b", "c")]}, "must be a function"),
        ({"indexes": [Index("a", "b")], "tables": ["c"]}, "add that table"),
    ],
)
def test_a_mirror_refuses(arguments, problem):
    with pytest.raises((TypeError, ValueError), match=problem) as raised:
        Mirror(**{"url": "http://127.0.0.1:1", **arguments})
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "arguments, problem",
    [
        ({"apply": None}, "must be a function"),
        ({"apply": coroutine}, "use AsyncSubscription"),
        ({"apply": generator}, "is a generator"),
        ({"apply": async_generator}, "is a generator"),
        ({"load": print, "load_snapshot": print}, "not both"),
        ({"load": print, "cursor": "now"}, "where its load ends"),
        ({"reload_when_ahead": True}, "needs load"),
        ({"limit": 0}, "from 1 to 10000"),
        ({"ordered": True, "name": "a"}, "leave out name or ordered"),
        ({"consumer": " a"}, "outer spaces"),
    ],
)
def test_a_subscription_refuses(arguments, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        Subscription("http://127.0.0.1:1", "f", **{"apply": id, **arguments})


def test_async_handlers_need_a_loop():
    with pytest.raises(RuntimeError, match="make it in a coroutine"):
        AsyncMirror("http://127.0.0.1:1", on_change=coroutine)
