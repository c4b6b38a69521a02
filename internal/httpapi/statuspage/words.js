// Writes numbers, ids and times for people.

const LISTED_RANGES = 6;

/** @type {(n: bigint | number | Digits) => string} */
export const grouped = (n) => BigInt(n).toLocaleString("en");

/** @type {(n: bigint | number | Digits, noun: string) => string} */
export const counted = (n, noun) => `${grouped(n)} ${noun}${BigInt(n) === 1n ? "" : "s"}`;

/** @type {(run: Run) => string} */
export const span = (run) => (run.lo === run.hi ? `${run.lo}` : `${run.lo}–${run.hi}`);

/** @type {(n: number) => string} */
export const compact = (n) => n.toLocaleString("en", { notation: n < 1e15 ? "compact" : "scientific", maximumSignificantDigits: n < 1000 ? 3 : 2 });

/**
 * @param {Run[]} runs
 * @returns {string}
 */
export function listed(runs) {
  const shown = runs.slice(0, LISTED_RANGES).map(span).join(", ");
  const rest = runs.length - LISTED_RANGES;
  return rest > 0 ? `${shown} and ${counted(rest, "more range")}` : shown;
}

/**
 * @param {number | Digits} digits milliseconds
 * @returns {string}
 */
export function duration(digits) {
  const ms = Number(digits);
  const seconds = Math.floor(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  if (seconds < 1) return `${ms} ms`;
  if (seconds < 10) return `${(Math.floor(ms / 100) / 10).toFixed(1)} s`;
  if (minutes < 1) return `${seconds} s`;
  if (minutes < 60) return `${minutes} min ${seconds % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
