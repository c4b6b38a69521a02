"""Drives the Python package for the conformance suite.

It answers each line of JSON on standard input with one on standard output.
With --asyncio it uses the classes for asyncio.
"""

import asyncio
import json
import sys
import time
from collections import deque
from collections.abc import Awaitable, Iterable
from decimal import Decimal
from typing import TypedDict

import gapless
from gapless import Value

Answer = dict[str, Value]
Mirror = gapless.Mirror | gapless.AsyncMirror
Subscription = gapless.Subscription | gapless.AsyncSubscription


class Request(TypedDict, total=False):
    do: str
    url: str
    feed: str
    token: str
    name: str
    tables: list[str]
    scopes: list[str]
    watch: bool
    consumer: str
    limit: int
    table: str
    key: str
    file: str


def show(row: gapless.Row | None) -> Value:
    if row is None:
        return None
    values = {name: row[name] for name in ("id", "name", "balance")}
    return {
        name: format(value, "f") if isinstance(value, Decimal) else str(value)
        for name, value in values.items()
    }


def show_all(rows: Iterable[gapless.Row | None]) -> Value:
    return [show(row) for row in rows if row is not None]


class Driver:
    mirror: Mirror
    client: Mirror | Subscription

    def __init__(self, awaiting: bool) -> None:
        self.awaiting = awaiting
        self.changes: deque[gapless.Change] = deque()
        self.ids: list[str] = []
        self.epoch = 0

    async def answer(self, request: Request) -> Answer:
        match request["do"]:
            case "mirror":
                self.open_mirror(request)
                await settle(self.client.sync())
            case "subscribe":
                self.subscribe(request)
            case "sync":
                await settle(self.client.sync())
            case "close":
                await self.close()
            case "changes":
                return {"changes": self.take_changes()}
            case "events":
                return {"ids": self.ids.copy(), "epoch": self.epoch}
            case "parse":
                return {"ms": time_parsing(request["file"])}
            case _:
                return read(self.mirror.view(), request)
        return {}

    def open_mirror(self, request: Request) -> None:
        kind: type[Mirror] = gapless.Mirror
        if self.awaiting:
            kind = gapless.AsyncMirror
        tables, watch = request.get("tables") or [], request.get("watch")
        self.client = self.mirror = kind(
            request["url"],
            request.get("feed") or "gapless.changes",
            name=request.get("name") or None,
            tables=tables or None,
            scopes=request.get("scopes") or None,
            indexes=[gapless.Index(each, "name") for each in tables if watch],
            on_change=self.changes.append if watch else None,
            token=request.get("token"),
        )

    def subscribe(self, request: Request) -> None:
        kind: type[Subscription] = gapless.Subscription
        if self.awaiting:
            kind = gapless.AsyncSubscription
        self.client = kind(
            request["url"],
            request["feed"],
            self.apply,
            name=request.get("name") or None,
            consumer=request.get("consumer") or None,
            limit=request.get("limit") or 10_000,
            token=request.get("token"),
        )

    def apply(self, batch: gapless.Batch) -> None:
        self.epoch = batch.epoch
        self.ids += [str(event.id) for event in batch.events]

    def take_changes(self) -> Value:
        taken = [self.changes.popleft() for _ in range(len(self.changes))]
        return [
            {"table": each.table, "old": show(each.old), "new": show(each.new)}
            for each in taken
        ]

    async def close(self) -> None:
        if isinstance(self.client, (gapless.Mirror, gapless.Subscription)):
            self.client.close()
        else:
            await self.client.aclose()


async def settle(result: Awaitable[None] | None) -> None:
    if result is not None:
        await result


def read(view: gapless.View, request: Request) -> Answer:
    match request["do"]:
        case "read":
            names = view.tables()
            return {"tables": {n: show_all(view.all(n)) for n in names}}
        case "get":
            row = view.get(request["table"], int(request["key"]))
            return {"rows": show_all([row])}
        case "find":
            rows = view.find(request["table"], "name", request["name"])
            return {"rows": show_all(rows)}
    raise ValueError(f"no request is called {request['do']}")


def time_parsing(path: str) -> Value:
    with open(path, encoding="utf-8", newline="\n") as file:
        lines = file.readlines()
    began = time.perf_counter()
    parsed = [json.loads(line) for line in lines]
    took = time.perf_counter() - began
    del parsed
    return Decimal(took * 1000)


def failure(error: Exception) -> Answer:
    kind = "other"
    if isinstance(error, gapless.StaleError):
        kind = "stale"
    elif isinstance(error, gapless.SidecarError):
        kind = error.code or kind
    return {"error": kind, "message": str(error)}


async def main() -> None:
    driver = Driver(awaiting="--asyncio" in sys.argv[1:])
    while line := await asyncio.to_thread(sys.stdin.buffer.readline):
        try:
            answer = await driver.answer(json.loads(line))
        except Exception as error:
            answer = failure(error)
        print(json.dumps(answer, default=float), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
