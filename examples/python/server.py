"""Serves the stock boards' table from a mirror, with no SQL.

    GET /stock -> {"jam": 1, "tea": 2}

It answers 503 while the mirror is stale.
"""

import json
import os
import signal
import sys
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gapless


def serve(mirror: gapless.Mirror, address: str) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if self.path.partition("?")[0] != "/stock":
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            try:
                rows = mirror.view().all("stock")
            except gapless.StaleError as error:
                status = HTTPStatus.SERVICE_UNAVAILABLE
                self.send_error(status, explain=str(error))
                return
            totals = {row["item"]: row["total"] for row in rows}
            body = json.dumps(totals, sort_keys=True).encode() + b"\n"
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    host, _, port = address.rpartition(":")
    with ThreadingHTTPServer((host, int(port)), Handler) as server:
        server.serve_forever()


def main() -> None:
    # Leaving the block gives up the lease, so that no writer waits for it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), gapless.Mirror(
        os.environ.get("GAPLESS_URL") or "http://127.0.0.1:8432",
        "gapless.changes",
        name="stockmirror-python",
        tables=["stock"],
        token=os.environ.get("GAPLESS_TOKEN"),
    ) as mirror:
        mirror.sync()
        serve(mirror, os.environ.get("STOCKMIRROR_LISTEN") or "127.0.0.1:8085")


if __name__ == "__main__":
    try:
        main()
    except (gapless.GaplessError, OSError, ValueError) as error:
        sys.exit(str(error))
