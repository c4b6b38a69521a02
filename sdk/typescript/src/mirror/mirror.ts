import { RowError, toError } from "../errors.js";
import type { Status } from "../freshness.js";
import { refuseGenerator } from "../handlers.js";
import type { Batch, Snapshot } from "../options.js";
import { Subscription } from "../subscription.js";
import { Drafts } from "./drafts.js";
import { checkMirror } from "./options.js";
import type { AnyTables, MirrorOptions } from "./options.js";
import type { View } from "./view.js";

/** Stops TypeScript from inferring the tables' types from the options, which do not have them. */
type Given<T> = [T][T extends unknown ? 0 : never];

/**
 * Keeps tracked tables in memory, from its construction until it is closed. `Tables` gives the type
 * of each table's rows, as in `new Mirror<{ users: User }>(url, "gapless.changes")`. It is not checked against the data.
 */
export class Mirror<Tables = AnyTables> {
  readonly #subscription: Subscription;
  readonly #drafts: Drafts;
  readonly #onChange: MirrorOptions["onChange"];
  #published = false;

  /** `url` is a sidecar's, such as "http://127.0.0.1:8432". Given several, in a list or with commas, it moves to the next when one fails. */
  constructor(url: string | readonly string[], feed = "gapless.changes", options: MirrorOptions<Given<Tables>> = {}) {
    const untyped = options as unknown as MirrorOptions;
    checkMirror(untyped);
    const { indexes, onChange, ...common } = untyped;
    this.#onChange = onChange;
    this.#drafts = new Drafts([...(common.tables ?? [])], indexes ?? {}, onChange !== undefined);
    this.#subscription = new Subscription(url, feed, {
      ...common,
      reloadWhenAhead: true,
      loadSnapshot: (snapshot) => this.#load(snapshot),
      apply: (batch, signal) => this.#apply(batch, signal),
    });
  }

  /**
   * Returns the tables as they are now. It throws a {@link StaleError} if they must not be served: before the
   * first load, during a reload, once the mirror has stopped, and for a named mirror whose lease has run out.
   */
  view(): View<Tables> {
    this.#subscription.assertFresh();
    return this.#drafts.view as unknown as View<Tables>;
  }

  /**
   * Resolves once a view shows everything committed before the call. It waits out a sidecar that is down until the signal aborts.
   * It rejects at once if the sidecars refuse the feed, a table or the token, if an index is on a table that is not tracked,
   * or if a row of the first load cannot be held.
   */
  sync(options?: { signal?: AbortSignal }): Promise<void> {
    return this.#subscription.sync(options);
  }

  /** Stops the mirror, and gives up its lease so that it delays no writer. It never rejects. */
  close(): Promise<void> {
    return this.#subscription.close();
  }

  get status(): Status {
    return this.#subscription.status;
  }

  /** As {@link Subscription.done}. */
  get done(): Promise<void> {
    return this.#subscription.done;
  }

  async #load(snapshot: Snapshot): Promise<void> {
    this.#drafts.clear();
    try {
      for await (const rows of snapshot.pages()) {
        this.#drafts.load(rows);
      }
      this.#drafts.loaded(snapshot.tables);
    } catch (error) {
      // Later on, the mirror refuses reads and keeps trying, until the row or the table is mended.
      if (error instanceof RowError && !this.#published) {
        this.#subscription.stop(error);
      }
      throw error;
    }
  }

  async #apply({ events, more }: Batch, signal: AbortSignal): Promise<void> {
    this.#drafts.apply(events);
    if (more) {
      return; // the drafts may hold part of a transaction
    }
    const changes = this.#drafts.publish();
    this.#published = true;
    for (const change of changes) {
      if (signal.aborted) {
        return;
      }
      try {
        refuseGenerator(await this.#onChange?.(change));
      } catch (error) {
        this.#subscription.log(`onChange failed for table ${change.table}: ${toError(error).message}`);
      }
    }
  }
}
