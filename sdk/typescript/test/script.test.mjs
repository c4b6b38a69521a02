// The rules that depend on the order of answers, against a stand-in that the test answers for.

import assert from "node:assert/strict";
import { getEventListeners, once } from "node:events";
import test from "node:test";
import { ClosedError, DeposedError, Mirror, RowError, StaleError, Subscription } from "gapless";
import { block, closing, quiet, scripted, until } from "./support.mjs";

const user = (id, name = "ann") => ({ table: "users", key: [id], row: { id, name } });
const insert = (id) => ({ id, row: { table: "users", op: "insert", key: [id], data: { id } } });
const lease = { lease_ms: 60_000 };

/** Returns a named mirror of user 1 that holds a lease at the cursor c1, and its pending long poll. */
async function leased(t, options = {}, grant = lease) {
  const sidecar = await scripted(t);
  const mirror = closing(t, new Mirror(sidecar.url, "feed", { name: "web", log: quiet, ...options }));
  (await sidecar.next()).snapshot("c0", [user(1)]);
  const catchingUp = await sidecar.next();
  assert.equal(catchingUp.query.get("subscriber"), null);
  catchingUp.batch("c1");
  const joining = await sidecar.next();
  assert.throws(() => mirror.view(), StaleError);
  joining.batch("c1", grant);
  return { sidecar, mirror, poll: await sidecar.next() };
}

test("part of a transaction is neither shown nor acknowledged", async (t) => {
  const { sidecar, mirror, poll } = await leased(t);
  poll.batch("c2", { events: [insert(2)], more: true, ...lease });
  const second = await sidecar.next();
  assert.deepEqual([second.query.get("cursor"), second.query.get("ack"), mirror.view().count("users")], ["c2", "c1", 1]);
  second.batch("c3", { events: [insert(3)], ...lease });
  const third = await sidecar.next();
  assert.deepEqual([third.query.get("cursor"), third.query.get("ack"), mirror.view().count("users")], ["c3", null, 3]);
});

test("a lease counts from the sending, and only a batch that leaves nothing more extends it", async (t) => {
  const { sidecar, mirror, poll } = await leased(t, {}, { lease_ms: 1 });
  block(600);
  poll.batch("c1", { lease_ms: 500 });
  const second = await sidecar.next();
  assert.throws(() => mirror.view(), /lease has run out/);
  second.batch("c2", { more: true, ...lease });
  const third = await sidecar.next();
  assert.throws(() => mirror.view(), /lease has run out/);
  third.batch("c3", lease);
  await sidecar.next();
  assert.equal(mirror.view().count("users"), 1);
});

test("sync is served only by a request that was sent after it, and does not wait", async (t) => {
  const { sidecar, mirror, poll } = await leased(t);
  assert.equal(poll.query.get("wait"), "5000ms");
  const first = mirror.sync();
  const early = await sidecar.next();
  assert.equal(early.query.get("wait"), "0ms");
  let synced = false;
  const second = mirror.sync().then(() => (synced = true));
  early.batch("c1", lease);
  await first;
  const late = await sidecar.next();
  assert.deepEqual([synced, late.query.get("wait")], [false, "0ms"]);
  late.batch("c1", lease);
  await second;
});

