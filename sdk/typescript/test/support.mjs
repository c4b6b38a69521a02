// The tests run beside the installed package: ../../typescript_test.go copies them there.

import { on, once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

const patienceMs = 60_000;

/** Returns a seeded source of whole numbers below a bound. */
export function seeded(seed) {
  let state = seed * 2654435761 + 1;
  const below = (bound) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * bound);
  };
  return { below, pick: (choices) => choices[below(choices.length)], list: (most, make) => Array.from({ length: below(most + 1) }, make) };
}

export async function until(holds) {
  const deadline = performance.now() + patienceMs;
  while (!(await holds())) {
    if (performance.now() > deadline) {
      throw new Error(`never true: ${holds}`);
    }
    await sleep(5);
  }
}

/** Blocks the event loop, so that no timer runs. */
export function block(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

export const quiet = () => undefined;

export function closing(t, client) {
  t.after(() => client.close());
  return client;
}

/** Starts a stand-in for a sidecar. `next` returns each request for the test to answer, but for leaves and releases, which go in `farewells`. */
export async function scripted(t) {
  const farewells = [];
  const server = createServer(async (request, response) => {
    let text = "";
    for await (const chunk of request) {
      text += chunk;
    }
    const url = new URL(request.url, "http://sidecar");
    const answer = (body, status = 200) => void response.writeHead(status).end(typeof body === "string" ? body : JSON.stringify(body));
    const asked = {
      method: request.method,
      headers: request.headers,
      route: url.pathname.split("/").slice(4).join("/"),
      query: url.searchParams,
      text,
      response,
      answer,
      batch: (cursor, more = {}) => answer({ events: [], cursor, more: false, ...more }),
      snapshot: (cursor, rows = [], tables) => answer([...rows, { cursor, rows: rows.length, tables }].map((line) => `${JSON.stringify(line)}\n`).join("")),
      refuse: (status, code) => answer({ error: { code, message: "refused" } }, status),
    };
    if (request.method === "DELETE" || asked.route.endsWith("/release")) {
      farewells.push(asked);
      answer("", 204);
    } else {
      server.emit("asked", asked);
    }
  });
  const requests = on(server, "asked", { signal: AbortSignal.timeout(patienceMs) });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  t.after(() => server.closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, farewells, next: async () => (await requests.next()).value[0] };
}
