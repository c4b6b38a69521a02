// Draws where a feed's ids stand.

import { el, quiet } from "./elements.js";
import { allRuns, newestCells, openRuns, size, toRuns } from "./ids.js";
import { view } from "./view.js";
import { compact, counted, duration, grouped, listed, span } from "./words.js";

const SLOT_PIXELS = 22;
/** @type {Record<Fate, string>} */
const SYMBOLS = { committed: "✓", open: "?", dead: "✕", settled: "·" };

/**
 * @param {Feed} feed
 * @returns {Element}
 */
export function figures(feed) {
  const open = toRuns(feed.open, "open").reduce((sum, run) => sum + size(run), 0n);
  const pairs = [
    ["Last id", feed.last],
    ["Floor", feed.floor],
    ["Open below last", grouped(open)],
    ["Oldest open", open > 0n ? duration(feed.oldest_open_ms) : "–"],
  ];
  return el("dl", {}, ...pairs.map(([label, value]) => el("div", {}, el("dt", {}, label), el("dd", {}, value))));
}

/**
 * @param {Run} run
 * @returns {Element}
 */
function stripCell(run) {
  const many = size(run) > 1n;
  const title = `${span(run)}: ${many ? `${counted(size(run), "id")} ` : ""}${run.fate}`;
  return el("li", { class: many ? `${run.fate} run` : run.fate, title, "aria-label": title },
    many ? `${SYMBOLS[run.fate]} ${compact(Number(size(run)))}` : SYMBOLS[run.fate]);
}

/**
 * @param {Feed} feed
 * @returns {Element}
 */
export function strip(feed) {
  const heading = el("h3", {}, "Recent ids");
  const cells = newestCells(allRuns(feed), Math.floor(view.width / SLOT_PIXELS) - 2);
  if (cells.length === 0) return el("div", {}, heading, quiet("The table has no events."));
  const legend = Object.entries(SYMBOLS)
    .filter(([fate]) => fate !== "settled" || cells.some((run) => run.fate === fate))
    .map(([fate, symbol]) => el("li", {}, el("span", { class: fate }, symbol), fate === "settled" ? "settled earlier" : fate));
  const open = openRuns(feed);
  return el("div", {},
    el("div", { class: "caption" }, heading, el("ul", { class: "legend" }, ...legend)),
    el("ol", { class: "strip" }, ...cells.map(stripCell)),
    el("p", { class: "axis" }, el("span", {}, `from ${cells[0].lo}`), el("span", {}, `to ${cells[cells.length - 1].hi}`)),
    el("p", { class: "listed" }, "Open: ", el("span", { class: "ids" }, listed(open) || "none")));
}
