import { maxLimit } from "./checks.js";
import { isInteger, isList, isRow } from "./json.js";
import type { Row } from "./json.js";
import type { FeedEvent, SubscriptionOptions } from "./options.js";
import type { Call } from "./sidecars.js";

/** Proxies on the way commonly refuse a request line of over 8 KiB. */
const maxQueryLength = 4_000;

/** What differs between one subscription's requests to /events. */
export interface Ask {
  cursor: string;
  waitMs: number;
  /** Set to join and to renew a lease. */
  instance?: string;
  /** What readers can see, if that is not `cursor`. */
  ack?: string;
}

export interface Answer {
  events: FeedEvent[];
  cursor: string;
  more: boolean;
  /** 0 if no lease was granted. */
  leaseMs: number;
}

type Parameters = Record<string, string | number | boolean | undefined>;

/** Writes the requests for one subscription's events and snapshot. */
export class Requests {
  readonly filtered: boolean;
  readonly snapshot: string;
  private readonly name?: string;
  private readonly filter: { tables: string[]; scopes: string[] };
  private readonly fixed: Parameters;
  private readonly fixedQuery: string;

  constructor({ name, tables = [], scopes = [], limit = maxLimit, pack, ordered }: Omit<SubscriptionOptions, "apply">) {
    this.name = name;
    this.filter = { tables: [...tables], scopes: scopes.map(String) };
    this.fixed = { limit, pack, order: ordered ? "id" : undefined };
    const filter = [...tables.map((table) => query({ table })), ...this.filter.scopes.map((scope) => query({ scope }))];
    this.filtered = filter.length > 0;
    this.snapshot = `snapshot?${filter.join("&")}`;
    this.fixedQuery = [query(this.fixed), ...filter].join("&");
  }

  /** A GET costs fetch much less than a POST, and a waiting writer waits for that. */
  events({ cursor, waitMs, instance, ack }: Ask): Pick<Call, "method" | "route" | "body" | "waitMs"> {
    const varying = { cursor, wait: `${waitMs}ms`, subscriber: instance && this.name, instance, ack };
    const route = `events?${query(varying)}&${this.fixedQuery}`;
    if (route.length <= maxQueryLength) {
      return { method: "GET", route, waitMs };
    }
    return { method: "POST", route: "events", body: JSON.stringify({ ...varying, ...this.fixed, ...this.filter }), waitMs };
  }
}

function query(parameters: Parameters): string {
  const pairs: string[] = [];
  for (const name of Object.keys(parameters)) {
    const value = parameters[name];
    if (value !== undefined) {
      pairs.push(`${name}=${encodeURIComponent(value)}`);
    }
  }
  return pairs.join("&");
}

/** Reads an answer of /events. It returns undefined for anything else. */
export function decodeAnswer({ events: given, cursor, more, lease_ms: leaseMs }: Row): Answer | undefined {
  if (!isList(given) || typeof cursor !== "string" || cursor === "") {
    return undefined;
  }
  const events: FeedEvent[] = [];
  for (const event of given) {
    if (!isRow(event) || !isInteger(event.id)) {
      return undefined;
    }
    const id = BigInt(event.id);
    if (typeof event.error === "string") {
      events.push({ id, row: null, error: event.error });
    } else {
      events.push({ id, row: event.row as Row });
    }
  }
  return { events, cursor, more: more === true, leaseMs: typeof leaseMs === "number" ? leaseMs : 0 };
}
