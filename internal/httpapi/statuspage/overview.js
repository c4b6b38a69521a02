// Lays the page out: the troubles, then the cards that pass the filter.

import { feedCard, feedKey, followerCard, guardCard } from "./cards.js";
import { badge, button, el, named, quiet } from "./elements.js";
import { byName } from "./troubles.js";
import { fold, matches, nameMatches, paged, view } from "./view.js";
import { counted, grouped } from "./words.js";

// With more feeds than this, cards start folded.
const FEW_FEEDS = 3;
const FEED_ROWS = 25;
const TROUBLE_ROWS = 20;
// Below this width a trouble takes several lines. It matches page.css.
const NARROW_PIXELS = 792;

/**
 * @template Key
 * @param {Trouble[]} troubles
 * @param {(trouble: Trouble) => Key} keyOf
 * @returns {Map<Key, Trouble[]>}
 */
function troublesBy(troubles, keyOf) {
  /** @type {Map<Key, Trouble[]>} */
  const groups = new Map();
  for (const trouble of troubles) {
    const group = groups.get(keyOf(trouble)) || [];
    group.push(trouble);
    groups.set(keyOf(trouble), group);
  }
  return groups;
}

/**
 * Unfolds a feed's card, turns to its page and goes to it.
 * @param {Feed[]} feeds
 * @param {string} name
 */
function goToFeed(feeds, name) {
  view.unfolded.set(feedKey(name), true);
  view.pages.set("feeds", Math.floor(feeds.findIndex((feed) => feed.name === name) / FEED_ROWS));
  view.redraw();
  const card = /** @type {HTMLElement} */ (document.querySelector(`[data-key="${CSS.escape(feedKey(name))}"]`));
  card.scrollIntoView();
  /** @type {HTMLElement} */ (card.querySelector(".fold")).focus();
}

/**
 * The troubles of one kind. Until it is unfolded it shows only the oldest, so
 * that a thousand of one kind leave room on the screen for one of another.
 * @param {Kind} kind
 * @param {Trouble[]} troubles
 * @param {Feed[]} feeds
 * @returns {Element}
 */
function troubleGroup(kind, troubles, feeds) {
  const few = view.width < NARROW_PIXELS ? 1 : 2;
  const { unfolded, toggle } = fold(kind.one, false);
  const { shown, pager } = unfolded ? paged(kind.one, troubles, TROUBLE_ROWS) : { shown: troubles.slice(0, few), pager: [] };
  const where = (/** @type {string} */ name) =>
    (feeds.some((feed) => feed.name === name) ? button({ class: "link" }, () => goToFeed(feeds, name), named(name)) : el("span", {}, named(name)));
  const rows = shown.map((trouble) =>
    el("li", { "data-key": JSON.stringify([trouble.feed, trouble.key]) }, where(trouble.feed), " ", el("span", { class: "what" }, ...trouble.describe())));
  const more = button({ class: "link more", "aria-expanded": `${unfolded}` }, toggle, unfolded ? "fewer" : `${grouped(Math.max(troubles.length - few, 0))} more`);
  return el("div", { class: unfolded ? "kind whole" : "kind", "data-key": kind.one },
    el("h3", { class: kind.tone }, `${grouped(troubles.length)} ${troubles.length === 1 ? kind.one : kind.many}`),
    ...(unfolded || troubles.length > few ? [more] : []), el("ul", {}, ...rows), ...pager);
}

/**
 * @param {Status} status
 * @param {Feed[]} feeds those that pass the filter
 * @param {Trouble[]} troubles
 * @returns {Element[]}
 */
function totals(status, feeds, troubles) {
  const subscribers = status.feeds.reduce((sum, feed) => sum + feed.subscribers.length, 0);
  const all = counted(status.feeds.length, "feed");
  if (view.filter) return [el("h2", {}, `${grouped(feeds.length)} of ${all}`), quiet(`${feeds.length === 1 ? "matches" : "match"} the filter`)];
  return [el("h2", {}, all), quiet(counted(subscribers, "subscriber")), ...(troubles.length === 0 ? [badge("good", "no trouble")] : [])];
}

/** @type {(feed: Feed) => boolean} */
const feedMatches = (feed) => matches(feed) || [feed.transactions, feed.subscribers, feed.consumers || [], feed.tracked || []].some((rows) => rows.some(matches));

/**
 * Feeds are in the order of their names, which no change of state upsets.
 * @param {Status} status
 * @param {Trouble[]} allTroubles
 * @returns {Element[]}
 */
export function overview(status, allTroubles) {
  const troubles = allTroubles.filter(({ feed, subject }) => nameMatches(feed) || (subject && matches(subject)));
  const [byKind, byFeed] = [troublesBy(troubles, ({ kind }) => kind), troublesBy(troubles, ({ feed }) => feed)];
  const feeds = status.feeds.filter((feed) => byFeed.has(feed.name) || feedMatches(feed)).sort((a, b) => byName(a.name, b.name));
  const few = feeds.length <= FEW_FEEDS;
  const { shown, pager } = paged("feeds", feeds, FEED_ROWS);
  const guard = status.guard && { pollers: status.guard.pollers.filter(matches), unguarded: status.guard.unguarded.filter(matches) };
  const groups = Array.from(byKind, ([kind, ofKind]) => troubleGroup(kind, ofKind, feeds));
  return [
    ...(groups.length > 0 ? [el("section", { class: "troubles", "data-key": "troubles", "aria-label": "Troubles" }, ...groups)] : []),
    ...(status.follower ? [followerCard(status.follower, few)] : []),
    ...(guard && guard.pollers.length + guard.unguarded.length > 0 ? [guardCard(guard, troubles, few)] : []),
    ...(!few || view.filter ? [el("div", { class: "totals", "data-key": "totals" }, ...totals(status, feeds, troubles), ...pager)] : []),
    ...(shown.length > 0 ? [el("div", { class: "feeds", "data-key": "feeds" }, ...shown.map((feed) => feedCard(feed, byFeed.get(feed.name) || [], few)))] : []),
    ...(status.feeds.length === 0 ? [quiet("This sidecar serves no feed. Name a table with --feed.")] : []),
  ];
}
