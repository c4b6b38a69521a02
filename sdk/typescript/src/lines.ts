import { exactNumber } from "./decimal.js";
import { isList, isRow } from "./json.js";
import type { Json, Row } from "./json.js";
import { parse, parseLines } from "./parser.js";

/** What the lines of one table share: everything but the values of the key and of the columns. */
interface Layout {
  readonly table: string;
  readonly keyLength: number;
  readonly columns: readonly string[];
  /** It has each column as its own property, so assigning to __proto__ in a copy sets just that column. */
  readonly blank: Row;
  /** It matches one line, with {@link scalar} for each value. */
  readonly pattern: RegExp;
}

const unescaped = String.raw`[^"\\\0-\x1f]*`;
const digits = String.raw`-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?`;
/** Escapes are counted because each takes room on the matcher's stack. */
const escaped = String.raw`"${unescaped}(?:\\(?:["\\/bfnrt]|u[\da-fA-F]{4})${unescaped}){1,1000}"`;
/** One of its groups is set: for a plain string, for an integer that a `number` holds, or for any other value that is not nested. */
const scalar = String.raw`(?:"(${unescaped})"|(0|-?[1-9]\d{0,14})(?=[,\]}])|(${digits}|null|true|false|${escaped}))`;
const groupsPerValue = 3;
const zero = "0".charCodeAt(0);
/** A pattern for more takes longer to compile than it saves. */
const maxValues = 100;

const decoder = new TextDecoder();
const encoder = new TextEncoder();

/**
 * Parses the lines of a snapshot. JSON.parse spends most of its time on names, which each line of a table repeats. So lines
 * that are written exactly like an earlier one, but for their values, have only those read. The result is the same.
 * Its strings may share memory with the text of the lines that came with them.
 */
export class LineParser {
  private layout?: Layout;

  /** As {@link parseLines}. */
  parse(bytes: Uint8Array): Json[] | undefined {
    const lines: Json[] = [];
    let rest = readAlike(this.layout, decoder.decode(bytes), lines);
    if (rest !== undefined) {
      // Most often a table begins here, and its first line shows the layout of the others.
      const end = rest.indexOf("\n");
      this.layout = end < 0 ? undefined : layoutOf(parse(encoder.encode(rest.slice(0, end))));
      rest = readAlike(this.layout, rest, lines);
    }
    const others = rest === undefined ? [] : parseLines(lines.length > 0 ? encoder.encode(rest) : bytes);
    return others && lines.concat(others);
  }
}

function layoutOf(line: Json | undefined): Layout | undefined {
  if (!isRow(line) || typeof line.table !== "string" || !isList(line.key) || !isRow(line.row)) {
    return undefined;
  }
  const { table, key } = line;
  const values = [...key, ...Object.values(line.row)];
  if (values.length > maxValues || values.some((value) => isList(value) || isRow(value))) {
    return undefined;
  }
  const columns = Object.keys(line.row);
  const gap = "\0"; // JSON.stringify never writes it
  const fields = columns.map((column) => `${JSON.stringify(column)}:${gap}`).join();
  const text = `{"table":${JSON.stringify(table)},"key":[${key.map(() => gap).join(", ")}],"row":{${fields}}}`;
  return {
    table,
    keyLength: key.length,
    columns,
    // Rows that are copied from an object of JSON.parse take less memory than those of an object that has grown.
    blank: JSON.parse(`{${fields.replaceAll(gap, "null")}}`) as Row,
    pattern: new RegExp(`${text.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&").split(gap).join(scalar)}(?:\n|$)`, "y"),
  };
}

/** Adds the leading lines that have the layout. It returns the other lines, if there are any. */
function readAlike(layout: Layout | undefined, text: string, lines: Json[]): string | undefined {
  if (!layout) {
    return text;
  }
  const { table, keyLength, columns, blank, pattern } = layout;
  let end = (pattern.lastIndex = 0);
  for (let match = pattern.exec(text); match; match = pattern.exec(text)) {
    let group = 1;
    const key = new Array<Json>(keyLength);
    for (let i = 0; i < keyLength; i++, group += groupsPerValue) {
      key[i] = valueAt(match, group);
    }
    const row = { ...blank };
    for (let i = 0; i < columns.length; i++, group += groupsPerValue) {
      row[columns[i]] = valueAt(match, group);
    }
    lines.push({ table, key, row });
    end = pattern.lastIndex;
  }
  return end === 0 || text[end - 1] === "\n" ? text.slice(end) : undefined;
}

function valueAt(match: readonly (string | undefined)[], group: number): Json {
  const integer = match[group + 1];
  return integer === undefined ? match[group] ?? otherScalar(match[group + 2] ?? "") : smallInteger(integer);
}

/** `Number` calls into the engine for each new string, which takes longer than this loop. */
function smallInteger(text: string): number {
  const negative = text[0] === "-";
  let value = 0;
  for (let i = Number(negative); i < text.length; i++) {
    value = value * 10 + (text.charCodeAt(i) - zero);
  }
  return negative ? -value : value;
}

function otherScalar(text: string): Json {
  return /^[-\d]/.test(text) ? exactNumber(text) : (JSON.parse(text) as Json);
}
