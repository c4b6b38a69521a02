import { neverRuns } from "./checks.js";

/** Runs the user's handlers, one at a time, and tells of the two mistakes that would otherwise pass in silence. */
export class Handlers {
  private running = false;
  private alarm?: ReturnType<typeof setTimeout>;

  constructor(private readonly patienceMs: number, private readonly log: (message: string) => void) {}

  async run(handler: () => unknown): Promise<void> {
    this.running = true;
    try {
      refuseGenerator(await handler());
    } finally {
      this.running = false;
      clearTimeout(this.alarm);
      this.alarm = undefined;
    }
  }

  /** Notes a call that waits for the running handler. Nothing shows whether that handler awaits it, so it can only warn. */
  awaitedBy(method: "sync" | "close"): void {
    if (this.running) {
      this.alarm ??= setTimeout(() => {
        this.log(`${method}() has waited ${this.patienceMs} ms for a handler; if the handler awaits that call, neither will end, so remove the await`);
      }, this.patienceMs);
    }
  }
}

/** A handler that returns a generator has not done its work. */
export function refuseGenerator(result: unknown): void {
  if (/Generator]$/.test(Object.prototype.toString.call(result))) {
    throw new TypeError(`a handler's result ${neverRuns}`);
  }
}
