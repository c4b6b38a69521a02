// The columns of each table.

import { badge, el, instanceTag, named } from "./elements.js";
import { toRuns } from "./ids.js";
import { heldBackBy } from "./troubles.js";
import { counted, duration, grouped, listed } from "./words.js";

/**
 * @param {Transaction} transaction
 * @returns {Child[][]}
 */
function holderCells({ pid, application, proxied, rows, ids, age_ms }) {
  const unseen = rows === "0" ? "not seen" : counted(rows, "row");
  return [
    [application ? named(application) : "(no name)", " ", el("small", {}, proxied ? "via proxy" : "direct")],
    [pid === "0" ? "prepared" : pid],
    [ids.length > 0 ? el("span", { class: "ids" }, listed(toRuns(ids, "open"))) : el("span", { class: "quiet" }, unseen)],
    [duration(age_ms)],
  ];
}

/** @type {Table<Transaction>} */
export const HOLDERS = {
  headings: ["Application", "Pid", "Ids", "For"],
  key: ({ pid }) => pid,
  cells: holderCells,
  pageRows: 8,
};

/**
 * @param {Subscriber} subscriber
 * @returns {Child[][]}
 */
function subscriberCells({ name, instance, caught_up, leased, remote, lag_ids, lag_ms }) {
  const progress = caught_up ? badge("good", "caught up") : badge("warn", "behind");
  return [
    [named(name), " ", instanceTag(instance)],
    [remote ? badge("plain", "other sidecar") : progress, " ", leased ? "" : badge("bad", "no lease")],
    [remote || caught_up ? "–" : `${counted(lag_ids, "id")}, ${duration(lag_ms)}`],
  ];
}

/** @type {Table<Subscriber>} */
export const SUBSCRIBERS = {
  headings: ["Name", "State", "Lag"],
  key: ({ name, instance }) => JSON.stringify([name, instance]),
  cells: subscriberCells,
};

/**
 * @param {Consumer} consumer
 * @param {boolean} troubled
 * @returns {Child[][]}
 */
function consumerCells({ name, sink, holder, idle_ms, lag_ids, problem }, troubled) {
  const held = troubled ? badge("warn", "stalled") : badge("good", "running");
  const state = holder ? held : badge("warn", "no holder");
  return [
    [named(name), " ", el("small", {}, sink || "")],
    problem ? [badge("bad", "failing"), " ", el("small", {}, named(problem))] : [state],
    [holder ? named(holder) : el("span", { class: "quiet" }, idle_ms === "0" ? "none" : `none for ${duration(idle_ms)}`)],
    [lag_ids === "0" ? "–" : counted(lag_ids, "id")],
  ];
}

/** @type {Table<Consumer>} */
export const CONSUMERS = {
  headings: ["Name", "State", "Holder", "Lag"],
  key: ({ name }) => name,
  cells: consumerCells,
};

/**
 * @param {Tracked} tracked
 * @returns {Child[][]}
 */
function trackedCells({ name, key = [], scope, excluded = [], warning }) {
  const state = warning ? [badge("warn", "warning"), " ", el("small", {}, named(warning))] : [badge("good", "tracked")];
  return [[named(name)], [named(key.join(", "))], [named(scope || "–")], [named(excluded.join(", ") || "–")], state];
}

/** @type {Table<Tracked>} */
export const TRACKED = {
  headings: ["Table", "Key", "Scope", "Excluded", "State"],
  key: ({ name }) => name,
  cells: trackedCells,
};

/**
 * @param {Followed} sidecar
 * @returns {Child[][]}
 */
function followedCells(sidecar) {
  const tone = sidecar.state === "ready" ? "good" : sidecar.state === "unready" ? "warn" : "bad";
  return [[named(sidecar.url), sidecar.in_use ? " in use" : ""], [sidecar.reason || ""], [badge(tone, sidecar.state.replace("_", " "))]];
}

/** @type {Table<Followed>} */
export const FOLLOWED = {
  headings: ["Sidecar", "Trouble", "State"],
  key: ({ url }) => url,
  cells: followedCells,
};

/**
 * @param {Poller} poller
 * @returns {Child[][]}
 */
function pollerCells({ feed, application, polls, last_poll_ms, held_back }) {
  const state = held_back
    ? [badge("warn", "held back"), " ", ...heldBackBy(held_back)]
    : [badge("good", "not held back")];
  return [[named(application || "(no name)")], [named(feed)], state, [grouped(polls)], [`${duration(last_poll_ms)} ago`]];
}

/** @type {Table<Poller>} */
export const POLLERS = {
  headings: ["Application", "Feed", "State", "Polls", "Latest"],
  key: ({ feed, application }) => JSON.stringify([feed, application]),
  cells: pollerCells,
};

/**
 * @param {Unguarded} unguarded
 * @returns {Child[][]}
 */
function unguardedCells({ feed, application, statement, advice, count }) {
  return [[named(application || "(no name)")], [named(feed)], [el("p", { class: "ids" }, named(statement)), el("small", {}, advice)], [grouped(count)]];
}

/** @type {Table<Unguarded>} */
export const UNGUARDED = {
  headings: ["Application", "Feed", "Statement", "Runs"],
  key: ({ feed, application, statement }) => JSON.stringify([feed, application, statement]),
  cells: unguardedCells,
};
