import { checkKinds, commonKinds, demand } from "../checks.js";
import type { Json, Row } from "../json.js";
import type { CommonOptions } from "../options.js";
import type { View } from "./view.js";

/** What a mirror holds unless it is given the type of each table's rows. */
export type AnyTables = Record<string, Row>;

export type TableName<Tables> = keyof Tables & string;

/**
 * Gives a row's value in an index. The value need not be unique, and may be a list of several columns; undefined leaves the row out.
 * With `each`, a row has any number of values, such as its tags. The same row must always give the same answer.
 */
export type Index<R = Row> = ((row: R) => Json | undefined) | { readonly each: (row: R) => readonly Json[] | null | undefined };

/** What happened to one row between two views. */
export type Change<Tables = AnyTables> = {
  [T in TableName<Tables>]: {
    readonly table: T;
    /** As `view.get` takes it. */
    readonly key: Json;
    /** Undefined if the row is new. */
    readonly old: Readonly<Tables[T]> | undefined;
    /** Undefined if the row is gone. */
    readonly new: Readonly<Tables[T]> | undefined;
    /** The later view. It has all of the transaction, in every table. */
    readonly view: View<Tables>;
  };
}[TableName<Tables>];

export interface MirrorOptions<Tables = AnyTables> extends CommonOptions {
  /** Only these tables, named as they were given to `gapless track`. Without any, it holds every tracked table. */
  tables?: readonly TableName<Tables>[];
  /** Each table's secondary indexes, by the names that `view.find` takes. */
  indexes?: { readonly [T in TableName<Tables>]?: Readonly<Record<string, Index<Readonly<Tables[T]>>>> };
  /**
   * Hears of each row that a new view has changed, added or lost: also the rows of the first load, and whatever a reload finds
   * different. Calls are awaited one at a time, and a writer that waits for the mirror waits for them too. It must not
   * await `sync` or `close`. If it throws, that is logged and the mirror goes on. Read from `change.view`, since
   * `mirror.view()` throws until the calls for a load have ended.
   */
  onChange?: (change: Change<Tables>) => unknown;
}

export function checkMirror(options: MirrorOptions): void {
  checkKinds(options, { ...commonKinds, indexes: "object", onChange: "function" });
  const { tables = [], indexes = {} } = options;
  for (const [table, byName] of Object.entries(indexes)) {
    demand(tables.length === 0 || tables.includes(table), `table ${table} has indexes, but is not in the option tables; add it`);
    demand(typeof byName !== "function", `the indexes of table ${table} need names; write { byEmail: (row) => row.email }`);
    for (const [name, index] of Object.entries(byName ?? {})) {
      demand(typeof index === "function" || typeof index?.each === "function", `index ${name} of table ${table} must be a function, or { each: function }`);
    }
  }
}
