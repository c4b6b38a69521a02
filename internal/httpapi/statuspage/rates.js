// Remembers each feed's count of events for a minute, and draws its rate.

import { el } from "./elements.js";
import { compact } from "./words.js";

/** @typedef {{at: number, events: number}} Sample */

const PLOT_MS = 60000;
// One more sample than is plotted, since a rate needs two.
const KEPT_MS = PLOT_MS + 1000;

/** @type {Map<string, Sample[]>} */
let samplesByFeed = new Map();

/**
 * Samples these feeds and forgets all others. A count that went down means a
 * restart, and starts the plot again.
 * @param {Feed[]} feeds
 * @param {number} at
 */
export function sampleRates(feeds, at) {
  samplesByFeed = new Map(feeds.map((feed) => {
    const [before, events] = [samplesByFeed.get(feed.name) || [], Number(feed.events)];
    const restarted = before.some((sample) => sample.events > events);
    return [feed.name, [...before.filter((sample) => !restarted && at - sample.at <= KEPT_MS), { at, events }]];
  }));
}

/** @type {(from: Sample, to: Sample) => number} */
const rateBetween = (from, to) => ((to.events - from.events) * 1000) / (to.at - from.at);

/**
 * @param {Feed} feed
 * @returns {string} events a second
 */
export function currentRate(feed) {
  const [from, to] = (samplesByFeed.get(feed.name) || []).slice(-2);
  return to ? compact(Math.round(rateBetween(from, to))) : "–";
}

/**
 * @param {Feed} feed
 * @returns {Element}
 */
export function plot(feed) {
  const samples = samplesByFeed.get(feed.name) || [];
  const now = Math.max(...samples.map((sample) => sample.at));
  const points = samples.slice(1).map((sample, i) => ({
    x: 100 - ((now - sample.at) / PLOT_MS) * 100,
    rate: rateBetween(samples[i], sample),
  }));
  const rates = points.map((point) => point.rate);
  const peak = Math.max(0, ...rates);
  const line = points.map(({ x, rate }) => `${x.toFixed(2)},${(99 - (rate / (peak || 1)) * 94).toFixed(2)}`).join(" ");
  const shapes = points.length === 0 ? [] : [
    el("polygon", { points: `${points[0].x.toFixed(2)},100 ${line} 100,100` }),
    el("polyline", { points: line }),
  ];
  return el("figure", {},
    el("figcaption", {},
      el("span", {}, el("b", {}, currentRate(feed)), " events/s"),
      el("span", {}, `last minute, peak ${compact(Math.round(peak))}`)),
    el("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, ...shapes));
}
