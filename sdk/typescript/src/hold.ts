import { DeposedError, hasCode, isVerdict, toError } from "./errors.js";
import { isInteger } from "./json.js";
import type { Row } from "./json.js";
import { leaveTimeoutMs } from "./member.js";
import { Backoff, childOf, sleep, within } from "./pauses.js";
import type { Sidecars } from "./sidecars.js";

/** About how often a replica asks for a consumer that another holds. */
export const standbyPauseMs = 1_000;
const renewalsPerHold = 4;
/** Keeps the connection that renewals use from being closed as idle. */
const longestRenewalMs = 2_000;

export interface Grant {
  epoch: bigint;
  /** Absent while the consumer has no position. */
  cursor?: string;
  holdMs: number;
}

export function consumerRoute(name: string, action: "hold" | "advance" | "release"): string {
  return `consumers/${encodeURIComponent(name)}/${action}`;
}

/** Reads an answer of /hold. It returns undefined for anything else. */
export function decodeGrant({ epoch, cursor, hold_ms: holdMs }: Row): Grant | undefined {
  if (!isInteger(epoch) || typeof holdMs !== "number" || holdMs <= 0) {
    return undefined;
  }
  return { epoch: BigInt(epoch), cursor: (typeof cursor === "string" && cursor) || undefined, holdMs };
}

/** One tenure of a consumer. It renews itself until it is lost or ended. */
export class Hold {
  readonly epoch: bigint;
  private readonly tenure: AbortController;
  private readonly renewing: Promise<void>;
  private expiry?: ReturnType<typeof setTimeout>;
  /** The latest hold's length, and its end on the monotonic clock. */
  private lengthMs = 0;
  private until = 0;
  /** The latest failure since the hold was last renewed. */
  private failure?: Error;
  /** What each request sends, with a higher step, so that a delayed one cannot move the cursor back. */
  private next: { step: number; cursor?: string; problem?: string } = { step: 0 };

  /** `sidecar` is the one to ask first, and `asked` is when the grant was asked for. */
  constructor(
    private readonly sidecars: Sidecars,
    private sidecar: number,
    private readonly name: string,
    grant: Grant,
    asked: number,
    signal: AbortSignal,
  ) {
    this.epoch = grant.epoch;
    this.tenure = childOf(signal);
    this.extend(asked, grant.holdMs);
    this.renewing = this.renew();
  }

  /** Aborts when the hold is lost or the subscription closes. */
  get signal(): AbortSignal {
    return this.tenure.signal;
  }

  /** Throws if the hold is over. It reads the clock, since a process that was paused may not have run its timers yet. */
  check(): void {
    if (performance.now() >= this.until) {
      this.lose();
    }
    if (this.signal.aborted) {
      throw this.signal.reason;
    }
  }

  /** Has the next request store a cursor. */
  note(cursor: string): void {
    this.next = { step: this.next.step, cursor };
  }

  /** Shows operators that the consumer is stuck. A handler's own error may quote a row, so it is not sent. */
  report(error?: unknown): void {
    this.next.problem = isVerdict(error)
      ? `${error.message}. It has stopped; rebuild what depends on it, and run gapless consumers reset`
      : "its handler fails; see the holder's log";
  }

  /** Resolves once the noted cursor is in the database, or the hold has ended. */
  async store(): Promise<void> {
    const retry = new Backoff(standbyPauseMs);
    while (!this.signal.aborted && !(await this.send("advance", this.signal))) {
      await retry.wait(this.signal);
    }
  }

  /** Stops renewing. */
  async end(): Promise<void> {
    this.tenure.abort();
    await this.renewing;
    clearTimeout(this.expiry);
  }

  /** Hands the consumer over, after `end`. If that fails, the hold runs out. */
  async release(): Promise<void> {
    await within(leaveTimeoutMs, (signal) => this.send("release", signal));
  }

  private lose(): void {
    this.tenure.abort(new DeposedError(this.failure));
  }

  /** It counts from the asking, so that the hold ends here no later than in the database. */
  private extend(asked: number, holdMs: number): void {
    if (asked + holdMs > this.until && !this.signal.aborted) {
      this.lengthMs = holdMs;
      this.until = asked + holdMs;
      clearTimeout(this.expiry);
      this.expiry = setTimeout(() => this.lose(), this.until - performance.now());
    }
  }

  private async renew(): Promise<void> {
    const retry = new Backoff(standbyPauseMs);
    while (!this.signal.aborted) {
      const due = this.until - this.lengthMs + Math.min(this.lengthMs / renewalsPerHold, longestRenewalMs) - performance.now();
      if (due > 0) {
        retry.reset();
        await sleep(due, this.signal);
      } else if (!(await this.send("advance", this.signal))) {
        await retry.wait(this.signal);
      }
    }
  }

  /** Gives each sidecar one chance, and reports whether one took the request. */
  private async send(action: "advance" | "release", signal: AbortSignal): Promise<boolean> {
    this.next.step++;
    const body = `{"epoch":${this.epoch},${JSON.stringify(this.next).slice(1)}`; // JSON.stringify refuses a bigint
    const route = consumerRoute(this.name, action);
    const { length: count } = this.sidecars.urls;
    // A silent sidecar must leave time for the others.
    const timeoutMs = Math.min(this.sidecars.timeoutMs, count > 1 ? this.lengthMs / renewalsPerHold : Infinity);
    for (let tried = 0, first = this.sidecar; tried < count && !signal.aborted; tried++) {
      const sidecar = (first + tried) % count;
      const asked = performance.now();
      try {
        const holdMs = await this.sidecars.ask({ sidecar, method: "POST", route, body, timeoutMs, signal }, (answer) =>
          action === "release" ? 0 : decodeLength(answer),
        );
        this.extend(asked, holdMs);
        this.sidecar = sidecar;
        this.failure = undefined;
        return true;
      } catch (error) {
        this.failure = toError(error);
        if (hasCode(error, "deposed")) {
          this.lose();
        }
      }
    }
    return false;
  }
}

function decodeLength({ hold_ms: holdMs }: Row): number | undefined {
  return typeof holdMs === "number" ? holdMs : undefined;
}
