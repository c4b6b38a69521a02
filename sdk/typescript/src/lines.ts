import { isList, isRow } from "./json.js";
import type { Json, Row } from "./json.js";
import { parseBetween, parseLines } from "./parser.js";

/** What the lines of one table share: everything but the values of the key and of the columns. */
interface Layout {
  readonly table: string;
  readonly keyLength: number;
  readonly columns: readonly string[];
  /** It has each column as its own property, so assigning to __proto__ in a copy sets just that column. */
  readonly blank: Row;
  /** The text before, between and after the values. */
  readonly pieces: readonly Uint8Array[];
}

/**
 * Parses the lines of a snapshot. JSON.parse spends most of its time on names, which each line of a table repeats. So lines
 * that are written exactly like an earlier one, but for their values, have only those parsed. The result is the same.
 */
export class LineParser {
  private layout?: Layout;

  /** As {@link parseLines}. */
  parse(bytes: Uint8Array): Json[] | undefined {
    let lines: Json[] = [];
    if (this.layout) {
      const { values, rest } = parseBetween(bytes, this.layout.pieces);
      if (!values) {
        return undefined;
      }
      lines = fill(this.layout, values);
      if (rest > bytes.length) {
        return lines;
      }
      bytes = bytes.subarray(rest);
    }
    const others = parseLines(bytes);
    this.layout = layoutOf(others?.at(-1));
    return others && lines.concat(others);
  }
}

function layoutOf(line: Json | undefined): Layout | undefined {
  if (!isRow(line) || typeof line.table !== "string" || !isList(line.key) || !isRow(line.row)) {
    return undefined;
  }
  const { table, key } = line;
  const columns = Object.keys(line.row);
  const gap = "\0"; // JSON.stringify never writes it
  const fields = columns.map((column) => `${JSON.stringify(column)}:${gap}`);
  const text = `{"table":${JSON.stringify(table)},"key":[${key.map(() => gap).join()}],"row":{${fields.join()}}}`;
  const encoder = new TextEncoder();
  return {
    table,
    keyLength: key.length,
    columns,
    // Rows that are copied from an object of JSON.parse take less memory than those of an object that has grown.
    blank: JSON.parse(`{${fields.join().replaceAll(gap, "null")}}`) as Row,
    pieces: text.split(gap).map((piece) => encoder.encode(piece)),
  };
}

function fill({ table, keyLength, columns, blank }: Layout, values: readonly Json[]): Json[] {
  const lines: Json[] = [];
  for (let at = 0; at < values.length; ) {
    const key = values.slice(at, (at += keyLength));
    const row = { ...blank };
    for (let i = 0; i < columns.length; i++) {
      row[columns[i]] = values[at++];
    }
    lines.push({ table, key, row });
  }
  return lines;
}
