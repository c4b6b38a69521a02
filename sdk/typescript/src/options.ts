import type { Json, Row } from "./json.js";

/** One committed row of a feed's table. If it cannot be given as JSON, as when it is too large, `error` says why. */
export type FeedEvent<R = Row> =
  | { readonly id: bigint; readonly row: R; readonly error?: undefined }
  | { readonly id: bigint; readonly row: null; readonly error: string };

/** Some of a feed's events. */
export interface Batch<R = Row> {
  /** They ascend by id. An event that committed late has a lower id than those of earlier batches. */
  readonly events: readonly FeedEvent<R>[];
  /** The position after this batch, for `from`. It can change with no events. */
  readonly cursor: string;
  /** The batch may end inside a transaction. When this is false, the batches so far hold what had committed at one instant. */
  readonly more: boolean;
  /** Higher for each new holder of a consumer, and 0 without one. Store it with what you write, and refuse a lower one. */
  readonly epoch: bigint;
}

/** One row of a snapshot. `key` has the primary key's values, for a tracked table. `error` is as in {@link FeedEvent}. */
export type SnapshotRow = { readonly table: string; readonly key?: readonly Json[] } & (
  | { readonly row: Row; readonly error?: undefined }
  | { readonly row: null; readonly error: string }
);

/** The rows of the feed's snapshot tables at one instant. They can be read once. */
export interface Snapshot extends AsyncIterable<SnapshotRow> {
  /** The same rows, many at a time, which is quicker. */
  pages(): AsyncIterable<readonly SnapshotRow[]>;
  /** Once the rows have been read: the tracked tables that the filter passes, including empty ones. */
  readonly tables?: readonly string[];
}

/** The settings that a subscription and a mirror share. */
export interface CommonOptions {
  /** With a name, writers can wait for it. It then holds a lease, and is stale whenever that has run out. */
  name?: string;
  /** Only these tables, named as they were given to `gapless track`. */
  tables?: readonly string[];
  /** Only these values of the scope column, and tables that have none. */
  scopes?: readonly (string | number | bigint)[];
  /** It is fixed. Once every sidecar refuses it, the client stops, and a new one must be made with the new token. */
  token?: string;
  /** How long a sidecar may stay silent, beyond any time that it was asked to wait. The default is 5,000. */
  timeoutMs?: number;
  /** Aborting it is the same as `close()`. */
  signal?: AbortSignal;
  /** Hears of retries and reloads. The default is `console.warn`. What it throws is ignored. */
  log?: (message: string) => void;
  /** Replaces the platform's `fetch`, for instance to trust a private certificate authority. */
  fetch?: typeof fetch;
}

/**
 * The handlers run one at a time. When one throws, the cursor stays where it was, and the step is tried again
 * after a pause. Their signal aborts when the subscription closes or its consumer is lost.
 * They must not await `sync` or `close`, which wait for them.
 *
 * A loader must replace the whole state. It runs at the start, and again whenever needed events are gone.
 * Without one, the subscription then stops with the code "snapshot_required".
 */
export interface SubscriptionOptions<R = Row> extends CommonOptions {
  /**
   * Takes every batch, including empty ones. It must apply all of a batch or, by throwing, none. When it is done with
   * one whose `more` is false, readers must see all events so far, since waiting writers are then told so.
   */
  apply: (batch: Batch<R>, signal: AbortSignal) => unknown;
  /** A loader that reads the primary database itself. The cursor is taken first, so `apply` may get what it has already seen. */
  load?: (signal: AbortSignal) => unknown;
  /** A loader that reads the feed's snapshot, to its end. `apply` gets exactly the events that those rows lack. */
  loadSnapshot?: (snapshot: Snapshot, signal: AbortSignal) => unknown;
  /** A stored cursor, which resumes without loading. Without a loader it may also be "now" or "oldest", the default. */
  from?: string;
  /**
   * Keeps the cursor in the database under this name. Of all subscriptions with the name, one runs and the others stand by.
   * The cursor is stored after each batch, so the next holder may get the last one again. `from` counts only for the first run.
   */
  consumer?: string;
  /** Reload if the database is behind the cursor. By default it stops, since its state may be the last copy of lost commits. */
  reloadWhenAhead?: boolean;
  /** The most events in a batch. The default and maximum is 10,000. */
  limit?: number;
  /** Deliver only the latest event for each key in a batch. The feed needs a `key` setting. */
  pack?: boolean;
  /** Deliver in strict id order, waiting at the lowest id that may still commit. It rules out `name` and `sync`. */
  ordered?: boolean;
}
