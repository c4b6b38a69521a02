"""The stock board as a Gapless subscriber, with only the standard library.

Prints the totals as one line of JSON whenever they change.
"""

import argparse
import http.client
import json
import os
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from collections import Counter
from typing import TypedDict

LONG_POLL_SECONDS = 5
# A sidecar that is silent for this long is asked again.
TIMEOUT_SECONDS = LONG_POLL_SECONDS + 5
FIRST_PAUSE_SECONDS = 0.05
MAX_PAUSE_SECONDS = 2.0


class Change(TypedDict):
    item: str
    change: int


class Event(TypedDict):
    id: int
    # None, beside an "error", if the row cannot be given as JSON.
    row: Change | None


class Batch(TypedDict):
    events: list[Event]
    cursor: str
    more: bool


class Board:
    """Totals, and the cursor that says which events they include."""

    def __init__(self, url: str, token: str) -> None:
        self.feed_url = url.rstrip("/") + "/v1/feeds/stock"
        self.headers = {"Content-Type": "application/json"}
        if token:
            self.headers["Authorization"] = f"Bearer {token}"
        self.totals: Counter[str] = Counter()
        self.cursor: str | None = None

    def open(self, route: str, body: bytes | None) -> http.client.HTTPResponse:
        url = self.feed_url + route
        request = urllib.request.Request(url, body, self.headers)
        response: http.client.HTTPResponse
        response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
        return response

    def load(self) -> None:
        """Replace the totals and the cursor from one snapshot."""
        totals: Counter[str] = Counter()
        with self.open("/snapshot", None) as response:
            for line in map(json.loads, response):
                if "cursor" in line:
                    self.totals, self.cursor = totals, line["cursor"]
                    return
                if "row" not in line:
                    break
                if line["table"] != "stock":
                    sys.exit("give the feed `snapshot: [stock]`")
                if "error" in line:
                    sys.exit(f"a row of stock: {line['error']}")
                totals[line["row"]["item"]] = line["row"]["total"]
        raise ConnectionError("the snapshot ended early")

    def follow(self) -> None:
        """Apply events up to the end of a transaction."""
        while True:
            ask = {"cursor": self.cursor, "wait": f"{LONG_POLL_SECONDS}s"}
            with self.open("/events", json.dumps(ask).encode()) as response:
                batch: Batch = json.load(response)
            for event in batch["events"]:
                if event["row"] is None:
                    self.cursor = None
                    raise ValueError(f"event {event['id']} has no row")
                self.totals[event["row"]["item"]] += event["row"]["change"]
            self.cursor = batch["cursor"]
            if not batch["more"]:
                return

    def step(self) -> bool:
        """Load or follow, and say whether that worked."""
        try:
            if self.cursor is None:
                self.load()
            else:
                self.follow()
        except urllib.error.HTTPError as answer:
            if answer.code == http.HTTPStatus.GONE:
                self.cursor = None
                print("reloading", file=sys.stderr)
                return False
            if answer.code < http.HTTPStatus.INTERNAL_SERVER_ERROR:
                sys.exit(f"{answer}: {answer.read().decode(errors='replace')}")
            print(f"retrying: {answer}", file=sys.stderr)
            return False
        except (OSError, ValueError, http.client.HTTPException) as error:
            print(f"retrying: {error}", file=sys.stderr)
            return False
        return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8432")
    url: str = parser.parse_args().url
    if urllib.parse.urlsplit(url).scheme not in ("http", "https"):
        parser.error("write --url like http://127.0.0.1:8432")
    board = Board(url, os.environ.get("GAPLESS_TOKEN", "").strip())

    shown, pause = "", FIRST_PAUSE_SECONDS
    while True:
        if not board.step():
            time.sleep(pause)
            pause = min(2 * pause, MAX_PAUSE_SECONDS)
            continue
        pause = FIRST_PAUSE_SECONDS
        if (line := json.dumps(board.totals, sort_keys=True)) != shown:
            print(line, flush=True)
            shown = line


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        pass