for (const [cause, answer] of Object.entries({
  "pruned events": (poll) => poll.refuse(410, "snapshot_required"),
  "a cursor that is ahead": (poll) => poll.refuse(409, "cursor_ahead"),
  "a token that gained scopes": (poll) => poll.refuse(400, "bad_cursor"),
  "a table that is untracked for a while": (poll) => poll.refuse(400, "bad_request"),
  "an event with an error": (poll) => poll.batch("c2", { events: [insert(2), { id: 3, row: null, error: "too large" }] }),
  "an unknown kind of change": (poll) => poll.batch("c2", { events: [{ id: 2, row: { ...insert(2).row, op: "merge" } }] }),
})) {
  test(`a mirror refuses reads, leaves and reloads after ${cause}`, async (t) => {
    const changes = [];
    const { sidecar, mirror, poll } = await leased(t, { tables: ["users"], onChange: (c) => changes.push([c.key, c.old?.name, c.new?.name]) });
    const before = mirror.view();
    answer(poll);
    const reload = await sidecar.next();
    assert.throws(() => mirror.view(), /it is reloading/);
    await until(() => sidecar.farewells.length > 0);
    assert.equal(sidecar.farewells[0].query.get("instance"), poll.query.get("instance"));
    reload.snapshot("d0", [user(7, "bob")]);
    (await sidecar.next()).batch("d0");
    const joining = await sidecar.next();
    assert.notEqual(joining.query.get("instance"), poll.query.get("instance"));
    assert.throws(() => mirror.view(), StaleError);
    joining.batch("d0", lease);
    await sidecar.next();
    assert.deepEqual([before.all("users"), mirror.view().all("users"), mirror.status.reloads], [[user(1).row], [user(7, "bob").row], 1]);
    assert.deepEqual(changes, [[1, undefined, "ann"], [1, "ann", undefined], [7, undefined, "bob"]]);
  });
}

test("a row with an error stops the first load, and keeps a later one stale until it is mended", async (t) => {
  const unfit = { ...user(2), row: null, error: "too large" };
  const first = await scripted(t);
  const starting = new Mirror(first.url, "feed", { log: quiet });
  (await first.next()).snapshot("c0", [unfit]);
  await assert.rejects(starting.sync(), { name: "RowError", message: /table users: key \[2\]: too large/ });

  const { sidecar, mirror, poll } = await leased(t);
  poll.refuse(410, "snapshot_required");
  (await sidecar.next()).snapshot("d0", [unfit]);
  const again = await sidecar.next();
  assert.throws(() => mirror.view(), (error) => error instanceof StaleError && error.cause instanceof RowError);
  assert.equal(again.route, "snapshot");
});

test("a snapshot counts only if it is whole, however its bytes are divided", async (t) => {
  const sidecar = await scripted(t);
  const logged = [];
  const mirror = closing(t, new Mirror(sidecar.url, "feed", { log: (line) => logged.push(line) }));
  const row = `${JSON.stringify(user(1, "private é😀"))}\n`;
  for (const broken of [row, row + row.slice(0, -3), `${row}{"cursor":"c0","rows":2}\n`, `${row}{"error":{"code":"unavailable","message":"gone"}}\n`]) {
    (await sidecar.next()).answer(broken);
  }
  const { route, response } = await sidecar.next();
  assert.deepEqual([route, logged.length, logged.filter((line) => line.includes("private"))], ["snapshot", 4, []]);
  for (const byte of Buffer.from(`  ${row} {"cursor":"c0","rows":1}`)) {
    await new Promise((resolve) => response.write(Buffer.of(byte), () => setImmediate(resolve)));
  }
  response.end();
  (await sidecar.next()).batch("c0");
  await sidecar.next();
  assert.deepEqual(mirror.view().all("users"), [{ id: 1, name: "private é😀" }]);
});

test("a loader that stops early is run again", async (t) => {
  const sidecar = await scripted(t);
  const loadSnapshot = (snapshot) => snapshot[Symbol.asyncIterator]().next();
  const subscription = closing(t, new Subscription(sidecar.url, "feed", { apply: quiet, loadSnapshot, log: quiet }));
  (await sidecar.next()).snapshot("c0", [user(1), user(2)]);
  assert.equal((await sidecar.next()).route, "snapshot");
  assert.match(subscription.status.error.message, /read them all/);
});

test("a handler that fails gets the batch again, and no lease is renewed meanwhile", async (t) => {
  const sidecar = await scripted(t);
  const apply = async ({ events }) => assert.equal(events.length, 0);
  closing(t, new Subscription(sidecar.url, "feed", { name: "web", from: "c0", apply, log: quiet }));
  (await sidecar.next()).batch("c1");
  (await sidecar.next()).batch("c2", { events: [insert(1)], ...lease });
  const { query } = await sidecar.next();
  assert.deepEqual([query.get("cursor"), query.get("subscriber")], ["c1", null]);
});

