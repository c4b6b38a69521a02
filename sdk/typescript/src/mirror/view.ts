import { frozen } from "../json.js";
import type { Json, Row } from "../json.js";
import type { AnyTables, TableName } from "./options.js";
import { checkOrderable, compare, plainKey } from "./order.js";
import type { Tree } from "./tree.js";

/**
 * All of a mirror's tables at one instant. It never changes, so take a new one for each request. Its rows are shared, and so are frozen.
 *
 * Keys and index values are ordered by value, and strings by their UTF-16 code units. 5 and 5n are the same, and "5" is another.
 */
export interface View<Tables = AnyTables> {
  /** The tables that the mirror holds, including empty ones. Reading any other throws a `RangeError`. */
  readonly tables: readonly TableName<Tables>[];
  /** Returns the row with the primary key. A key of several columns is a list of their values. One column that holds a list is `[list]`. */
  get<T extends TableName<Tables>>(table: T, key: Json): Readonly<Tables[T]> | undefined;
  /** Returns every row, in the order of the keys. */
  all<T extends TableName<Tables>>(table: T): Readonly<Tables[T]>[];
  /** Returns the number of rows. */
  count(table: TableName<Tables>): number;
  /** Returns the rows that have the value in the index, in the order of their keys. */
  find<T extends TableName<Tables>>(table: T, index: string, value: Json): Readonly<Tables[T]>[];
  /** Returns the rows whose value in the index is `from` or above, in the order of the values, and at most `limit` of them. */
  ascend<T extends TableName<Tables>>(table: T, index: string, from: Json, limit?: number): Readonly<Tables[T]>[];
}

export interface TableVersion {
  readonly rows: Tree<Row>;
  /** The keys of each are pairs of a value and a primary key, so a value that many rows share is nothing special. */
  readonly indexes: ReadonlyMap<string, Tree<Row>>;
}

/** A row is frozen when it is first handed out, which spares a load that work. */
export class Instant implements View {
  readonly #versions: ReadonlyMap<string, TableVersion>;

  constructor(versions: ReadonlyMap<string, TableVersion>) {
    this.#versions = versions;
  }

  get tables(): string[] {
    return [...this.#versions.keys()];
  }

  get(table: string, key: Json): Row | undefined {
    checkOrderable(key);
    return frozen(this.#table(table).rows.get(plainKey(key)));
  }

  all(table: string): Row[] {
    const rows: Row[] = [];
    this.#table(table).rows.each((row) => void rows.push(frozen(row)));
    return rows;
  }

  count(table: string): number {
    return this.#table(table).rows.size;
  }

  find(table: string, index: string, value: Json): Row[] {
    return this.#scan(table, index, value, (found) => compare(found, value) === 0);
  }

  ascend(table: string, index: string, from: Json, limit = Infinity): Row[] {
    return this.#scan(table, index, from, (_, count) => count < limit);
  }

  #scan(table: string, name: string, from: Json, wanted: (value: Json, count: number) => boolean): Row[] {
    checkOrderable(from);
    const index = this.#table(table).indexes.get(name);
    if (!index) {
      throw new RangeError(`table ${table} has no index ${name}; add it to the option indexes`);
    }
    const rows: Row[] = [];
    index.each((row, pair) => wanted((pair as Json[])[0], rows.length) && rows.push(frozen(row)) > 0, [from]);
    return rows;
  }

  #table(table: string): TableVersion {
    const version = this.#versions.get(table);
    if (!version) {
      throw new RangeError(`the mirror does not hold table ${table}, only [${this.tables.join(", ")}]; track it, and add it to the option tables if that is given`);
    }
    return version;
  }
}
