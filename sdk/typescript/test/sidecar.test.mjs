// These run against the real sidecar that ../../typescript_test.go starts, which also makes their tables.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { getEventListeners, once } from "node:events";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Decimal, DeposedError, Mirror, StaleError, Subscription } from "gapless";
import { block, closing, quiet } from "./support.mjs";

const { TEST_URL: url, TEST_TOKEN: token, TEST_PSQL: psql, TEST_DSN: dsn } = process.env;
const leaseMs = Number(process.env.TEST_LEASE_MS);
const run = promisify(execFile);

async function sql(text) {
  const { stdout, stderr } = await run(psql, ["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", text, dsn]);
  assert.equal(stderr, ""); // a wait that does not pass is a warning
  return stdout.trim();
}

const mirror = (t, options) => closing(t, new Mirror(url, "gapless.changes", { token, log: quiet, ...options }));

/** Follows the feed events, and keeps them in `events`. */
function subscribe(t, options) {
  const events = [];
  const subscription = new Subscription(url, "events", { token, log: quiet, apply: (batch) => events.push(...batch.events), ...options });
  return Object.assign(closing(t, subscription), { events });
}

const emit = async (item) => BigInt(await sql(`INSERT INTO events (item) VALUES ('${item}') RETURNING id`));

test("a row is the same from a snapshot and from an event, with every digit", async (t) => {
  const live = mirror(t, { tables: ["oddities"] });
  await live.sync();
  await sql(`INSERT INTO oddities SELECT 9223372036854775807 - n, 1e-7, 1.50, '1.50 9223372036854775807', '{"__proto__": {"n": 0.1234567890123456789}}'
    FROM generate_series(0, 2999) n`);
  const loaded = mirror(t);
  await Promise.all([live.sync(), loaded.sync()]);
  assert.deepEqual(loaded.view().all("oddities"), live.view().all("oddities"));
  assert.deepEqual(loaded.view().get("oddities", [9223372036854772808n, 1e-7]), {
    id: 9223372036854772808n,
    weight: new Decimal("0.0000001"),
    price: new Decimal("1.50"),
    ["__proto__"]: "1.50 9223372036854775807",
    extra: { ["__proto__"]: { n: new Decimal("0.1234567890123456789") } },
  });
  assert.deepEqual([[...loaded.view().tables].sort(), loaded.view().all("empty")], [["empty", "oddities", "stock", "users"], []]);
  await sql("DELETE FROM oddities");
  await loaded.sync();
  assert.equal(loaded.view().count("oddities"), 0);
});

test("a waited commit is in the view, and a blocked event loop never serves what one has replaced", async (t) => {
  const m = mirror(t, { name: "web", tables: ["users"], indexes: { users: { name: (user) => user.name } } });
  await m.sync();
  await sql("SET gapless.wait = 'all'; UPDATE users SET name = 'anne' WHERE id = 1");
  assert.deepEqual(m.view().find("users", "name", "anne").map(({ id }) => id), [1]);
  block(leaseMs);
  assert.throws(() => m.view(), StaleError);
  await m.sync();
  assert.equal(m.view().get("users", 1n).name, "anne");
});

test("a filter that is too long for a URL works", async (t) => {
  const m = mirror(t, { name: "wide", tables: ["users"], scopes: Array.from({ length: 900 }, (_, n) => n + 2) });
  await sql("UPDATE users SET name = name || '!'");
  await m.sync();
  assert.deepEqual(m.view().all("users").map(({ name }) => name), ["bob!"]);
});

test("a refusal rejects sync with its code", async (t) => {
  await assert.rejects(mirror(t, { token: "wrong" }).sync(), { code: "unauthorized", status: 401 });
  await assert.rejects(mirror(t, { tables: ["missing"] }).sync(), { code: "bad_request" });
  await assert.rejects(subscribe(t, { from: "damaged", load: quiet }).sync(), { code: "bad_cursor" });
});

test("a misspelt table is refused, and an empty one is not", async (t) => {
  const indexes = { id: (row) => row.id };
  const m = mirror(t, { indexes: { empty: indexes } });
  await m.sync();
  assert.deepEqual(m.view().find("empty", "id", 1), []);
  assert.throws(() => m.view().get("user", 1), { name: "RangeError", message: /does not hold table user, only .*users/ });
  await assert.rejects(mirror(t, { indexes: { user: indexes } }).sync(), { name: "RowError", message: /table user: it is not tracked/ });
});

