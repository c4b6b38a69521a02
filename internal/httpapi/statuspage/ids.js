// Turns a feed's ranges of ids into the cells of its strip.

// A run of more ids than this is drawn as one cell of this many slots.
const RUN_SLOTS = 3;

/** @type {(a: bigint, b: bigint) => bigint} */
const max = (a, b) => (a > b ? a : b);

/** @type {(ranges: Ranges, fate: Fate) => Run[]} */
export const toRuns = (ranges, fate) => ranges.map(([lo, hi]) => ({ lo: BigInt(lo), hi: BigInt(hi), fate }));

/** @type {(run: Run) => bigint} */
export const size = (run) => run.hi - run.lo + 1n;

/**
 * The open ids, with those above the last commit that the proxy has seen taken.
 * @param {Feed} feed
 * @returns {Run[]}
 */
export function openRuns(feed) {
  const last = BigInt(feed.last);
  const above = feed.transactions
    .flatMap((transaction) => toRuns(transaction.ids, "open"))
    .filter((run) => run.hi > last)
    .sort((a, b) => Number(a.lo - b.lo));
  const runs = toRuns(feed.open, "open");
  let through = last;
  for (const run of above) {
    if (run.hi > through) runs.push({ ...run, lo: max(run.lo, through + 1n) });
    through = max(through, run.hi);
  }
  return runs;
}

/**
 * Every id that the sidecar can speak for, ascending. Below known_from it does
 * not know which ids committed and which died.
 * @param {Feed} feed
 * @returns {Run[]}
 */
export function allRuns(feed) {
  const [floor, last, known] = [feed.floor, feed.last, feed.known_from].map(BigInt);
  const gaps = [...openRuns(feed), ...toRuns(feed.dead, "dead")].sort((a, b) => Number(a.lo - b.lo));
  /** @type {Run[]} */
  const runs = [];
  let next = floor;
  /** @param {bigint} end the first id to leave out */
  const fillUpTo = (end) => {
    const hi = end > last ? last : end - 1n;
    runs.push({ lo: next, hi: hi < known ? hi : known - 1n, fate: "settled" });
    runs.push({ lo: max(next, known), hi, fate: "committed" });
  };
  for (const gap of gaps) {
    fillUpTo(gap.lo);
    runs.push(gap);
    next = max(next, gap.hi + 1n);
  }
  fillUpTo(last + 1n);
  return runs.filter((run) => run.lo <= run.hi);
}

/**
 * The newest cells that fit: one for each id of a short run, one for a long run.
 * @param {Run[]} runs
 * @param {number} slots
 * @returns {Run[]}
 */
export function newestCells(runs, slots) {
  const cells = runs.slice(-slots).flatMap((run) => {
    if (size(run) > RUN_SLOTS) return [run];
    return Array.from({ length: Number(size(run)) }, (_, i) => ({ ...run, lo: run.lo + BigInt(i), hi: run.lo + BigInt(i) }));
  });
  let used = 0;
  return cells.reverse().filter((cell) => (used += size(cell) > 1n ? RUN_SLOTS : 1) <= slots).reverse();
}
