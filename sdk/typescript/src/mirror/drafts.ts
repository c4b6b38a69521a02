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
  private readonly holdsAll: boolean;

  constructor(tables: readonly string[], indexes: NonNullable<MirrorOptions["indexes"]>, private readonly watched: boolean) {
    this.holdsAll = tables.length === 0;
    const indexed = new Map(Object.entries(indexes));
    for (const name of [...tables, ...indexed.keys()]) {
      this.add(name, indexed.get(name));
    }
    this.view = new Instant(this.versions, this.holdsAll);
  }

  clear(): void {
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
        this.versions.set(table.name, committed.version);
        changes.set(table.name, committed.changes);
      }
      this.dirty.clear();
      this.view = new Instant(this.versions, this.holdsAll);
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
    const table = typeof name === "string" && (this.tables.get(name) ?? (this.holdsAll && this.add(name)));
    if (!table) {
      throw new RowError(typeof name === "string" ? name : "with no name", `it is not one of the mirror's; ${notTracked}`);
    }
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
