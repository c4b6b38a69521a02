// Decides what in a status is a trouble, and in which order troubles are shown.

import { el, instanceTag, named } from "./elements.js";
import { toRuns } from "./ids.js";
import { counted, duration, listed } from "./words.js";

// Holding an id or being behind is ordinary until it has lasted this long. It is the
// default wait_timeout, after which a subscriber that is behind makes commits warn.
const LONG_MS = 5000;

/** @type {(tone: Tone, one: string, many: string) => Kind} */
const newKind = (tone, one, many) => ({ tone, one, many });

// The gravest first.
const KINDS = {
  follower: newKind("bad", "follower not ready", "followers not ready"),
  unavailable: newKind("bad", "feed unavailable", "feeds unavailable"),
  refused: newKind("bad", "feed refused", "feeds refused"),
  failing: newKind("bad", "consumer or sink failing", "consumers or sinks failing"),
  unleased: newKind("bad", "subscriber with no lease", "subscribers with no lease"),
  paused: newKind("warn", "feed paused", "feeds paused"),
  waiting: newKind("warn", "feed waiting", "feeds waiting"),
  followed: newKind("warn", "sidecar not ready", "sidecars not ready"),
  held: newKind("warn", "long hold on ids", "long holds on ids"),
  behind: newKind("warn", "subscriber behind", "subscribers behind"),
  stalled: newKind("warn", "consumer or sink stalled", "consumers or sinks stalled"),
  heldBack: newKind("warn", "poller held back", "pollers held back"),
  unguarded: newKind("warn", "poll not guarded", "polls not guarded"),
  tracked: newKind("warn", "table with a warning", "tables with a warning"),
};

/** @type {(state: State) => Tone} */
export const toneOf = (state) => (state === "live" ? "good" : KINDS[state].tone);

/** @type {(name: string) => Element} */
const who = (name) => el("b", {}, named(name || "(no name)"));

/** @type {(holder: {pid: Digits, application: string}) => Child[]} */
const whoHolds = ({ pid, application }) => [who(application), " ", el("small", {}, pid === "0" ? "prepared" : `pid ${pid}`)];

/** @type {(held: HeldBack) => Child[]} */
export const heldBackBy = ({ at, ids, for_ms, by }) => [
  `${counted(ids, "id")} from id ${at}, for ${duration(for_ms)}`,
  ...by.flatMap((blocker, i) => [i === 0 ? ", by " : " or ", ...whoHolds(blocker)]),
];

/** @type {(ranges: Ranges) => string} */
const idsIn = (ranges) => `${ranges.length === 1 && ranges[0][0] === ranges[0][1] ? "id" : "ids"} ${listed(toRuns(ranges, "open"))}`;

/**
 * @param {Feed} feed
 * @returns {Trouble[]}
 */
function heldIDs(feed) {
  const held = { kind: KINDS.held, feed: feed.name, onlyIfLong: true };
  if (feed.transactions.length === 0 && feed.open.length > 0) {
    const describe = () => [`Id ${feed.open[0][0]} is open, for `, duration(feed.oldest_open_ms), ". Its holder is not known."];
    return [{ ...held, key: "", ageMs: Number(feed.oldest_open_ms), describe }];
  }
  const unseen = () => (feed.open.length > 0 ? `may hold ${idsIn(feed.open)}` : "holds ids");
  return feed.transactions.map((subject) => ({
    ...held, subject, key: subject.pid, ageMs: Number(subject.age_ms),
    describe: () => [...whoHolds(subject), ` ${subject.ids.length > 0 ? `holds ${idsIn(subject.ids)}` : unseen()}, for `, duration(subject.age_ms)],
  }));
}

/**
 * @param {Feed} feed
 * @param {Subscriber} subject
 * @returns {Trouble[]}
 */
function subscriberTroubles(feed, subject) {
  const { name, instance, caught_up, leased, lag_ids, lag_ms } = subject;
  if (leased && lag_ms === "0") return [];
  const lag = () => (caught_up || lag_ms === "0" ? " is left out of waits" : ` is ${counted(lag_ids, "id")} behind, for ${duration(lag_ms)}`);
  return [{
    kind: leased ? KINDS.behind : KINDS.unleased, feed: feed.name, subject, key: JSON.stringify([name, instance]),
    ageMs: Number(lag_ms), onlyIfLong: leased, describe: () => [who(name), " ", instanceTag(instance), lag()],
  }];
}

/**
 * @param {Feed} feed
 * @param {Consumer} subject
 * @returns {Trouble[]}
 */
