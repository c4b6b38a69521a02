// JSON.parse rounds numbers, and cannot show their text. So one pass over the bytes first wraps each
// number that might lose a digit, 1.50 as [1e999,"1.50"], and the wrappers are replaced afterwards.
// No data looks like a wrapper, since a number with an exponent is itself wrapped.

import { Decimal, exactNumber } from "./decimal.js";

/**
 * A value in a row. A number is a `number` if that prints every digit as PostgreSQL wrote it.
 * Otherwise it is a `bigint` if it is an integer, and else a {@link Decimal}.
 */
export type Json = null | boolean | number | bigint | Decimal | string | readonly Json[] | Row;

/** A row, by its columns' names. */
export interface Row {
  readonly [column: string]: Json;
}

export function isRow(value: Json | undefined): value is Row {
  return typeof value === "object" && value !== null && !isList(value) && !(value instanceof Decimal);
}

export const isList = Array.isArray as (value: Json | undefined) => value is readonly Json[];

export function isInteger(value: Json | undefined): value is number | bigint {
  return typeof value === "bigint" || Number.isInteger(value);
}

const enum Byte {
  Newline = 0x0a,
  Quote = 0x22,
  Plus = 0x2b,
  Comma = 0x2c,
  Minus = 0x2d,
  Point = 0x2e,
  Zero = 0x30,
  Nine = 0x39,
  UpperE = 0x45,
  Open = 0x5b,
  Backslash = 0x5c,
  Close = 0x5d,
  LowerE = 0x65,
}

/** A `number` gives back any 15 digits. */
const safeLength = 15;
const wrapperOpening = new TextEncoder().encode('[1e999,"');
/** The most that wrapping makes of one byte: 1.0 has 3 bytes, and 13 when wrapped. */
const maxGrowth = 5;
const scratch = new Uint8Array(1 << 20);
const decoder = new TextDecoder();

/** Parses one JSON text. It returns undefined if that is malformed, since a parser's message would quote a row. */
export function parse(bytes: Uint8Array): Json | undefined {
  const values = parseList(bytes, Byte.Newline);
  return values?.length === 1 ? values[0] : undefined;
}

/** Like {@link parse}, for one JSON text a line. The last has no newline. */
export function parseLines(bytes: Uint8Array): Json[] | undefined {
  return parseList(bytes, Byte.Comma);
}

function parseList(bytes: Uint8Array, newline: Byte): Json[] | undefined {
  const room = bytes.length * maxGrowth + 2;
  const out = room <= scratch.length ? scratch : new Uint8Array(room);
  const length = wrap(bytes, out, newline);
  try {
    const values = JSON.parse(decoder.decode(out.subarray(0, length))) as Json[];
    if (length > bytes.length + 2) {
      unwrap(values);
    }
    return values;
  } catch {
    return undefined;
  }
}

/** Copies the bytes into brackets, wrapping numbers and replacing newlines, and returns the new length. */
function wrap(bytes: Uint8Array, out: Uint8Array, newline: Byte): number {
  const end = bytes.length;
  let length = 0;
  out[length++] = Byte.Open;
  for (let at = 0; at < end; ) {
    let byte = bytes[at];
    if (byte === Byte.Quote) {
      out[length++] = bytes[at++];
      while (at < end && (byte = out[length++] = bytes[at++]) !== Byte.Quote) {
        if (byte === Byte.Backslash && at < end) {
          out[length++] = bytes[at++];
        }
      }
    } else if (byte === Byte.Minus || (byte >= Byte.Zero && byte <= Byte.Nine)) {
      const start = at;
      let point = -1;
      let exponent = false;
      for (; at < end; at++) {
        byte = bytes[at];
        if (byte === Byte.Point) {
          point = at;
        } else if (byte === Byte.LowerE || byte === Byte.UpperE) {
          exponent = true;
        } else if ((byte < Byte.Zero || byte > Byte.Nine) && byte !== Byte.Minus && byte !== Byte.Plus) {
          break;
        }
        out[length++] = byte;
      }
      if (exponent || at - start > safeLength || (point >= 0 && losesZeros(bytes, point, at))) {
        length = wrapNumber(bytes, start, at, out, length - (at - start));
      }
    } else {
      out[length++] = byte === Byte.Newline ? newline : byte;
      at++;
    }
  }
  out[length++] = Byte.Close;
  return length;
}

/** A `number` prints 1.50 as 1.5, and 0.0000001 as 1e-7. */
function losesZeros(bytes: Uint8Array, point: number, end: number): boolean {
  return bytes[end - 1] === Byte.Zero || (end - point > 7 && bytes[point + 6] === Byte.Zero);
}

function wrapNumber(bytes: Uint8Array, start: number, end: number, out: Uint8Array, length: number): number {
  for (let at = 0; at < wrapperOpening.length; at++) {
    out[length++] = wrapperOpening[at];
  }
  for (let at = start; at < end; at++) {
    out[length++] = bytes[at];
  }
  out[length++] = Byte.Quote;
  out[length++] = Byte.Close;
  return length;
}

/** It does not recurse, since a row may be nested more deeply than the stack allows. */
function unwrap(values: Json[]): void {
  const pending: (Json[] | Record<string, Json>)[] = [values];
  for (let parent = pending.pop(); parent; parent = pending.pop()) {
    if (Array.isArray(parent)) {
      for (let i = 0; i < parent.length; i++) {
        const child = parent[i];
        if (isWrapper(child)) {
          parent[i] = exactNumber(child[1]);
        } else if (typeof child === "object" && child !== null) {
          pending.push(child as Json[]);
        }
      }
    } else {
      for (const name in parent) {
        const child = parent[name];
        if (isWrapper(child)) {
          parent[name] = exactNumber(child[1]); // an own property, even if it is __proto__
        } else if (typeof child === "object" && child !== null) {
          pending.push(child as Json[]);
        }
      }
    }
  }
}

function isWrapper(value: Json): value is [number, string] {
  return isList(value) && value.length === 2 && value[0] === Infinity;
}
