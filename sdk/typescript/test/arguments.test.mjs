import assert from "node:assert/strict";
import test from "node:test";
import { inspect } from "node:util";
import { Mirror, Subscription } from "gapless";
import { quiet } from "./support.mjs";

// Nothing is sent, even if a check is missing.
const inert = { signal: AbortSignal.abort() };
const url = "http://127.0.0.1:8432";
const subscribe = (options) => () => new Subscription(url, "events", { apply: quiet, ...inert, ...options });
const mirror = (options) => () => new Mirror(url, "gapless.changes", { ...inert, ...options });
const at = (where, feed = "events") => () => new Mirror(where, feed, inert);

test("a bad argument is refused at once, with its cause and with no secret", () => {
  for (const [make, message] of [
    [at(undefined), /give a sidecar's URL/],
    [at([]), /give a sidecar's URL/],
    [at("127.0.0.1:8432"), /is not a sidecar's URL/],
    [at(`${url},`), /is not a sidecar's URL/],
    [at("http://127.0.0.1:99999"), /is not a sidecar's URL/],
    [at(`${url}?token=secret`), /with no query/],
    [at("http://me:secret@127.0.0.1"), /no user or password/],
    [at(url, ""), /the feed needs a name/],
    [at(url, { name: "web" }), /the feed needs a name/],
    [at(url, ".."), /cannot name a feed/],
    [mirror({ token: "secret\r\nHost: x" }), /control character/],
    [mirror({ scope: ["42"] }), /no option "scope"/],
    [mirror({ consumer: "job" }), /no option "consumer"/],
    [mirror({ tables: "users" }), /tables must be of type array, not string/],
    [mirror({ scopes: null }), /scopes must be of type array, not null/],
    [mirror({ scopes: [] }), /scopes is empty/],
    [mirror({ tables: [] }), /tables is empty/],
    [mirror({ scopes: [undefined] }), /each scope/],
    [mirror({ scopes: [2 ** 60] }), /each scope/],
    [mirror({ tables: ["\ud800"] }), /each table/],
    [mirror({ name: "" }), /from 1 to 255 bytes/],
    [mirror({ name: "é".repeat(128) }), /not 256/],
    [mirror({ name: "ALL" }), /value of gapless.wait/],
    [mirror({ name: "a,b" }), /leave out commas/],
    [mirror({ timeoutMs: Infinity }), /timeoutMs is Infinity/],
    [mirror({ signal: new AbortController() }), /must be of type AbortSignal/],
    [mirror({ tables: ["a"], indexes: { b: { x: quiet } } }), /not in the option tables/],
    [mirror({ indexes: { a: quiet } }), /need names/],
    [mirror({ indexes: { a: { x: "email" } } }), /must be a function/],
    [subscribe({ apply: undefined }), /apply is missing/],
    [subscribe({ *apply() { yield; } }), /apply is a generator/],
    [subscribe({ async *load() { yield; } }), /load is a generator/],
    [mirror({ *onChange() { yield; } }), /onChange is a generator/],
    [() => new Subscription(url, "events", Object.assign(new (class { apply() {} })(), inert)), /not an instance of a class/],
    [subscribe({ load: quiet, loadSnapshot: quiet }), /keep one/],
    [subscribe({ load: quiet, from: "now" }), /leave out from/],
    [subscribe({ from: "" }), /from is empty/],
    [subscribe({ reloadWhenAhead: true }), /needs a way to reload/],
    [subscribe({ limit: 10_001 }), /from 1 to 10000/],
    [subscribe({ ordered: true, name: "web" }), /leave out name or ordered/],
    [subscribe({ consumer: ".." }), /cannot name a consumer/],
  ]) {
    assert.throws(make, (error) => error instanceof TypeError && message.test(error.message) && !inspect(error).includes("secret"), String(message));
  }
});

test("sync refuses an ordered subscription, and a bare signal", async () => {
  await assert.rejects(subscribe({ ordered: true })().sync(), /cannot sync/);
  await assert.rejects(mirror({})().sync(inert.signal), /plain object, not AbortSignal/);
});

test("logging a client does not show its token", () => {
  for (const make of [mirror, subscribe]) {
    assert.doesNotMatch(inspect(make({ token: "secret" })(), { depth: null }), /secret/);
  }
});