function consumerTroubles(feed, subject) {
  const { name, holder, idle_ms, needs, lag_ids, problem } = subject;
  const about = { feed: feed.name, subject, key: name };
  if (problem) return [{ ...about, kind: KINDS.failing, describe: () => [who(name), ": ", named(problem)] }];
  const stalled = { ...about, kind: KINDS.stalled, onlyIfLong: true };
  const behind = () => (lag_ids === "0" ? "" : `, and is ${counted(lag_ids, "id")} behind`);
  if (!holder) return [{ ...stalled, ageMs: Number(idle_ms), describe: () => [who(name), ` has had no holder for ${duration(idle_ms)}`, behind()] }];
  // A consumer that keeps up also goes on needing an id that is still open.
  const waitsForOpenID = needs !== undefined && feed.open.length > 0 && BigInt(needs) >= BigInt(feed.open[0][0]);
  if (lag_ids === "0" || waitsForOpenID) return [];
  // The key changes with each step forward, so only one that stands still lasts long.
  return [{ ...stalled, key: `${needs} ${name}`, describe: () => [who(name), " ", el("small", {}, named(holder)), " does not advance", behind()] }];
}

/**
 * @param {Feed} feed
 * @returns {Trouble[]}
 */
function feedTroubles(feed) {
  const { name, state, reason = "", subscribers, consumers = [], tracked = [] } = feed;
  // Every subscriber of a feed that is not live loses its lease, which would bury the cause.
  const delivery = state === "live"
    ? subscribers.flatMap((subscriber) => subscriberTroubles(feed, subscriber))
    : [{ kind: KINDS[state], feed: name, key: "", describe: () => [named(reason)] }];
  const warnings = tracked.filter((table) => table.warning).map((subject) => ({
    kind: KINDS.tracked, feed: name, subject, key: subject.name, describe: () => [who(subject.name), ": ", named(subject.warning || "")],
  }));
  return [...delivery, ...heldIDs(feed), ...consumers.flatMap((consumer) => consumerTroubles(feed, consumer)), ...warnings];
}

/**
 * @param {Guard} guard
 * @returns {Trouble[]}
 */
function guardTroubles({ pollers, unguarded }) {
  const heldBack = pollers.flatMap((subject) => {
    const { feed, application, held_back } = subject;
    if (!held_back) return [];
    const describe = () => [who(application), " is held back ", ...heldBackBy(held_back)];
    return [{ kind: KINDS.heldBack, feed, subject, key: application, ageMs: Number(held_back.for_ms), onlyIfLong: true, describe }];
  });
  return [...heldBack, ...unguarded.map((subject) => ({
    kind: KINDS.unguarded, feed: subject.feed, subject, key: JSON.stringify([subject.application, subject.statement]),
    describe: () => [who(subject.application), " can miss events: ", named(subject.advice)],
  }))];
}

/**
 * @param {Follower} follower
 * @returns {Trouble[]}
 */
function followerTroubles({ problem, sidecars }) {
  const unready = sidecars.filter((sidecar) => sidecar.state !== "ready").map((subject) => ({
    kind: KINDS.followed, feed: "", subject, key: subject.url, describe: () => [who(subject.url), ": ", named(subject.reason || subject.state)],
  }));
  return problem ? [{ kind: KINDS.follower, feed: "", key: "", describe: () => [named(problem)] }, ...unready] : unready;
}

export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** @type {Map<string, number>} When each trouble of the last status began. */
let beginnings = new Map();

/**
 * The gravest kind first, and within a kind the oldest first. A beginning is worked out only
 * once, because ages jitter, and troubles of one age would trade places at every refresh.
 * @param {Status} status
 * @param {number} now
 * @returns {Trouble[]}
 */
export function findTroubles({ feeds, follower, guard }, now) {
  const kinds = Object.values(KINDS);
  const found = [...(follower ? followerTroubles(follower) : []), ...feeds.flatMap(feedTroubles), ...(guard ? guardTroubles(guard) : [])]
    .map((trouble) => {
      const id = JSON.stringify([trouble.kind.one, trouble.feed, trouble.key]);
      const began = beginnings.get(id) || now - (trouble.ageMs || 0);
      return { trouble, id, began, ageMs: trouble.ageMs === undefined ? now - began : trouble.ageMs };
    });
  beginnings = new Map(found.map(({ id, began }) => [id, began]));
  return found
    .filter(({ trouble, ageMs }) => !trouble.onlyIfLong || ageMs >= LONG_MS)
    .sort((a, b) => kinds.indexOf(a.trouble.kind) - kinds.indexOf(b.trouble.kind) || a.began - b.began || byName(a.id, b.id))
    .map(({ trouble }) => trouble);
}
