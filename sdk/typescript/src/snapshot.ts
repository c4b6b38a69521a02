import { toError } from "./errors.js";
import { concat, notGapless } from "./exchange.js";
import type { Exchange } from "./exchange.js";
import { isList, isRow } from "./json.js";
import type { Json } from "./json.js";
import { LineParser } from "./lines.js";
import type { Snapshot, SnapshotRow } from "./options.js";

const newline = 0x0a;
/** The status of the errors that can end a snapshot and that asking again does not mend. Any other is taken for 503. */
const statuses = new Map<unknown, number>([["bad_request", 400], ["unauthorized", 401], ["forbidden", 403], ["unknown_feed", 404]]);

/** Reads one answer of /snapshot. */
export class SnapshotReader implements Snapshot {
  /** Set once the loader has had every row. */
  cursor?: string;
  /** Set if the answer has ended in any other way. */
  failure?: Error;
  tables?: readonly string[];
  private closing?: string;
  private count = 0;
  /** The bytes that have come since the last newline. */
  private partial: Uint8Array[] = [];
  private readonly parser = new LineParser();
  private readonly unread = this.read();

  constructor(private readonly exchange: Exchange) {}

  async *[Symbol.asyncIterator](): AsyncGenerator<SnapshotRow, void, undefined> {
    for await (const page of this.unread) {
      yield* page;
    }
  }

  pages(): AsyncIterable<readonly SnapshotRow[]> {
    return this.unread;
  }

  private async *read(): AsyncGenerator<readonly SnapshotRow[]> {
    try {
      while (this.closing === undefined) {
        yield this.rowsAmong(await this.nextLines());
      }
      this.cursor = this.closing;
    } catch (error) {
      this.failure = toError(error);
      throw error;
    }
  }

  /** Only a line that began in an earlier chunk is copied together. The others are parsed where they are. */
  private async nextLines(): Promise<Json[]> {
    for (;;) {
      const chunk = await this.exchange.read();
      if (!chunk) {
        return this.parse(concat(this.partial.splice(0)));
      }
      const [first, last] = [chunk.indexOf(newline), chunk.lastIndexOf(newline)];
      this.partial.push(first < 0 ? chunk : chunk.subarray(0, first));
      if (first >= 0) {
        const lines = this.parse(concat(this.partial));
        this.partial = [chunk.subarray(last + 1)];
        return last > first ? lines.concat(this.parse(chunk.subarray(first + 1, last))) : lines;
      }
    }
  }

  private parse(bytes: Uint8Array): Json[] {
    const lines = this.parser.parse(bytes);
    if (!lines?.length) {
      throw this.broken(`the snapshot broke off after ${this.count} rows`);
    }
    return lines;
  }

  /** Returns the lines that are rows. It notes the closing line's cursor. */
  private rowsAmong(lines: Json[]): SnapshotRow[] {
    const last = lines.findIndex((line) => !isRow(line) || line.row === undefined);
    const rows = last < 0 ? lines : lines.slice(0, last);
    this.count += rows.length;
    if (last >= 0) {
      this.closing = this.closingCursor(lines[last]);
    }
    return rows as SnapshotRow[];
  }

  private closingCursor(line: Json): string {
    if (isRow(line) && isRow(line.error)) {
      throw this.exchange.refusal(statuses.get(line.error.code) ?? 503, line);
    }
    if (!isRow(line) || typeof line.cursor !== "string" || line.cursor === "") {
      throw this.broken(notGapless);
    }
    if ((line.rows ?? 0) !== this.count) {
      throw this.broken(`the snapshot has ${Number(line.rows)} rows, but ${this.count} arrived`);
    }
    this.tables = isList(line.tables) ? line.tables.map(String) : undefined;
    return line.cursor;
  }

  private broken(problem: string): Error {
    return new Error(this.exchange.blame(problem));
  }
}
