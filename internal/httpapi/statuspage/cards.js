// Draws the cards: one for each feed, one for the guard and one for a follower.

import { badge, button, el, named, quiet } from "./elements.js";
import { currentRate, plot } from "./rates.js";
import { figures, strip } from "./strip.js";
import { CONSUMERS, FOLLOWED, HOLDERS, POLLERS, SUBSCRIBERS, TRACKED, UNGUARDED } from "./tables.js";
import { byName, toneOf } from "./troubles.js";
import { fold, matches, nameMatches, paged } from "./view.js";
import { counted } from "./words.js";

const TABLE_ROWS = 20;

/** @type {(name: string) => string} */
export const feedKey = (name) => `feed ${name}`;

/**
 * One page of a table. Troubled rows come first, in the order of their troubles.
 * @template {Subject} Row
 * @param {string} key
 * @param {Table<Row>} columns
 * @param {Row[]} rows
 * @param {Trouble[]} troubles
 * @returns {Element[]}
 */
function table(key, columns, rows, troubles) {
  const ranks = new Map(troubles.map(({ subject }, i) => [subject, i - troubles.length]));
  const troubledFirst = [...rows].sort((a, b) => (ranks.get(a) || 0) - (ranks.get(b) || 0));
  const { shown, pager } = paged(key, troubledFirst, columns.pageRows || TABLE_ROWS);
  const head = el("tr", {}, ...columns.headings.map((heading) => el("th", { scope: "col" }, heading)));
  const body = shown.map((row) => el("tr", { "data-key": columns.key(row) },
    ...columns.cells(row, ranks.has(row)).map((cell, i) => el("td", { "data-heading": columns.headings[i] }, ...cell))));
  return [...pager, el("table", {}, el("thead", {}, head), el("tbody", {}, ...body))];
}

/**
 * A card that folds to its first line.
 * @param {{key: string, kind: string, name: string, unfoldedByDefault: boolean}} card
 * @param {(unfolded: boolean) => Child[]} beside what follows the name
 * @param {() => Element[]} body
 * @returns {Element}
 */
function foldingCard({ key, kind, name, unfoldedByDefault }, beside, body) {
  const { unfolded, toggle } = fold(key, unfoldedByDefault);
  const title = el("div", { class: "title", "data-key": "title" },
    button({ class: "fold", "aria-expanded": `${unfolded}`, "aria-label": name }, toggle), el("h2", {}, named(name)), ...beside(unfolded));
  // The whole line is a button too, but not for the click that ends a selection.
  title.onclick = ({ target }) => {
    if (!(target instanceof HTMLButtonElement) && String(getSelection()) === "") toggle();
  };
  return el("section", { class: `${kind} ${unfolded ? "unfolded" : "folded"}`, "data-key": key }, title, ...(unfolded ? body() : []));
}

/** @type {(troubles: Trouble[]) => Element[]} */
const troubleCount = (troubles) => (troubles.length > 0 ? [badge(troubles[0].kind.tone, counted(troubles.length, "trouble"))] : []);

/**
 * @param {Feed} feed
 * @param {Trouble[]} troubles
 * @returns {Element[]}
 */
function feedBody(feed, troubles) {
  /** @type {<Row extends Subject>(part: string, heading: string, columns: Table<Row>, rows: Row[], none?: string) => Element} */
  const list = (part, heading, columns, rows, none = "") => {
    const found = nameMatches(feed.name) ? rows : rows.filter(matches);
    const contents = found.length > 0 ? table(`${part} ${feed.name}`, columns, found, troubles) : [quiet(rows.length > 0 ? "None matches the filter." : none)];
    return el("div", { class: `list ${part}`, "data-key": part }, el("h3", {}, heading), ...contents);
  };
  const holders = [...feed.transactions].sort((a, b) => Number(b.age_ms) - Number(a.age_ms));
  const subscribers = [...feed.subscribers].sort((a, b) => Number(a.leased) - Number(b.leased) || byName(a.name, b.name));
  return [
    ...(feed.reason ? [el("p", { class: `reason ${toneOf(feed.state)}` }, feed.reason)] : []),
    ...(feed.generation === "" ? [] : [
      el("div", { class: "columns" }, figures(feed), plot(feed)),
      strip(feed),
      el("div", { class: "columns lists" },
        list("holders", "Who holds ids", HOLDERS, holders, "No transaction is known to hold an id."),
        list("subscribers", "Subscribers", SUBSCRIBERS, subscribers, "No named subscriber.")),
    ]),
    ...(feed.consumers ? [list("consumers", "Consumers and sinks", CONSUMERS, feed.consumers)] : []),
    ...(feed.tracked ? [list("tracked", "Tracked tables", TRACKED, feed.tracked)] : []),
  ];
}

/**
 * @param {Feed} feed
 * @param {Trouble[]} troubles those of this feed
 * @param {boolean} unfoldedByDefault
 * @returns {Element}
 */
export function feedCard(feed, troubles, unfoldedByDefault) {
  const facts = () => quiet(feed.generation === "" ? "" : `generation ${feed.generation} · setup ${feed.setup ? "installed" : "not installed"}`);
  const glance = () => el("p", { class: "quiet glance" },
    el("span", {}, counted(feed.subscribers.length, "subscriber")), el("span", {}, `${currentRate(feed)} events/s`));
  return foldingCard({ key: feedKey(feed.name), kind: "feed", name: feed.name, unfoldedByDefault },
    (unfolded) => [badge(toneOf(feed.state), feed.state), ...(unfolded ? [facts()] : [...troubleCount(troubles), glance()])],
    () => feedBody(feed, troubles));
}

/**
 * @param {Follower} follower
 * @param {boolean} unfoldedByDefault
 * @returns {Element}
 */
export function followerCard({ version, problem, sidecars }, unfoldedByDefault) {
  return foldingCard({ key: "follower", kind: "feed follower", name: "Follower", unfoldedByDefault },
    () => [problem ? badge("bad", "not ready") : badge("good", "ready"), quiet(`${version} · the feeds below are those of the sidecar in use`)],
    () => [...(problem ? [el("p", { class: "reason bad" }, problem)] : []), ...table("followed", FOLLOWED, sidecars, [])]);
}

/**
 * @param {Guard} guard
 * @param {Trouble[]} troubles
 * @param {boolean} unfoldedByDefault
 * @returns {Element}
 */
export function guardCard({ pollers, unguarded }, troubles, unfoldedByDefault) {
  /** @type {Set<Subject | undefined>} */
  const own = new Set([...pollers, ...unguarded]);
  return foldingCard({ key: "guard", kind: "feed guard", name: "Guarded pollers", unfoldedByDefault },
    (unfolded) => [...(unfolded ? [] : troubleCount(troubles.filter(({ subject }) => own.has(subject)))), quiet("connections through this sidecar with gapless.guard on")],
    () => [
      ...(pollers.length > 0 ? table("pollers", POLLERS, pollers, troubles) : []),
      ...(unguarded.length > 0 ? [el("div", { class: "list", "data-key": "unguarded" },
        el("h3", {}, "Statements that cannot be guarded, and can miss events"), ...table("unguarded", UNGUARDED, unguarded, troubles))] : []),
    ]);
}
