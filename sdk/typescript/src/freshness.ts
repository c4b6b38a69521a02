import { ClosedError, StaleError } from "./errors.js";
import { onAbort } from "./pauses.js";

export const notCaughtUp = "it has not caught up yet";

/** A subscription at one moment. */
export interface Status {
  /** The position after the last load or batch that was applied. */
  readonly cursor?: string;
  /** The URL that gave that cursor. */
  readonly sidecar?: string;
  /** When it last asked for a batch that left nothing more to apply. */
  readonly caughtUpAt?: Date;
  /** How often it has been told to reload. */
  readonly reloads: number;
  /** The failure that it is retrying or has stopped for. */
  readonly error?: Error;
}

/** Says whether a subscription's state may be served, and ends the calls to `sync`. Times are `performance.now()`. */
export class Freshness {
  reloads = 0;
  error?: Error;
  /** Ends the long poll in flight, if there is one. */
  interrupt?: AbortController;

  private cursor?: string;
  private sidecar?: string;
  /** Why readers are refused, whatever the lease. */
  private refusal?: string = notCaughtUp;
  /** The end of the lease that readers rely on; Infinity for a subscription with no name. */
  private expires = 0;
  private caughtUpAt?: number;
  /** Each sync takes the next ticket, and is done when `served` reaches it. */
  private tickets = 0;
  private served = 0;
  private readonly waiting = new Set<() => void>();
  private stopped?: Error;

  get status(): Status {
    const { cursor, sidecar, reloads, error, caughtUpAt } = this;
    return { cursor, sidecar, reloads, error, caughtUpAt: caughtUpAt === undefined ? undefined : new Date(Date.now() - (performance.now() - caughtUpAt)) };
  }

  get leaseLeftMs(): number {
    return Math.max(this.expires - performance.now(), 0);
  }

  /** The ticket that a request sent now would serve, if it is not a long poll. */
  get ticket(): number {
    return this.tickets;
  }

  get syncPending(): boolean {
    return this.served < this.tickets;
  }

  /** It reads the clock each time: after a blocked event loop, a timer would run later than the reader. */
  get fresh(): boolean {
    return this.refusal === undefined && performance.now() < this.expires;
  }

  assertFresh(): void {
    if (!this.fresh) {
      throw new StaleError(this.refusal ?? "its lease has run out", this.error);
    }
  }

  sync(signal?: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      const ticket = ++this.tickets;
      const settle = (): void => {
        if (this.stopped || signal?.aborted) {
          reject(this.stopped ?? signal?.reason);
        } else if (this.served >= ticket && this.fresh) {
          resolve();
        } else {
          return;
        }
        this.waiting.delete(settle);
        signal?.removeEventListener("abort", settle);
      };
      onAbort(signal, settle);
      this.waiting.add(settle);
      settle();
      this.interrupt?.abort();
    });
  }

  advanced(cursor: string, sidecar: string): void {
    this.cursor = cursor;
    this.sidecar = sidecar;
    if (!this.stopped) {
      this.error = undefined;
    }
  }

  /**
   * Records that readers see the batch that was asked for at `sent` and left nothing more. Only such a batch may extend a lease:
   * the request may have joined anew, and writers before that have not waited. The lease counts from the
   * sending, so it ends here no later than on the sidecar.
   */
  caughtUp(sent: number, ticket: number, leaseMs: number): void {
    this.caughtUpAt = sent;
    this.served = ticket;
    if (leaseMs > 0 && !this.stopped) {
      this.expires = Math.max(this.expires, sent + leaseMs);
      this.refusal = undefined;
    }
    this.announce();
  }

  /** Makes reads fail until the subscription has caught up again. */
  refuse(why: string): void {
    if (!this.stopped) {
      this.refusal = why;
      this.expires = 0;
    }
  }

  /** Refuses readers for good. */
  stop(cause?: Error): void {
    if (!this.stopped) {
      this.refuse("it has stopped");
      this.error = cause;
      this.stopped = cause ?? new ClosedError();
      this.announce();
    }
  }

  private announce(): void {
    for (const settle of this.waiting) {
      settle();
    }
  }
}