test("a subscription starts at the oldest event, now, a stored cursor or a load", async (t) => {
  const first = await emit("tea");
  assert.ok(first > 2n ** 53n);
  const rows = [];
  const loadSnapshot = async (snapshot) => {
    for await (const { row } of snapshot) {
      rows.push(row.id);
    }
  };
  const all = [{}, { from: "now" }, { loadSnapshot }, { load: () => emit("during the load") }].map((options) => subscribe(t, options));
  const [oldest, now, loaded, self] = all;
  await Promise.all(all.map((subscription) => subscription.sync()));
  await oldest.sync();
  const stored = subscribe(t, { from: oldest.status.cursor, limit: 1, load: assert.fail });
  const last = await emit("jam");
  await Promise.all([...all, stored].map((subscription) => subscription.sync()));
  const ids = ({ events }) => events.map(({ id }) => id);
  assert.deepEqual(oldest.events[0], { id: first, row: { id: first, item: "tea" } });
  assert.deepEqual(ids(oldest), [first, first + 1n, last]);
  assert.deepEqual([...rows, ...ids(loaded)], ids(oldest));
  assert.deepEqual([ids(now).includes(first), ids(now).at(-1)], [false, last]);
  assert.deepEqual([ids(self), ids(stored)], [[first + 1n, last], [last]]);
});

test("a consumer keeps its hold while its handler runs, and its replica takes over from its cursor", async (t) => {
  let holding;
  const slow = async ({ events, epoch }, signal) => {
    await sleep(events.length > 0 ? 1.5 * leaseMs : 0);
    holding = { epoch, aborted: signal.aborted };
  };
  const holder = subscribe(t, { consumer: "mailer", from: "now", apply: slow });
  await holder.sync();
  const handled = [];
  const replica = subscribe(t, { consumer: "mailer", apply: ({ events, epoch }) => handled.push(...events.map(({ id }) => [id, epoch > holding.epoch])) });
  await emit("slow");
  await holder.sync();
  assert.equal(holding.aborted, false);
  assert.throws(() => replica.assertFresh(), /another replica holds its consumer/);
  await holder.close();
  const next = await emit("next");
  await replica.sync();
  assert.deepEqual(handled, [[next, true]]);
});

test("a consumer's signal aborts when it is deposed, and it then takes the consumer again", async (t) => {
  const epochs = [];
  let reason;
  const apply = async ({ epoch }, signal) => {
    if (epochs.push(epoch) === 1) {
      await fetch(`${url}/v1/feeds/events/consumers/reset-me/reset`, {
        method: "POST",
        headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
        body: "{}",
      });
      await (signal.aborted || once(signal, "abort"));
      ({ reason } = signal);
      throw reason;
    }
  };
  await subscribe(t, { consumer: "reset-me", apply }).sync();
  assert.ok(reason instanceof DeposedError);
  assert.equal(reason.cause.code, "deposed");
  assert.ok(epochs[1] > epochs[0]);
});

test("a mirror refuses a feed that is not of tracked tables", async (t) => {
  await emit("plain");
  await assert.rejects(closing(t, new Mirror(url, "events", { token, log: quiet })).sync(), /is from gapless track/);
});

test("many syncs leave no listeners behind", async (t) => {
  const { signal } = new AbortController();
  let handlers;
  const subscription = subscribe(t, { name: "busy", from: "now", signal, apply: (_, given) => (handlers = given) });
  for (let i = 0; i < 60; i++) {
    await subscription.sync({ signal });
    await sleep(i % 3);
  }
  assert.equal(getEventListeners(signal, "abort").length, 1);
  assert.ok(getEventListeners(handlers, "abort").length <= 2);
});

test("after close, no timer or socket keeps the process alive, and a failure that nobody awaits does not end it", async () => {
  const program = `
    import { Mirror, Subscription } from "gapless";
    const { TEST_URL: url, TEST_TOKEN: token } = process.env;
    const refused = new Mirror(url, "gapless.changes", { token: "wrong", log() {} });
    const clients = [new Mirror(url, "gapless.changes", { token, name: "brief" }), new Subscription(url, "events", { token, consumer: "brief", apply() {} })];
    await Promise.all(clients.map((client) => client.sync()));
    while (!refused.status.error) await new Promise(setImmediate);
    await Promise.all(clients.map((client) => client.close()));
    console.log(process.getActiveResourcesInfo().filter((kind) => kind === "Timeout").length);`;
  assert.deepEqual({ ...(await run(process.execPath, ["--input-type=module", "-e", program], { timeout: 60_000 })) }, { stdout: "0\n", stderr: "" });
});
