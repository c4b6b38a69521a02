import { SidecarError, SilenceError, toError } from "./errors.js";
import { isRow } from "./json.js";
import type { Json } from "./json.js";
import { parse } from "./parser.js";
import { onAbort } from "./pauses.js";

export const notGapless = "the answer is not from Gapless; check that the URL is a sidecar's HTTP address";

/**
 * One request and its answer. It fails when the signal aborts, or when the sidecar sends nothing for `timeoutMs`.
 * The time between reads is the caller's own, and does not count. It must be closed.
 */
export class Exchange {
  private readonly controller = new AbortController();
  private body?: ReadableStreamDefaultReader<Uint8Array>;
  /** How many bytes of the body are still to come; NaN if that is not known. */
  private left = NaN;

  constructor(private readonly sidecar: string, private readonly timeoutMs: number, private readonly signal: AbortSignal) {
    onAbort(signal, this.abort);
  }

  private readonly abort = (): void => this.controller.abort(this.signal.reason);
  private readonly giveUp = (): void => this.controller.abort(new SilenceError(this.blame(`silent for ${Math.round(this.timeoutMs)} ms`)));

  /** `send` makes the request, which the sidecar may take `waitMs` to answer. An error answer is thrown. */
  async open(send: (signal: AbortSignal) => Promise<Response>, waitMs: number): Promise<void> {
    const response = await this.watch(send(this.controller.signal), waitMs, "; check that the URL is a running sidecar's HTTP address");
    this.body = response.body?.getReader();
    this.left = response.headers.has("content-encoding") ? NaN : Number(response.headers.get("content-length") ?? NaN);
    if (!response.ok) {
      throw this.refusal(response.status, parse(await this.readAll()));
    }
  }

  /** Returns the next bytes of the body, or undefined at its end. It counts them, since fetch is slow to report the end, and a writer may be waiting. */
  async read(): Promise<Uint8Array | undefined> {
    const chunk = this.body && this.left !== 0 ? (await this.watch(this.body.read(), 0)).value : undefined;
    this.left = chunk ? this.left - chunk.length : 0;
    return chunk;
  }

  async readAll(): Promise<Uint8Array> {
    const chunks: Uint8Array[] = [];
    for (let chunk = await this.read(); chunk; chunk = await this.read()) {
      chunks.push(chunk);
    }
    return concat(chunks);
  }

  close(): void {
    this.signal.removeEventListener("abort", this.abort);
    if (this.left !== 0) {
      this.controller.abort();
    }
  }

  /** Returns the error for a body such as {"error": {"code": …, "message": …}}. */
  refusal(status: number, body: Json | undefined): SidecarError {
    const { code, message, reason } = isRow(body) && isRow(body.error) ? body.error : ({} as Record<string, Json>);
    if (typeof code !== "string") {
      return new SidecarError(this.blame(`status ${status}: ${notGapless}`), status);
    }
    return new SidecarError(this.blame(`${String(message)} (${code})`), status, code, typeof reason === "string" ? reason : undefined);
  }

  blame(problem: string): string {
    return `sidecar ${this.sidecar}: ${problem}`;
  }

  private async watch<T>(step: Promise<T>, waitMs: number, advice = ""): Promise<T> {
    const alarm = setTimeout(this.giveUp, waitMs + this.timeoutMs);
    try {
      return await step;
    } catch (thrown) {
      if (this.controller.signal.aborted) {
        throw this.controller.signal.reason;
      }
      // fetch's own message is only "fetch failed".
      const error = toError(thrown);
      throw new Error(this.blame((toError(error.cause ?? error).message || error.message) + advice), { cause: error });
    } finally {
      clearTimeout(alarm);
    }
  }
}

export function concat(chunks: readonly Uint8Array[]): Uint8Array {
  if (chunks.length === 1) {
    return chunks[0];
  }
  const whole = new Uint8Array(chunks.reduce((length, chunk) => length + chunk.length, 0));
  let at = 0;
  for (const chunk of chunks) {
    whole.set(chunk, at);
    at += chunk.length;
  }
  return whole;
}
