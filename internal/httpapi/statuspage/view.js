// What the reader has chosen to see: the filter, what is unfolded, and the page of each list.

import { button, el } from "./elements.js";
import { grouped } from "./words.js";

// The filter looks anywhere in a name, but only at the start of a field that is
// mostly random, where a few letters or digits would match by chance.
const NAME_FIELDS = ["name", "application", "feed", "url"];
const RANDOM_FIELDS = ["instance", "pid", "holder"];

export const view = {
  /** In lower case. */
  filter: "",
  /** @type {Map<string, boolean>} Only what the reader has folded or unfolded. */
  unfolded: new Map(),
  /** @type {Map<string, number>} From 0. */
  pages: new Map(),
  /** In pixels. */
  width: 0,
  /** @type {() => void} Draws the latest status again. */
  redraw: () => {},
};

/** @param {string} text */
export function setFilter(text) {
  view.filter = text.trim().toLowerCase();
  view.pages.clear();
  view.redraw();
}

/** @type {(name: string) => boolean} */
export const nameMatches = (name) => name.toLowerCase().includes(view.filter);

/** @type {(subject: Subject) => boolean} */
export const matches = (subject) => Object.entries(subject).some(([field, value]) =>
  (NAME_FIELDS.includes(field) && nameMatches(value)) || (RANDOM_FIELDS.includes(field) && value.toLowerCase().startsWith(view.filter)));

/**
 * @param {string} key
 * @param {boolean} byDefault
 * @returns {{unfolded: boolean, toggle: () => void}}
 */
export function fold(key, byDefault) {
  const unfolded = view.unfolded.has(key) ? Boolean(view.unfolded.get(key)) : byDefault;
  const toggle = () => {
    view.unfolded.set(key, !unfolded);
    view.redraw();
  };
  return { unfolded, toggle };
}

/**
 * The chosen page of a list, and the buttons that turn it if there are more pages.
 * @template Item
 * @param {string} key
 * @param {Item[]} items
 * @param {number} pageRows
 * @returns {{shown: Item[], pager: Element[]}}
 */
export function paged(key, items, pageRows) {
  const last = Math.ceil(items.length / pageRows) - 1;
  if (last < 1) return { shown: items, pager: [] };
  const page = Math.min(view.pages.get(key) || 0, last);
  const first = page * pageRows;
  const shown = items.slice(first, first + pageRows);
  // Not the attribute "disabled", which would drop the focus.
  const turn = (/** @type {string} */ label, /** @type {string} */ symbol, /** @type {number} */ to) =>
    button({ "aria-label": label, title: label, "aria-disabled": `${to === page}` }, () => {
      view.pages.set(key, to);
      view.redraw();
    }, symbol);
  const pager = el("div", { class: "pager", "data-key": "pager" },
    el("span", {}, `${grouped(first + 1)}–${grouped(first + shown.length)} of ${grouped(items.length)}`),
    turn("First page", "«", 0), turn("Previous page", "‹", Math.max(page - 1, 0)),
    turn("Next page", "›", Math.min(page + 1, last)), turn("Last page", "»", last));
  return { shown, pager: [pager] };
}
