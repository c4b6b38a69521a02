import { demand } from "./checks.js";
import { Exchange, notGapless } from "./exchange.js";
import { isRow } from "./json.js";
import type { Row } from "./json.js";
import type { CommonOptions } from "./options.js";
import { parse } from "./parser.js";

const defaultTimeoutMs = 5_000;

/** A request to one sidecar. */
export interface Call {
  /** The sidecar's place in the list. */
  sidecar: number;
  method: "GET" | "POST" | "DELETE";
  /** What follows the feed in the URL, already escaped. */
  route: string;
  /** JSON. */
  body?: string;
  /** How long the sidecar is asked to wait. */
  waitMs?: number;
  timeoutMs: number;
  signal: AbortSignal;
}

/** Makes single requests for one feed, to the sidecars of one database. */
export class Sidecars {
  /** Base URLs, with no final slash. */
  readonly urls: readonly string[];
  readonly timeoutMs: number;
  private readonly feedPath: string;
  private readonly headers?: Record<string, string>;
  private readonly fetch?: typeof fetch;

  constructor(url: string | readonly string[], feed: string, options: CommonOptions) {
    const lists = [url].flat();
    demand(lists.length > 0 && lists.every((list) => typeof list === "string"), "give a sidecar's URL as a string, such as http://127.0.0.1:8432");
    this.urls = lists.flatMap((list) => list.split(",")).map(parseBase);
    this.timeoutMs = options.timeoutMs ?? defaultTimeoutMs;
    this.feedPath = `/v1/feeds/${encodeURIComponent(feed)}/`;
    this.fetch = options.fetch;
    const token = options.token?.trim();
    if (token) {
      demand(!/\p{Cc}/u.test(token), "the token has a control character; give it exactly as the sidecar has it");
      // fetch sends each character of a header as one byte.
      this.headers = { authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` };
    }
  }

  /** Returns the exchange once a successful answer has begun. */
  async open({ sidecar, method, route, body, waitMs = 0, timeoutMs, signal }: Call): Promise<Exchange> {
    const exchange = new Exchange(this.urls[sidecar], timeoutMs, signal);
    const url = this.urls[sidecar] + this.feedPath + route;
    const headers = body === undefined ? this.headers : { ...this.headers, "content-type": "application/json" };
    const send = this.fetch ?? fetch;
    try {
      // A sidecar never redirects, and following one would turn a POST into a GET.
      await exchange.open((abort) => send(url, { method, headers, body, signal: abort, redirect: "manual" }), waitMs);
      return exchange;
    } catch (error) {
      exchange.close();
      throw error;
    }
  }

  /** Returns what `decode` makes of the answer, which is `{}` if it is empty. `decode` returns undefined to refuse it. */
  async ask<T>(call: Call, decode: (answer: Row) => T | undefined): Promise<T> {
    const exchange = await this.open(call);
    try {
      const bytes = await exchange.readAll();
      const answer = bytes.length === 0 ? {} : parse(bytes);
      const decoded = isRow(answer) ? decode(answer) : undefined;
      if (decoded === undefined) {
        throw new Error(exchange.blame(`it broke off, or ${notGapless}`));
      }
      return decoded;
    } finally {
      exchange.close();
    }
  }
}

function parseBase(given: string): string {
  const text = given.trim();
  // Not quoted, since it may hold a password.
  demand(!text.includes("@"), "a sidecar's URL has no user or password; write it like http://127.0.0.1:8432 and give the token apart");
  const problem = `${JSON.stringify(text.split(/[?#]/)[0])} is not a sidecar's URL; write it like http://127.0.0.1:8432, with no query`;
  demand(/^https?:\/\/[^/?#][^?#]*$/i.test(text), problem);
  try {
    return new URL(text).href.replace(/\/+$/, "");
  } catch {
    throw new TypeError(problem);
  }
}

/** Returns a name that no other process uses. It need not be secret, and Node 18 has no global `crypto`. */
export function uniqueName(): string {
  return Math.random().toString(36).slice(2) + Math.random().toString(36).slice(2);
}
