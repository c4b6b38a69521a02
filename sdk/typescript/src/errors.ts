/** The state must not be served: it is loading, its lease has run out, or it has stopped. */
export class StaleError extends Error {
  override readonly name = "StaleError";

  /** `cause` is the failure that the subscription is retrying or has stopped for. */
  constructor(why: string, cause?: Error) {
    super(`the cache may be stale: ${why}${cause ? `: ${cause.message}` : ""}`, cause && { cause });
  }
}

/** The subscription was closed. It is what `sync` then rejects with, and the reason of a handler's signal. */
export class ClosedError extends Error {
  override readonly name = "ClosedError";

  constructor() {
    super("the subscription is closed");
  }
}

/** The reason with which a handler's signal aborts when its consumer has been lost. */
export class DeposedError extends Error {
  override readonly name = "DeposedError";

  /** `cause` is why the hold could not be renewed, if a request failed. */
  constructor(cause?: Error) {
    super(`this process no longer holds the consumer: ${cause?.message ?? "the hold was not renewed in time, as when the event loop is blocked"}`, cause && { cause });
  }
}

/**
 * For `apply` to throw when it meets an event that it will never be able to use. The subscription
 * stops serving and loads again. If it has no loader, it stops with this error.
 */
export class ReloadError extends Error {
  override readonly name = "ReloadError";
}

/** A mirror cannot hold a row or a table, and a copy that lacked it would be wrong. */
export class RowError extends Error {
  override readonly name = "RowError";

  constructor(readonly table: string, problem: string, options?: { cause: unknown }) {
    super(`table ${table}: ${problem}`, options);
  }
}

/** An HTTP error answer. */
export class SidecarError extends Error {
  override readonly name = "SidecarError";

  constructor(
    message: string,
    /** The HTTP status. */
    readonly status: number,
    /** The API's error code, such as "unknown_feed". It is absent if something other than a sidecar answered. */
    readonly code?: string,
    /** "pruned" or "generation", with the code "snapshot_required". */
    readonly reason?: string,
  ) {
    super(message);
  }
}

/** A sidecar has sent nothing for too long. */
export class SilenceError extends Error {}

export function hasCode(error: unknown, ...codes: string[]): error is SidecarError {
  return error instanceof SidecarError && codes.includes(error.code ?? "");
}

/** Reports whether every sidecar would give the same answer, so that only a reload helps. */
export function isVerdict(error: unknown): error is SidecarError {
  return hasCode(error, "snapshot_required", "cursor_ahead");
}

/** Reports whether asking the same sidecar again is pointless. */
export function isRefusal(error: unknown): boolean {
  return error instanceof SidecarError && error.status < 500 && error.status !== 408 && error.status !== 429;
}

export function toError(thrown: unknown): Error {
  if (thrown instanceof Error) {
    return thrown;
  }
  const message = (thrown as { message?: unknown } | null | undefined)?.message ?? thrown;
  return new Error(typeof message === "string" ? message : `a value of type ${typeof thrown} was thrown; throw an Error`, { cause: thrown });
}