test("a callback that rejects is logged, and the other changes are still told", async (t) => {
  const logged = [];
  const { sidecar, mirror, poll } = await leased(t, { onChange: () => Promise.reject(new Error("oops")), log: (line) => logged.push(line) });
  poll.batch("c2", { events: [insert(2), insert(3)], ...lease });
  assert.equal((await sidecar.next()).query.get("cursor"), "c2");
  assert.deepEqual([mirror.view().count("users"), logged.filter((line) => line.endsWith("oops")).length], [3, 3]);
});

test("a table that is no longer tracked leaves the view, and its rows are told as gone", async (t) => {
  const changes = [];
  const { sidecar, mirror, poll } = await leased(t, { onChange: (c) => changes.push([c.table, c.new?.id]) });
  poll.refuse(410, "snapshot_required");
  (await sidecar.next()).snapshot("d0", [], ["teams"]);
  (await sidecar.next()).batch("d0");
  (await sidecar.next()).batch("d0", lease);
  await sidecar.next();
  assert.deepEqual([mirror.view().tables, changes], [["teams"], [["users", 1], ["users", undefined]]]);
  assert.throws(() => mirror.view().count("users"), /does not hold table users/);
});

for (const [what, apply, message] of [
  ["returns a generator", () => (async function* () { yield; })(), /is a generator/],
  ["rejects with a plain object", () => Promise.reject({ message: "disk full" }), /disk full/],
]) {
  test(`a handler that ${what} has failed, and is told why`, async (t) => {
    const sidecar = await scripted(t);
    const subscription = closing(t, new Subscription(sidecar.url, "feed", { from: "c0", apply, log: quiet }));
    (await sidecar.next()).batch("c1", { events: [insert(1)] });
    assert.equal((await sidecar.next()).query.get("cursor"), "c0");
    assert.match(subscription.status.error.message, message);
  });
}

for (const method of ["sync", "close"]) {
  test(`a handler that awaits ${method} is warned of`, async (t) => {
    let warn;
    const warning = new Promise((resolve) => (warn = resolve));
    const fetch = async () => new Response(JSON.stringify({ events: [], cursor: "c1", more: false }));
    const apply = () => Promise.race([subscription[method](), warning]).then(() => void subscription.close());
    const subscription = new Subscription("http://127.0.0.1:8432", "feed", { apply, fetch, timeoutMs: 50, log: warn });
    assert.match(await warning, new RegExp(`${method}.. has waited 50 ms for a handler`));
    await closing(t, subscription).done;
  });
}

test("a logger that throws or rejects stops nothing", async (t) => {
  for (const log of [assert.fail, async (line) => assert.fail(line)]) {
    const { sidecar, mirror, poll } = await leased(t, { log });
    poll.refuse(503, "unavailable");
    assert.equal(await Promise.race([mirror.done, sidecar.next().then(({ route }) => route)]), "events");
  }
});

test("a sidecar that falls silent in mid-answer is left for the next, and only a refusal by all is final", async (t) => {
  const [a, b] = [await scripted(t), await scripted(t)];
  const subscription = closing(t, new Subscription([a.url, b.url], "feed", { from: "c0", apply: quiet, timeoutMs: 1_000, log: quiet }));
  (await a.next()).response.write('{"events":[');
  (await b.next()).refuse(401, "unauthorized");
  const again = await a.next();
  assert.equal(again.query.get("cursor"), "c0");
  again.answer("<h1>Not Found</h1>", 404);
  await assert.rejects(subscription.done, { name: "SidecarError", status: 404, message: /not from Gapless/ });
  assert.throws(() => subscription.assertFresh(), /it has stopped.*not from Gapless/);
});

