// The conformance suite's driver for the TypeScript client. It answers each line of JSON on stdin with one on stdout.

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { Mirror, SidecarError, StaleError, Subscription } from "gapless";

/**
 * @typedef {import("gapless").Row} Row
 * @typedef {{ id: string, name: string, balance: string }} ShownRow
 * @typedef {object} Request
 * @property {string} do
 * @property {string} url
 * @property {string} feed
 * @property {string} [token]
 * @property {string} [name]
 * @property {string} [consumer]
 * @property {number} [limit]
 * @property {string[]} [tables]
 * @property {string[]} [scopes]
 * @property {boolean} [watch]
 * @property {string} table
 * @property {string} key
 * @property {string} file
 */

/** @type {Mirror | Subscription | undefined} */
let client;
/** @type {{ table: string, old: ShownRow | null, new: ShownRow | null }[]} */
const changes = [];
/** @type {string[]} */
const ids = [];
let epoch = 0;

/** @param {Row} row @returns {ShownRow} */
function show(row) {
  return { id: String(row.id), name: String(row.name), balance: String(row.balance) };
}

/** @returns {import("gapless").View} */
function view() {
  if (!(client instanceof Mirror)) {
    throw new Error("no mirror is open");
  }
  return client.view();
}

/** @param {string[]} tables @returns {import("gapless").MirrorOptions} */
function watching(tables) {
  return {
    indexes: Object.fromEntries(tables.map((table) => [table, { name: (/** @type {Row} */ row) => row.name }])),
    onChange: (change) => changes.push({ table: change.table, old: change.old ? show(change.old) : null, new: change.new ? show(change.new) : null }),
  };
}

/** @type {Record<string, (request: Request) => object | void | Promise<object | void>>} */
const actions = {
  mirror({ url, feed, token, name, tables, scopes, watch }) {
    client = new Mirror(url, feed, { token, name, tables, scopes, ...(watch ? watching(tables || []) : {}) });
    return client.sync();
  },
  subscribe({ url, feed, token, name, consumer, limit }) {
    /** @param {import("gapless").Batch} batch @returns {void} */
    const apply = (batch) => {
      batch.events.forEach((event) => ids.push(String(event.id)));
      epoch = Number(batch.epoch);
    };
    client = new Subscription(url, feed, { token, name, consumer, limit, apply });
  },
  sync: () => client && client.sync(),
  close: () => client && client.close(),
  read() {
    const now = view();
    return { tables: Object.fromEntries(now.tables.map((table) => [table, now.all(table).map(show)])) };
  },
  get({ table, key }) {
    const row = view().get(table, BigInt(key));
    return { rows: row ? [show(row)] : [] };
  },
  find: ({ table, name = "" }) => ({ rows: view().find(table, "name", name).map(show) }),
  changes: () => ({ changes: changes.splice(0) }),
  events: () => ({ ids, epoch }),
  parse({ file }) {
    const lines = readFileSync(file, "utf8").trimEnd().split("\n");
    const began = performance.now();
    const parsed = lines.map((line) => JSON.parse(line));
    return { ms: performance.now() - began, lines: parsed.length };
  },
};

/** @param {unknown} error @returns {string} */
function kindOf(error) {
  if (error instanceof StaleError) {
    return "stale";
  }
  return (error instanceof SidecarError && error.code) || "other";
}

/** @returns {Promise<void>} */
async function serve() {
  for await (const line of createInterface({ input: process.stdin })) {
    try {
      /** @type {Request} */
      const request = JSON.parse(line);
      console.log(JSON.stringify((await actions[request.do](request)) || {}));
    } catch (error) {
      console.log(JSON.stringify({ error: kindOf(error), message: String(error) }));
    }
  }
  if (client) {
    await client.close();
  }
}

serve();
