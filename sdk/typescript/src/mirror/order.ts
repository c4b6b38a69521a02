import { Decimal, compareNumbers } from "../decimal.js";
import { isList, isRow } from "../json.js";
import type { Json, Row } from "../json.js";

const enum Rank {
  Null,
  Boolean,
  Number,
  String,
  List,
  Object,
}

/** Orders keys and index values. Numbers of every type go by value, and never equal a string. */
export function compare(a: Json, b: Json): number {
  if (typeof a === "number" && typeof b === "number") {
    return a - b;
  }
  if (typeof a === "string" && typeof b === "string") {
    return a < b ? -1 : Number(a !== b);
  }
  if (typeof a === "bigint" && typeof b === "bigint") {
    return a < b ? -1 : Number(a !== b);
  }
  return isList(a) && isList(b) ? compareLists(a, b) : compareOthers(a, b);
}

function compareLists(a: readonly Json[], b: readonly Json[]): number {
  for (let i = 0; i < a.length && i < b.length; i++) {
    const order = compare(a[i], b[i]);
    if (order !== 0) {
      return order;
    }
  }
  return a.length - b.length;
}

function compareOthers(a: Json, b: Json): number {
  const rank = rankOf(a);
  if (rank !== rankOf(b)) {
    return rank - rankOf(b);
  }
  if (rank === Rank.Number) {
    return compareNumbers(a as Decimal, b as Decimal);
  }
  return rank === Rank.Object ? compareLists(sortedEntries(a as Row), sortedEntries(b as Row)) : Number(a) - Number(b);
}

function sortedEntries(object: Row): Json[] {
  return Object.entries(object).sort(compareLists);
}

function rankOf(value: Json): Rank {
  switch (typeof value) {
    case "boolean":
      return Rank.Boolean;
    case "string":
      return Rank.String;
    case "object":
      if (value === null) {
        return Rank.Null;
      }
      if (value instanceof Decimal) {
        return Rank.Number;
      }
      return isList(value) ? Rank.List : Rank.Object;
    default:
      return Rank.Number;
  }
}

/** Refuses what would find the wrong row or none, such as NaN, a Date, or an integer that has already been rounded. */
export function checkOrderable(value: Json): void {
  if (typeof value === "number") {
    if (!(Math.abs(value) <= Number.MAX_SAFE_INTEGER)) {
      throw new RangeError("a key or an index value is NaN, or too large for a number to keep its digits; give a bigint");
    }
  } else if (isList(value)) {
    for (const part of value) {
      checkOrderable(part);
    }
  } else if (isRow(value) && Object.getPrototypeOf(value) === Object.prototype) {
    Object.values(value).forEach(checkOrderable);
  } else if (!(value === null || value instanceof Decimal || ["string", "bigint", "boolean"].includes(typeof value))) {
    throw new TypeError("a key or an index value must be a string, a number, a bigint, a Decimal, a boolean, null, or a list of those");
  }
}

/** A key of one column is kept as its value. One whose value is a list stays wrapped, or it could pass for several columns. */
export function plainKey(key: Json): Json {
  return isList(key) && key.length === 1 && !isList(key[0]) ? key[0] : key;
}

/** Reports whether two values are written alike, but for the order of fields. It does not recurse, since rows can be nested deeply. */
export function same(first: Json | undefined, second: Json | undefined): boolean {
  const pending = [[first, second]];
  for (let pair = pending.pop(); pair; pair = pending.pop()) {
    const [a, b] = pair;
    if (a === b) {
      continue;
    }
    if (typeof a !== "object" || typeof b !== "object" || !a || !b || rankOf(a) !== rankOf(b)) {
      return false;
    }
    const names = Object.keys(a);
    if (names.length !== Object.keys(b).length || !names.every((name) => Object.hasOwn(b, name))) {
      return false;
    }
    names.forEach((name) => pending.push([(a as Row)[name], (b as Row)[name]]));
  }
  return true;
}
