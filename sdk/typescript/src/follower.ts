import { DeposedError, ReloadError, SilenceError, hasCode, isRefusal, isVerdict, toError } from "./errors.js";
import { Requests, decodeAnswer } from "./events.js";
import type { Answer, Ask } from "./events.js";
import { notCaughtUp } from "./freshness.js";
import type { Freshness } from "./freshness.js";
import type { Handlers } from "./handlers.js";
import { Hold, consumerRoute, decodeGrant, standbyPauseMs } from "./hold.js";
import type { Grant } from "./hold.js";
import { Member } from "./member.js";
import type { SubscriptionOptions } from "./options.js";
import { Backoff, childOf, jitter, sleep } from "./pauses.js";
import { uniqueName } from "./sidecars.js";
import type { Call, Sidecars } from "./sidecars.js";
import { SnapshotReader } from "./snapshot.js";

const longPollMs = 5_000;
const maxPauseMs = 2_000;
/** Bounds the factor by which the timeout grows while every sidecar times out, as they do when the database is only slow. */
const maxPatience = 12;
/** A snapshot that the loader refuses is likely to be refused again. The next one waits this many times as long as it took. */
const failedLoadRest = 10;

/** Keeps a handler's failure from being taken for a sidecar's, even if the handler got it from one. */
class HandlerFailure extends Error {
  readonly error: Error;

  constructor(thrown: unknown) {
    super();
    this.error = toError(thrown);
  }
}

/** The loop behind a subscription: it loads, follows, reloads and fails over. */
export class Follower {
  readonly member: Member;
  private readonly requests: Requests;
  private readonly loads: boolean;

  private sidecar = 0;
  /** What the next request sends as its cursor; undefined if a load is due. */
  private from?: string;
  /** The last cursor that readers could see. Without one, requests carry no name, so that writers do not wait for a subscriber that is far behind. */
  private ack?: string;
  /** Set while the subscription holds a consumer. */
  private hold?: Hold;
  /** The last step applied everything that this sidecar had. */
  private atTail = false;
  /** A sidecar has accepted the filter. */
  private served = false;
  /** Aborts long polls. It is replaced once it has done so. */
  private polling?: AbortController;

  // These count steps in a row.
  private setbacks = 0;
  private refusals = 0;
  private silences = 0;
  /** Reset whenever `setbacks` is. */
  private readonly retry = new Backoff(maxPauseMs);
  /** Added to the next pause. */
  private restMs = 0;

  constructor(
    private readonly sidecars: Sidecars,
    private readonly options: SubscriptionOptions,
    private readonly freshness: Freshness,
    private readonly handlers: Handlers,
    private readonly log: (message: string) => void,
  ) {
    this.member = new Member(sidecars, options.name ?? "");
    this.requests = new Requests(options);
    this.loads = Boolean(options.load ?? options.loadSnapshot);
    this.from = options.from ?? (this.loads ? undefined : "oldest");
  }

  /** Resolves once the signal has aborted. It rejects for what time cannot mend. */
  run(signal: AbortSignal): Promise<void> {
    const { consumer } = this.options;
    return consumer === undefined ? this.keepUp(signal) : this.consume(consumer, signal);
  }

