import { checkSubscription, checkSync, demand } from "./checks.js";
import { ClosedError, toError } from "./errors.js";
import { Follower } from "./follower.js";
import { Freshness } from "./freshness.js";
import type { Status } from "./freshness.js";
import { Handlers } from "./handlers.js";
import type { Row } from "./json.js";
import type { SubscriptionOptions } from "./options.js";
import { onAbort } from "./pauses.js";
import { Sidecars } from "./sidecars.js";

/**
 * Follows one feed, whose rows are each an `R`, from its construction until it is closed. It retries for ever
 * what time can mend: a handler's error, or a sidecar or database that is down.
 */
export class Subscription<R = Row> {
  /**
   * Resolves once it is closed. It rejects for what retrying cannot mend: a reload with no loader, a cursor that is
   * ahead of the database, or a request that every sidecar refuses, as for a wrong token. It need not be awaited.
   */
  readonly done: Promise<void>;
  /** @internal */
  readonly log: (message: string) => void;

  // Private to JavaScript too, so that logging a subscription does not show its token.
  readonly #freshness = new Freshness();
  readonly #running = new AbortController();
  readonly #handlers: Handlers;
  readonly #ordered: boolean;
  readonly #ended: Promise<void>;

  /** `url` is a sidecar's, such as "http://127.0.0.1:8432". Given several, in a list or with commas, it moves to the next when one fails. */
  constructor(url: string | readonly string[], feed: string, options: SubscriptionOptions<R>) {
    checkSubscription(feed, options);
    const { log: write = console.warn, ordered = false, signal } = options;
    // A logger that throws or rejects must not stop the feed, and there is nowhere else to tell of it.
    this.log = (message) => void new Promise((resolve) => resolve(write(`gapless: feed ${feed}: ${message}`))).catch(() => undefined);
    const sidecars = new Sidecars(url, feed, options);
    this.#handlers = new Handlers(sidecars.timeoutMs, this.log);
    const follower = new Follower(sidecars, { ...options } as SubscriptionOptions, this.#freshness, this.#handlers, this.log);
    this.#ordered = ordered;
    this.done = this.#run(follower, signal);
    this.#ended = this.done.catch(() => undefined);
  }

  get status(): Status {
    return this.#freshness.status;
  }

  /**
   * Throws a {@link StaleError} unless the handlers' state may be served. Call it before each read, with no `await` in between.
   *
   * A subscription is stale until it has caught up, while it reloads, and once it has stopped. A named one is also stale when
   * its lease has run out. One with no name goes on serving through an outage; `status.caughtUpAt` says how old it is.
   */
  assertFresh(): void {
    this.#freshness.assertFresh();
  }

  /**
   * Resolves once everything committed before the call is applied and the subscription is fresh. It waits out
   * a sidecar that is down, a handler that fails, and another replica that holds its consumer, until the signal aborts;
   * {@link assertFresh} and `status.error` say what holds it up. If the subscription stops, it rejects with the cause.
   */
  async sync(options: { signal?: AbortSignal } = {}): Promise<void> {
    demand(!this.#ordered, "an ordered subscription holds committed events back, so it cannot sync; leave out ordered");
    checkSync(options);
    this.#handlers.awaitedBy("sync");
    await this.#freshness.sync(options.signal);
  }

  /** Stops serving, waits for a handler that is running, and gives up its lease and its consumer. It never rejects. */
  close(): Promise<void> {
    this.stop();
    this.#handlers.awaitedBy("close");
    return this.#ended;
  }

  /** @internal */
  stop(cause?: Error): void {
    this.#freshness.stop(cause);
    this.#running.abort(cause ?? new ClosedError());
  }

  async #run(follower: Follower, signal?: AbortSignal): Promise<void> {
    const close = (): void => this.stop();
    onAbort(signal, close);
    try {
      await follower.run(this.#running.signal);
    } catch (error) {
      this.stop(toError(error)); // before leaving, after which writers no longer wait
    }
    signal?.removeEventListener("abort", close);
    if (!(await follower.member.close())) {
      this.log("no sidecar could be told that it has left, so writers may wait until its lease runs out");
    }
    const { error } = this.#freshness;
    if (error) {
      this.log(`stopped: ${error.message}`);
      throw error;
    }
  }
}
