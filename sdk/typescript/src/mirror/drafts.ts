import { ReloadError, RowError, toError } from "../errors.js";
import { frozen, isList, isRow } from "../json.js";
import type { Json, Row } from "../json.js";
import type { FeedEvent, SnapshotRow } from "../options.js";
import type { Change, Index, MirrorOptions } from "./options.js";
import { plainKey } from "./order.js";
import { TableDraft } from "./table.js";
import type { RowChange } from "./table.js";
import { Instant } from "./view.js";
import type { TableVersion, View } from "./view.js";

const notTracked = "check that the feed is from gapless track";

/** The next version of all of a mirror's tables. They become visible together. */
export class Drafts {
  /** The latest version that was published. */
  view: View;
  private versions = new Map<string, TableVersion>();
  private readonly tables = new Map<string, TableDraft>();
  /** The tables that were written since then. */
  private readonly dirty = new Set<TableDraft>();
  /** The tables that the sidecar has named since the last load began. Only these are in the next view. */
  private readonly tracked = new Set<string>();
  /** The tables that the options name. */
  private readonly needed: readonly string[];

  constructor(private readonly filter: readonly string[], indexes: NonNullable<MirrorOptions["indexes"]>, private readonly watched: boolean) {
    const indexed = new Map(Object.entries(indexes));
    this.needed = [...filter, ...indexed.keys()];
    for (const name of this.needed) {
      this.add(name, indexed.get(name));
    }
    this.view = new Instant(this.versions);
  }

  clear(): void {
    this.tracked.clear();
    for (const table of this.tables.values()) {
      table.clear();
      this.dirty.add(table);
    }
  }

  load(rows: readonly SnapshotRow[]): void {
    let table: TableDraft | undefined;
    for (const { table: name, key, row, error } of rows) {
      if (table?.name !== name) {
        table = this.toWrite(name);
      }
      if (error !== undefined) {
        throw new RowError(name, `key [${String(key).slice(0, 200)}]: ${error}; exclude that column, or change the row`);
      }
      table.put(keyOf(table, key), rowOf(table, row));
    }
  }

  /** Ends a load with the snapshot's list of tables. A sidecar that sends none has still checked the filter. */
  loaded(tables = this.filter): void {
    tables.forEach((name) => this.toWrite(name));
    const unknown = this.needed.find((name) => !this.tracked.has(name));
    if (unknown !== undefined) {
      throw new RowError(unknown, `it is not tracked; run gapless track on it, or name one of [${[...this.tracked].join(", ")}]`);
    }
  }

  apply(events: readonly FeedEvent[]): void {
    for (const event of events) {
      if (event.error !== undefined) {
        throw new ReloadError(`event ${event.id}: ${event.error}`);
      }
      try {
        this.change(event.row);
      } catch (cause) {
        throw new ReloadError(`event ${event.id}: ${toError(cause).message}`, { cause });
      }
    }
  }

  /** Makes the drafts the new view, and returns what has changed if the mirror is watched. */
  publish(): Iterable<Change> {
    const changes = new Map<string, Iterable<RowChange>>();
    if (this.dirty.size > 0) {
      this.versions = new Map(this.versions);
      for (const table of this.dirty) {
        const committed = table.commit();
        if (this.tracked.has(table.name)) {
          this.versions.set(table.name, committed.version);
        } else {
          this.versions.delete(table.name);
        }
        changes.set(table.name, committed.changes);
      }
      this.dirty.clear();
      this.view = new Instant(this.versions);
    }
    return describe(changes, this.view);
  }

  private change({ table: name, op, key, data }: Row): void {
    const table = this.toWrite(name);
    if (op === "insert" || op === "update") {
      table.put(keyOf(table, key), rowOf(table, data));
    } else if (op === "delete") {
      table.delete(keyOf(table, key));
    } else if (op === "truncate") {
      table.clear();
    } else {
      throw new RowError(table.name, `the kind of change is unknown; ${notTracked}`);
    }
  }

  private toWrite(name: Json): TableDraft {
    const table = typeof name === "string" && (this.tables.get(name) ?? (this.filter.length === 0 && this.add(name)));
    if (!table) {
      throw new RowError(typeof name === "string" ? name : "with no name", `it is not one of the mirror's; ${notTracked}`);
    }
    this.tracked.add(table.name);
    this.dirty.add(table);
    return table;
  }

  private add(name: string, indexes: Readonly<Record<string, Index>> = {}): TableDraft {
    const table = new TableDraft(name, indexes, this.watched);
    this.tables.set(name, table);
    return table;
  }
}

function keyOf(table: TableDraft, key: Json | undefined): Json {
  if (!isList(key)) {
    throw new RowError(table.name, `a row has no key; ${notTracked}`);
  }
  return plainKey(key);
}

function rowOf(table: TableDraft, row: Json | undefined): Row {
  if (!isRow(row)) {
    throw new RowError(table.name, `a row has no columns; ${notTracked}`);
  }
  return row;
}

function* describe(changes: Map<string, Iterable<RowChange>>, view: View): Generator<Change> {
  for (const [table, rows] of changes) {
    for (const [key, old, now] of rows) {
      yield { table, key: frozen(key), old: frozen(old), new: frozen(now), view };
    }
  }
}