  private async keepUp(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      try {
        await (this.from === undefined ? this.load(signal) : this.follow(this.from, signal));
      } catch (error) {
        if (!signal.aborted) {
          await this.recoverFrom(toError(error), signal);
        }
      }
    }
  }

  /** Follows the feed whenever it can hold the consumer. */
  private async consume(name: string, signal: AbortSignal): Promise<void> {
    const first = this.from;
    const request = { method: "POST", route: consumerRoute(name, "hold"), body: JSON.stringify({ holder: `typescript/${uniqueName()}` }) } as const;
    while (!signal.aborted) {
      const asked = performance.now();
      let grant: Grant;
      try {
        grant = await this.sidecars.ask(this.call(request, signal), decodeGrant);
      } catch (error) {
        await this.standBy(toError(error), signal);
        continue;
      }
      this.from = grant.cursor ?? first;
      this.freshness.refuse(notCaughtUp);
      await this.whileHeld(new Hold(this.sidecars, this.sidecar, name, grant, asked, signal));
    }
  }

  private async standBy(error: Error, signal: AbortSignal): Promise<void> {
    if (signal.aborted) {
      return;
    }
    if (hasCode(error, "held")) {
      this.refusals = 0;
      this.freshness.error = undefined;
      this.freshness.refuse("it stands by while another replica holds its consumer");
      await sleep(jitter(standbyPauseMs), signal);
    } else {
      this.freshness.error = error;
      await this.failOver(error, signal);
    }
  }

  /** Unless the hold is lost, it is given up at the end. */
  private async whileHeld(hold: Hold): Promise<void> {
    this.hold = hold;
    try {
      await this.keepUp(hold.signal);
    } catch (error) {
      hold.report(error);
      throw error;
    } finally {
      await hold.end();
      this.hold = undefined;
      this.atTail = false;
      this.stopServing("it does not hold its consumer");
      if (hold.signal.reason instanceof DeposedError) {
        this.log(`${hold.signal.reason.message}; asking for it again`);
      } else {
        await hold.release();
      }
    }
  }

  private call(request: Pick<Call, "method" | "route" | "body" | "waitMs">, signal: AbortSignal): Call {
    const { method, route, body, waitMs } = request;
    const patience = Math.min(1 + Math.floor(this.silences / this.sidecars.urls.length), maxPatience);
    return { method, route, body, waitMs, sidecar: this.sidecar, timeoutMs: this.sidecars.timeoutMs * patience, signal };
  }

  private events(ask: Ask, signal: AbortSignal): Promise<Answer> {
    return this.sidecars.ask(this.call(this.requests.events(ask), signal), decodeAnswer);
  }

  /** A consumer's cursor is stored at once if work was done, and otherwise with the next renewal. */
  private async advance(cursor: string, worked: boolean): Promise<void> {
    this.hold?.note(cursor);
    if (this.hold && (worked || this.from === "now")) {
      await this.hold.store();
    }
    this.from = cursor;
    this.refusals = this.silences = 0;
    this.served = true;
    this.freshness.advanced(cursor, this.sidecars.urls[this.sidecar]);
  }

  private async load(signal: AbortSignal): Promise<void> {
    await this.advance(await (this.options.loadSnapshot ? this.loadSnapshot(signal) : this.loadByItself(signal)), true);
  }

  private async loadByItself(signal: AbortSignal): Promise<string> {
    const { cursor } = await this.events({ cursor: "now", waitMs: 0 }, signal);
    try {
      await this.handlers.run(() => this.options.load?.(signal));
    } catch (error) {
      throw new HandlerFailure(error);
    }
    return cursor;
  }

  private async loadSnapshot(signal: AbortSignal): Promise<string> {
    const exchange = await this.sidecars.open(this.call({ method: "GET", route: this.requests.snapshot }, signal));
    const snapshot = new SnapshotReader(exchange);
    const began = performance.now();
    try {
      await this.handlers.run(() => this.options.loadSnapshot?.(snapshot, signal));
    } catch (error) {
      if (!snapshot.failure) {
        this.restMs = failedLoadRest * (performance.now() - began);
        throw new HandlerFailure(error);
      }
    } finally {
      exchange.close();
    }
    if (snapshot.cursor === undefined) {
      throw snapshot.failure ?? new HandlerFailure("loadSnapshot returned before the end of the rows; read them all");
    }
    return snapshot.cursor;
  }

  /** Asks for one batch and applies it. */
  private async follow(from: string, signal: AbortSignal): Promise<void> {
    const ask = this.nextAsk(from);
    // Only a request that does not wait is answered from a read that begins after it, as a sync needs.
    const { ticket } = this.freshness;
    const request = ask.waitMs > 0 ? this.interruptible(signal) : signal;
    const sent = performance.now();
    let answer: Answer;
    try {
      answer = await this.events(ask, request);
    } catch (error) {
      if (!request.aborted) {
        throw error;
      }
      this.member.abandoned(sent); // the cursor has not moved, so the next request covers the same events
      return;
    } finally {
      this.freshness.interrupt = undefined;
    }

    const { events, cursor, more, leaseMs } = answer;
    this.hold?.check();
    try {
      await this.handlers.run(() => this.options.apply({ events, cursor, more, epoch: this.hold?.epoch ?? 0n }, signal));
    } catch (error) {
      throw new HandlerFailure(error);
    }
    await this.advance(cursor, events.length > 0);
    this.atTail = !more;
    if (!more) {
      this.ack = cursor;
      this.freshness.caughtUp(sent, ticket, this.options.name === undefined ? Infinity : leaseMs);
    }

    if (ask.instance !== undefined && leaseMs === 0 && events.length === 0 && ask.ack === undefined) {
      await this.pause(signal); // refused a lease with nothing to catch up on: do not spin
    } else {
      this.setbacks = 0;
      this.retry.reset();
    }
  }

  private nextAsk(cursor: string): Ask {
    const waitMs = this.atTail && !this.freshness.syncPending ? longPollMs : 0;
    if (this.options.name === undefined || this.ack === undefined) {
      return { cursor, waitMs };
    }
    return {
      cursor,
      // The answer renews the lease, so it must come well before that ends.
      waitMs: Math.min(waitMs, Math.floor(this.freshness.leaseLeftMs / 2)),
      instance: this.member.join(this.sidecar),
      ack: this.ack === cursor ? undefined : this.ack,
    };
  }

  /** Returns a signal that also aborts when `sync` is called. */
  private interruptible(signal: AbortSignal): AbortSignal {
    if (!this.polling || this.polling.signal.aborted) {
      this.polling = childOf(signal);
    }
    this.freshness.interrupt = this.polling;
    return this.polling.signal;
  }

  /** Prepares the next step after a failure, or throws the error that ends the subscription. */
  private async recoverFrom(failure: Error, signal: AbortSignal): Promise<void> {
    const error = failure instanceof HandlerFailure ? failure.error : failure;
    this.atTail = false;
    this.freshness.error = error;
    if (!(failure instanceof HandlerFailure)) {
      // A sidecar refuses a cursor that it gave out only if the token has gained scopes.
      const mustReload = isVerdict(error) || (hasCode(error, "bad_cursor") && this.from !== this.options.from);
      return mustReload ? this.prepareReload(error, signal) : this.failOver(error, signal);
    }
    if (error instanceof ReloadError) {
      return this.prepareReload(error, signal);
    }
    this.hold?.report();
    this.ack = undefined; // renewing a lease that it cannot honour would hold writers up
    this.log(`the handler failed; retrying: ${error.message}`);
    return this.pause(signal);
  }

  private async prepareReload(verdict: Error, signal: AbortSignal): Promise<void> {
    if (!this.loads || (hasCode(verdict, "cursor_ahead") && !this.options.reloadWhenAhead)) {
      throw verdict;
    }
    this.stopServing("it is reloading");
    this.log(`reloading: ${verdict.message}`);
    this.freshness.reloads++;
    this.from = undefined;
    await this.pause(signal);
  }

  /** Readers are refused before it leaves, after which writers no longer wait. */
  private stopServing(why: string): void {
    this.freshness.refuse(why);
    this.member.leave();
    this.ack = undefined;
  }

  private async failOver(error: Error, signal: AbortSignal): Promise<void> {
    const count = this.sidecars.urls.length;
    this.refusals = isRefusal(error) ? this.refusals + 1 : 0;
    if (this.refusals === count) {
      // A filter that was good is bad while a table is untracked, which is a step in changing how it is tracked.
      if (!(this.served && this.requests.filtered && hasCode(error, "bad_request"))) {
        throw error;
      }
      this.refusals = 0;
      return this.prepareReload(error, signal);
    }
    if (error instanceof SilenceError) {
      this.silences++;
    }
    this.log(`the feed cannot be read; retrying: ${error.message}`);
    this.sidecar = (this.sidecar + 1) % count;
    await this.pause(signal);
    if (this.freshness.leaseLeftMs === 0) {
      this.ack = undefined;
    }
  }

  /** Backs off after each round in which every sidecar has had a turn. */
  private async pause(signal: AbortSignal): Promise<void> {
    if (++this.setbacks % this.sidecars.urls.length === 0) {
      await this.retry.wait(signal);
    }
    if (this.restMs > 0) {
      await sleep(this.restMs, signal);
      this.restMs = 0;
    }
  }
}
