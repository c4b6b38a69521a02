// JSON.parse rounds numbers, and cannot show their text. So one pass over the bytes first wraps each
// number that might lose a digit, 1.50 as [1e999,"1.50"], and the wrappers are replaced afterwards.
// No data looks like a wrapper, since a number with an exponent is itself wrapped.

import { exactNumber } from "./decimal.js";
import { isList } from "./json.js";
import type { Json } from "./json.js";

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
  OpenList = 0x5b,
  Backslash = 0x5c,
  CloseList = 0x5d,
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
  const values = new Gatherer(bytes, Byte.Newline).parse();
  return values?.length === 1 ? values[0] : undefined;
}

/** Like {@link parse}, for one JSON text a line. The last has no newline. */
export function parseLines(bytes: Uint8Array): Json[] | undefined {
  return new Gatherer(bytes, Byte.Comma).parse();
}

/** Copies the values in some bytes into one list, for one call of JSON.parse. Only one may be in use at a time. */
class Gatherer {
  private readonly out: Uint8Array;
  private length = 0;
  private wrapped = false;

  /** `newline` is what a newline is copied as. */
  constructor(private readonly bytes: Uint8Array, private readonly newline: Byte) {
    const room = bytes.length * maxGrowth + 2;
    this.out = room <= scratch.length ? scratch : new Uint8Array(room);
  }

  parse(): Json[] | undefined {
    const { bytes, out } = this;
    out[this.length++] = Byte.OpenList;
    for (let at = 0; at < bytes.length; ) {
      const byte = bytes[at];
      if (byte === Byte.Quote) {
        at = this.string(at);
      } else if (byte === Byte.Minus || (byte >= Byte.Zero && byte <= Byte.Nine)) {
        at = this.number(at);
      } else {
        out[this.length++] = byte === Byte.Newline ? this.newline : byte;
        at++;
      }
    }
    out[this.length++] = Byte.CloseList;
    try {
      const values = JSON.parse(decoder.decode(out.subarray(0, this.length))) as Json[];
      if (this.wrapped) {
        unwrap(values);
      }
      return values;
    } catch {
      return undefined;
    }
  }

  private string(at: number): number {
    const { bytes, out } = this;
    const end = bytes.length;
    let { length } = this;
    out[length++] = bytes[at++];
    for (let byte = 0; byte !== Byte.Quote && at < end; ) {
      byte = out[length++] = bytes[at++];
      if (byte === Byte.Backslash && at < end) {
        out[length++] = bytes[at++];
      }
    }
    this.length = length;
    return at;
  }

  private number(start: number): number {
    const { bytes, out } = this;
    let { length } = this;
    let at = start;
    let point = -1;
    let exponent = false;
    for (; at < bytes.length; at++) {
      const byte = bytes[at];
      if (byte < Byte.Zero || byte > Byte.Nine) {
        if (byte === Byte.Point) {
          point = at;
        } else if (byte === Byte.LowerE || byte === Byte.UpperE) {
          exponent = true;
        } else if (byte !== Byte.Minus && byte !== Byte.Plus) {
          break;
        }
      }
      out[length++] = byte;
    }
    // A `number` prints 1.50 as 1.5, and 0.0000001 as 1e-7.
    const losesZeros = point >= 0 && (bytes[at - 1] === Byte.Zero || (at - point > 7 && bytes[point + 6] === Byte.Zero));
    this.length = exponent || losesZeros || at - start > safeLength ? this.wrap(start, at) : length;
    return at;
  }

  /** Copies a number again, in a wrapper, and returns the new length. */
  private wrap(start: number, end: number): number {
    const { bytes, out } = this;
    let { length } = this;
    for (let at = 0; at < wrapperOpening.length; at++) {
      out[length++] = wrapperOpening[at];
    }
    for (let at = start; at < end; at++) {
      out[length++] = bytes[at];
    }
    out[length++] = Byte.Quote;
    out[length++] = Byte.CloseList;
    this.wrapped = true;
    return length;
  }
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
