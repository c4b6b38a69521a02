import { sleep, within } from "./pauses.js";
import { uniqueName } from "./sidecars.js";
import type { Sidecars } from "./sidecars.js";

export const leaveTimeoutMs = 2_000;
/** How long an abandoned request is taken to be still on its way. A slower one costs writers one lease, and no reader its freshness. */
const strayMs = 100;

/**
 * A named subscription as the sidecars know it. Its lease moves with it from one sidecar
 * to the next, and leaving at any of them ends it at all.
 */
export class Member {
  /** Replaced at each leave, so that a slow DELETE cannot end a lease that is granted after it was sent. */
  private instance = uniqueName();
  /** The sidecars that this instance has asked for a lease. */
  private readonly asked = new Set<number>();
  private strayUntil = 0;
  private leaving = Promise.resolve(true);

  constructor(private readonly sidecars: Sidecars, private readonly name: string) {}

  /** Returns the instance to send. It is called before the request, since a lease can be granted and its answer lost. */
  join(sidecar: number): string {
    this.asked.add(sidecar);
    return this.instance;
  }

  /** Notes that a request sent at this time was aborted. */
  abandoned(sent: number): void {
    this.strayUntil = sent + strayMs;
  }

  /** Gives up the lease, in the background. Readers must be refused first. */
  leave(): void {
    const route = `subscribers/${encodeURIComponent(this.name)}?instance=${this.instance}`;
    const stray = this.strayUntil - performance.now();
    const outcomes = Promise.allSettled([...this.asked].map((sidecar) => this.tell(sidecar, route, stray)));
    this.instance = uniqueName();
    this.asked.clear();
    this.leaving = Promise.all([outcomes, this.leaving]).then(([told]) => told.length === 0 || told.some(({ status }) => status === "fulfilled"));
  }

  /** Leaves, waits for earlier leaves too, and reports whether a sidecar could be told. */
  close(): Promise<boolean> {
    this.leave();
    return this.leaving;
  }

  private async tell(sidecar: number, route: string, stray: number): Promise<void> {
    const send = (): Promise<boolean> =>
      within(leaveTimeoutMs, (signal) => this.sidecars.ask({ sidecar, method: "DELETE", route, timeoutMs: leaveTimeoutMs, signal }, () => true));
    await send();
    if (stray > 0) {
      // It may have overtaken the abandoned request, which then joins again.
      await sleep(stray);
      await send();
    }
  }
}
