import type { CommonOptions, SubscriptionOptions } from "./options.js";

export const maxLimit = 10_000;
export const neverRuns = "is a generator, which nothing would run; use a plain or async function";
const maxNameBytes = 255;
const maxTimeoutMs = 3_600_000;

type Kind = "string" | "number" | "boolean" | "function" | "object" | "array" | "AbortSignal";

export const commonKinds: Record<keyof CommonOptions, Kind> = {
  name: "string",
  tables: "array",
  scopes: "array",
  token: "string",
  timeoutMs: "number",
  signal: "AbortSignal",
  log: "function",
  fetch: "function",
};

const subscriptionKinds: Record<keyof SubscriptionOptions, Kind> = {
  ...commonKinds,
  apply: "function",
  load: "function",
  loadSnapshot: "function",
  from: "string",
  consumer: "string",
  reloadWhenAhead: "boolean",
  limit: "number",
  pack: "boolean",
  ordered: "boolean",
};

export function demand(holds: unknown, otherwise: string): asserts holds {
  if (!holds) {
    throw new TypeError(otherwise);
  }
}

function kindOf(value: unknown): string {
  if (value === null) {
    return "null";
  }
  if (value instanceof AbortSignal) {
    return "AbortSignal";
  }
  return Array.isArray(value) ? "array" : typeof value;
}

/** It also refuses an unknown option: `scope` for `scopes` would otherwise deliver every tenant's rows. */
export function checkKinds(options: object, kinds: Record<string, Kind>): void {
  demand(kindOf(options) === "object", `the options must be a plain object, not ${kindOf(options)}`);
  // Options are copied, which would lose a class's methods. The test also holds for an object of another realm, as under Jest.
  demand(Object.getPrototypeOf(Object.getPrototypeOf(options) ?? options) === null, "the options must be a plain object, not an instance of a class");
  for (const [name, value] of Object.entries(options)) {
    demand(Object.hasOwn(kinds, name), `there is no option "${name}"; choose from ${Object.keys(kinds).join(", ")}`);
    demand(value === undefined || kindOf(value) === kinds[name], `the option ${name} must be of type ${kinds[name]}, not ${kindOf(value)}`);
    demand(!Object.prototype.toString.call(value).endsWith("GeneratorFunction]"), `the option ${name} ${neverRuns}`);
  }
}

export function checkSubscription<R>(feed: string, options: SubscriptionOptions<R>): void {
  demand(isText(feed) && feed !== "", 'the feed needs a name, as the sidecar\'s --feed gives it, such as "gapless.changes"');
  checkSegment("feed", feed);
  checkKinds(options, subscriptionKinds);
  const { name, consumer, from, limit = maxLimit, timeoutMs = 1, tables = [], scopes = [] } = options;
  const loads = options.load ?? options.loadSnapshot;
  demand(options.apply, "the option apply is missing; give a function that takes each batch");
  demand(!(options.load && options.loadSnapshot), "both load and loadSnapshot are given; keep one");
  demand(from !== "", "from is empty; give a stored cursor, or leave it out");
  demand(!loads || (from !== "now" && from !== "oldest"), "a subscription that loads starts where its load ends; leave out from");
  demand(loads || !options.reloadWhenAhead, "reloadWhenAhead needs a way to reload; give load or loadSnapshot");
  demand(Number.isInteger(limit) && limit >= 1 && limit <= maxLimit, `limit is ${limit}; give a whole number from 1 to ${maxLimit}`);
  demand(timeoutMs > 0 && timeoutMs <= maxTimeoutMs, `timeoutMs is ${timeoutMs}; give a time above zero, and of at most an hour`);
  demand(!(options.ordered && name), "writers cannot wait for an ordered subscription, which one open id holds up; leave out name or ordered");
  // A list of tenants that came out empty must not stand for all of them.
  demand(!options.tables || tables.length > 0, "tables is empty; name some, or leave it out for all");
  demand(!options.scopes || scopes.length > 0, "scopes is empty; name some, or leave it out for all");
  demand(tables.every(isText), "each table must be a string of valid text, with no zero byte");
  demand(
    scopes.every((scope) => isText(scope) || typeof scope === "bigint" || Number.isSafeInteger(scope)),
    "each scope must be a string of valid text, a bigint or a safe integer",
  );
  if (name !== undefined) {
    checkName("subscriber", name);
  }
  if (consumer !== undefined) {
    checkName("consumer", consumer);
  }
}

export function checkSync(options: object): void {
  checkKinds(options, { signal: "AbortSignal" });
}

function isText(value: unknown): boolean {
  return typeof value === "string" && !/[\0\p{Cs}]/u.test(value);
}

/** A name must survive being listed in gapless.wait. */
function checkName(role: string, name: string): void {
  const bytes = new TextEncoder().encode(name).length;
  demand(bytes >= 1 && bytes <= maxNameBytes, `a ${role}'s name has from 1 to ${maxNameBytes} bytes, not ${bytes}`);
  demand(!/^(all|off)$/i.test(name), `"${name}" is a value of gapless.wait and cannot name a ${role}; choose another name`);
  demand(
    !/[,\p{Cc}\p{Cs}]/u.test(name) && name.trim() === name,
    `${JSON.stringify(name)} cannot name a ${role}; leave out commas, control characters and outer spaces`,
  );
  checkSegment(role, name);
}

/** fetch resolves these two in a path, however they are escaped. */
function checkSegment(role: string, name: string): void {
  demand(name !== "." && name !== "..", `"${name}" cannot name a ${role} in a URL; choose another name`);
}
