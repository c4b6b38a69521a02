/** Resolves after the time, or as soon as the signal aborts. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    onAbort(signal, wake);
  });
}

/** Calls the listener when the signal aborts, or at once if it has. */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): void {
  if (signal?.aborted) {
    listener();
  } else {
    signal?.addEventListener("abort", listener, { once: true });
  }
}

/** Returns a controller that also aborts when the parent does. Aborting it leaves no listener on the parent. */
export function childOf(parent: AbortSignal): AbortController {
  const child = new AbortController();
  const abort = (): void => child.abort(parent.reason);
  onAbort(parent, abort);
  onAbort(child.signal, () => parent.removeEventListener("abort", abort));
  return child;
}

/** Runs the work with a signal that aborts after the time. */
export async function within<T>(ms: number, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const deadline = new AbortController();
  const timer = setTimeout(() => deadline.abort(), ms);
  try {
    return await work(deadline.signal);
  } finally {
    clearTimeout(timer);
  }
}

const firstPauseMs = 20;

/** Pauses whose limit doubles. Their jitter keeps processes that failed together from retrying together. */
export class Backoff {
  private limitMs = 0;

  constructor(private readonly longestMs: number) {}

  wait(signal: AbortSignal): Promise<void> {
    this.limitMs = Math.min(Math.max(2 * this.limitMs, firstPauseMs), this.longestMs);
    return sleep(jitter(this.limitMs), signal);
  }

  reset(): void {
    this.limitMs = 0;
  }
}

/** Returns a random time between half the limit and the limit. */
export function jitter(limitMs: number): number {
  return limitMs * (1 - Math.random() / 2);
}