test("a redirect is not followed", async (t) => {
  const sidecar = await scripted(t);
  const mirror = closing(t, new Mirror(sidecar.url, "feed", { log: quiet }));
  (await sidecar.next()).response.writeHead(302, { location: "/elsewhere" }).end();
  await assert.rejects(mirror.sync(), { status: 302 });
});

test("names stay text, and a request that is too long for a URL goes in a body", async (t) => {
  const sidecar = await scripted(t);
  const odd = "a/b?c&d=%2F+é #";
  const subscription = new Subscription(sidecar.url, odd, { name: odd, tables: [odd], scopes: [odd, 7n], token: "clé", apply: quiet });
  const first = await sidecar.next();
  assert.deepEqual([first.route, first.query.getAll("table"), first.query.getAll("scope")], ["events", [odd], [odd, "7"]]);
  assert.equal(Buffer.from(first.headers.authorization, "latin1").toString(), "Bearer clé");
  first.batch("c".repeat(20_000));
  const { method, text } = await sidecar.next();
  const { cursor, subscriber, tables, scopes } = JSON.parse(text);
  assert.deepEqual([method, cursor.length, subscriber, tables, scopes], ["POST", 20_000, odd, [odd], [odd, "7"]]);
  await subscription.close();
  assert.equal(sidecar.farewells[0].route, `subscribers/${encodeURIComponent(odd)}`);
});

test("signals end a sync and a mirror, and keep no listener", async (t) => {
  const [closer, impatient, patient] = [new AbortController(), new AbortController(), new AbortController()];
  const { sidecar, mirror } = await leased(t, { signal: closer.signal });
  const given = mirror.sync({ signal: impatient.signal });
  impatient.abort(new Error("enough"));
  await assert.rejects(given, /enough/);
  await assert.rejects(mirror.sync({ signal: impatient.signal }), /enough/);
  const pending = mirror.sync({ signal: patient.signal });
  closer.abort();
  assert.throws(() => mirror.view(), /it has stopped/);
  await assert.rejects(pending, ClosedError);
  await mirror.done;
  assert.ok(sidecar.farewells.length > 0);
  await new Mirror(sidecar.url, "feed", { signal: patient.signal }).close();
  assert.deepEqual([closer, impatient, patient].flatMap(({ signal }) => getEventListeners(signal, "abort")), []);
});

test("a consumer whose hold ran out in a blocked event loop does not run its handler", async (t) => {
  const sidecar = await scripted(t);
  let applied = 0;
  // It answers from memory, so that no timer runs between the block and the handler.
  const blocking = async (url, init) => {
    if (!url.includes("/events")) {
      return fetch(url, init);
    }
    block(1_100);
    return new Response(JSON.stringify({ events: [insert(1)], cursor: "c1", more: false }));
  };
  closing(t, new Subscription(sidecar.url, "feed", { consumer: "job", apply: () => applied++, fetch: blocking, log: quiet }));
  (await sidecar.next()).answer({ epoch: 1, cursor: "", hold_ms: 1_000 });
  await until(async () => (await sidecar.next()).route === "consumers/job/hold");
  assert.equal(applied, 0);
});

test("a consumer that cannot renew is deposed, and a 64-bit epoch keeps its digits", async (t) => {
  const sidecar = await scripted(t);
  let outcome;
  const apply = async ({ epoch }, signal) => {
    await once(signal, "abort");
    outcome = [epoch, signal.reason instanceof DeposedError];
  };
  closing(t, new Subscription(sidecar.url, "feed", { consumer: "job", apply, log: quiet }));
  (await sidecar.next()).answer('{"epoch":9007199254740993,"cursor":"c5","hold_ms":2000}');
  const events = await sidecar.next();
  events.batch("c6", { events: [insert(1)] });
  assert.deepEqual([events.query.get("cursor"), (await sidecar.next()).text], ["c5", '{"epoch":9007199254740993,"step":1}']);
  assert.equal((await sidecar.next()).route, "consumers/job/hold");
  assert.deepEqual(outcome, [9007199254740993n, true]);
});
