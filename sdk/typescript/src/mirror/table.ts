import { demand } from "../checks.js";
import { RowError, toError } from "../errors.js";
import { frozen, isList } from "../json.js";
import type { Json, Row } from "../json.js";
import type { Index } from "./options.js";
import { checkOrderable, same } from "./order.js";
import { Tree, TreeDraft } from "./tree.js";
import type { TableVersion } from "./view.js";

export type RowChange = [key: Json, old: Row | undefined, now: Row | undefined];

interface IndexDraft {
  readonly name: string;
  readonly index: Index;
  readonly entries: TreeDraft<Row>;
}

/** The next version of one table. After an error it must be cleared. */
export class TableDraft {
  private readonly rows = new TreeDraft<Row>();
  private readonly indexes: IndexDraft[];
  private committed = new Tree<Row>();
  /** The keys written since the last commit; undefined if the table was cleared, or nobody asks for changes. */
  private touched?: Json[];

  constructor(readonly name: string, indexes: Readonly<Record<string, Index>>, private readonly watched: boolean) {
    this.indexes = Object.entries(indexes).map(([indexName, index]) => ({ name: indexName, index, entries: new TreeDraft() }));
  }

  put(key: Json, row: Row): void {
    this.written(key, this.rows.set(key, row), row);
  }

  delete(key: Json): void {
    this.written(key, this.rows.delete(key), undefined);
  }

  clear(): void {
    this.rows.clear();
    this.indexes.forEach(({ entries }) => entries.clear());
    this.touched = undefined;
  }

  /** Returns the new version, and how it differs from the last one if the table is watched. */
  commit(): { version: TableVersion; changes: Iterable<RowChange> } {
    const [before, after] = [this.committed, this.rows.commit()];
    const changes = this.watched ? differences(before, after, this.touched) : [];
    this.committed = after;
    this.touched = this.watched ? [] : undefined;
    return { version: { rows: after, indexes: new Map(this.indexes.map(({ name, entries }) => [name, entries.commit()])) }, changes };
  }

  private written(key: Json, old: Row | undefined, row: Row | undefined): void {
    this.touched?.push(key);
    for (const draft of this.indexes) {
      if (old) {
        this.valuesOf(draft, key, old).forEach((value) => draft.entries.delete([value, key]));
      }
      if (row) {
        this.valuesOf(draft, key, frozen(row)).forEach((value) => draft.entries.set([value, key], row));
      }
    }
  }

  private valuesOf({ name, index }: IndexDraft, key: Json, row: Row): readonly Json[] {
    try {
      const values = typeof index === "function" ? [index(row)].filter((value): value is Json => value !== undefined) : index.each(row) ?? [];
      demand(isList(values), "its each must return a list");
      values.forEach(checkOrderable);
      return values;
    } catch (cause) {
      throw new RowError(this.name, `key [${String(key).slice(0, 200)}]: index ${name} failed: ${toError(cause).message}`, { cause });
    }
  }
}

/** Compares the touched keys, or else all keys. */
function* differences(before: Tree<Row>, after: Tree<Row>, touched: readonly Json[] | undefined): Generator<RowChange> {
  const keys: Json[] = [];
  if (touched) {
    const seen = new TreeDraft<true>();
    touched.forEach((key) => seen.set(key, true) ?? keys.push(key));
  } else {
    before.each((_, key) => void (after.get(key) ?? keys.push(key)));
    after.each((_, key) => void keys.push(key));
  }
  for (const key of keys) {
    const [old, now] = [before.get(key), after.get(key)];
    if (!same(old, now)) {
      yield [key, old, now];
    }
  }
}
