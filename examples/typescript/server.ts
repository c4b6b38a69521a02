// Serves the stock boards' table from a mirror, with no database connection and no SQL.
//
//	GET /stock → {"jam": 1, "tea": 2}
//
// It answers 503 while the mirror is stale.

import { createServer } from "node:http";
import { Mirror, StaleError } from "gapless";

interface Tables {
  stock: { item: string; total: number | bigint };
}

const url = process.env.GAPLESS_URL || "http://127.0.0.1:8432";
const listen = /^\[?(.*?)\]?:(\d+)$/.exec(process.env.STOCKMIRROR_LISTEN || "127.0.0.1:8086");
if (!listen) {
  throw new Error("STOCKMIRROR_LISTEN is not an address; write it like 127.0.0.1:8086 or :8086");
}

const stopping = new AbortController();
const stop = (): void => stopping.abort();
process.once("SIGINT", stop).once("SIGTERM", stop);

const mirror = new Mirror<Tables>(url, "gapless.changes", {
  name: "stockmirror-typescript",
  tables: ["stock"],
  token: process.env.GAPLESS_TOKEN,
  signal: stopping.signal, // closes it, so that no writer waits for its lease to run out
});

function totals(): string {
  // By hand, since JSON.stringify refuses a bigint.
  const pairs = mirror.view().all("stock").map(({ item, total }) => `${JSON.stringify(item)}:${total}`);
  return `{${pairs.join(",")}}\n`;
}

const server = createServer((request, response) => {
  const answer = (status: number, body: string, type = "text/plain; charset=utf-8"): void =>
    void response.writeHead(status, { "Content-Type": type }).end(body);
  if (request.url?.split("?")[0] !== "/stock") {
    return answer(404, "there is only /stock\n");
  }
  if (request.method !== "GET" && request.method !== "HEAD") {
    response.setHeader("Allow", "GET, HEAD");
    return answer(405, "use GET\n");
  }
  try {
    answer(200, totals(), "application/json");
  } catch (error) {
    if (!(error instanceof StaleError)) {
      throw error;
    }
    answer(503, `${error.message}\n`);
  }
});

try {
  await mirror.sync();
  server.listen(Number(listen[2]), listen[1] || undefined).on("error", (error) => {
    console.error(error.message);
    process.exitCode = 1;
    stop();
  });
  await mirror.done;
} catch {
  process.exitCode = stopping.signal.aborted ? 0 : 1; // the mirror has logged why it stopped
}
server.close();
server.closeAllConnections();
