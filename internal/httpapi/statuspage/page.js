// Asks for /v1/status once a second, and draws it.

import { patch } from "./elements.js";
import { overview } from "./overview.js";
import { sampleRates } from "./rates.js";
import { findTroubles } from "./troubles.js";
import { setFilter, view } from "./view.js";
import { counted } from "./words.js";

const REFRESH_MS = 1000;
const ANSWER_TIMEOUT_MS = 4000;

/**
 * @returns {Promise<Status>}
 */
async function fetchStatus() {
  const abort = new AbortController();
  setTimeout(() => abort.abort(), ANSWER_TIMEOUT_MS);
  // Not a relative URL: fetch refuses one if the page's address has a password in it.
  const url = new URL("v1/status", location.origin + location.pathname);
  const silent = () => Promise.reject(new Error("The sidecar does not answer."));
  const response = await fetch(url.href, { cache: "no-store", signal: abort.signal }).catch(silent);
  if (response.status === 401) throw new Error("The sidecar refuses the token; reload to enter it again.");
  if (!response.ok) throw new Error(`The sidecar's address answers with HTTP ${response.status}.`);
  const text = await response.text().catch(silent);
  const stringOrNumber = /"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g;
  return JSON.parse(text.replace(stringOrNumber, (token) => (token.startsWith('"') ? token : `"${token}"`)));
}

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(id: string, text: string) => void} */
const say = (id, text) => patch(byId(id), text ? [new Text(text)] : []);

/**
 * @param {Status} status
 * @param {Trouble[]} troubles
 * @returns {string}
 */
function tabTitle(status, troubles) {
  if (status.follower && status.follower.problem) return "Gapless: the follower is not ready";
  if (status.feeds.some((feed) => feed.state !== "live")) return "Gapless: a feed is not live";
  return troubles.length > 0 ? `Gapless: ${counted(troubles.length, "trouble")}` : "Gapless";
}

/**
 * Draws a new status without moving what the reader is looking at.
 * @param {Status} status
 * @param {Trouble[]} troubles
 */
function draw(status, troubles) {
  const main = byId("feeds");
  view.redraw = () => {
    view.width = main.clientWidth;
    patch(main, overview(status, troubles));
  };
  const holders = /** @type {HTMLElement[]} */ (Array.from(main.querySelectorAll(".holders")));
  const heights = holders.map((list) => list.offsetHeight);
  const focused = main.querySelector(":focus");
  const top = focused ? focused.getBoundingClientRect().top : -1;
  view.redraw();
  // Holders come and go at every refresh, so their list gives back no height until the reader acts.
  holders.forEach((list, i) => (list.style.minHeight = `${heights[i]}px`));
  // At the top of the page, a new trouble must come into sight instead.
  if (focused && focused.isConnected && scrollY > 0 && top >= 0 && top < innerHeight) scrollBy(0, focused.getBoundingClientRect().top - top);
}

/** @returns {Promise<never>} */
async function poll() {
  let shownFrom = "";
  for (;;) {
    try {
      const status = await fetchStatus();
      const now = performance.now();
      const troubles = findTroubles(status, now);
      sampleRates(status.feeds, now);
      draw(status, troubles);
      say("version", status.version);
      say("trouble", "");
      document.title = tabTitle(status, troubles);
      shownFrom = ` What you see is from ${new Date().toLocaleString()}.`;
    } catch (error) {
      sampleRates([], 0);
      say("trouble", `${error instanceof Error ? error.message : error}${shownFrom} Still trying.`);
      document.title = "Gapless: no answer";
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

const filterBox = /** @type {HTMLInputElement} */ (byId("filter"));
filterBox.addEventListener("input", () => setFilter(filterBox.value));
addEventListener("resize", () => view.redraw());
poll();
