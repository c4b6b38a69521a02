// Draws /v1/status once a second. Text reaches the page only as text nodes and
// attribute values, never as markup.

/**
 * A number as its decimal digits, since ids outgrow a double.
 * @typedef {string} Digits
 */
/** @typedef {[Digits, Digits][]} Ranges */
/** @typedef {"live" | "waiting" | "paused" | "refused" | "unavailable"} State */
/** @typedef {{pid: Digits, application: string, proxied: boolean, rows: Digits, ids: Ranges, age_ms: Digits}} Transaction */
/** @typedef {{name: string, instance?: string, caught_up: boolean, leased: boolean, remote: boolean, lag_ids: Digits, lag_ms: Digits}} Subscriber */
/** @typedef {{name: string, table: string, key?: string[], scope?: string, excluded?: string[], warning?: string}} Tracked */
/** @typedef {{name: string, sink?: string, holder?: string, idle_ms: Digits, lag_ids: Digits, problem?: string}} Consumer */
/**
 * @typedef {object} Feed
 * @property {string} name
 * @property {State} state
 * @property {string} [reason]
 * @property {string} generation
 * @property {boolean} setup
 * @property {Digits} floor
 * @property {Digits} last
 * @property {Digits} known_from
 * @property {Ranges} open
 * @property {Digits} oldest_open_ms
 * @property {Ranges} dead
 * @property {Digits} events
 * @property {Transaction[]} transactions
 * @property {Subscriber[]} subscribers
 * @property {Consumer[]} [consumers]
 * @property {Tracked[]} [tracked]
 */
/** @typedef {{url: string, state: string, reason?: string, in_use: boolean}} Followed */
/** @typedef {{version: string, problem?: string, sidecars: Followed[]}} Follower */
/** @typedef {{at: Digits, ids: Digits, for_ms: Digits, by: {pid: Digits, application: string}[]}} HeldBack */
/** @typedef {{feed: string, application: string, polls: Digits, last_poll_ms: Digits, held_back?: HeldBack}} Poller */
/** @typedef {{feed: string, application: string, statement: string, advice: string, count: Digits}} Unguarded */
/** @typedef {{pollers: Poller[], unguarded: Unguarded[]}} Guard */
/** @typedef {{version: string, feeds: Feed[], follower?: Follower, guard?: Guard}} Status */
/** @typedef {"committed" | "open" | "dead" | "settled"} Fate */
/** @typedef {{lo: bigint, hi: bigint, fate: Fate}} Run */
/** @typedef {{at: number, events: number}} Sample */
/** @typedef {Node | string} Child */

const REFRESH_MS = 1000;
const ANSWER_TIMEOUT_MS = 4000;
const PLOT_MS = 60000;
const TABLE_ROWS = 20;
const LISTED_RANGES = 6;
const SLOT_PIXELS = 22;
// A run of more ids than this is drawn as one cell of this many slots.
const RUN_SLOTS = 3;

/** @type {Record<Fate, string>} */
const SYMBOLS = { committed: "✓", open: "?", dead: "✕", settled: "·" };
/** @type {Record<State, string>} */
const TONES = { live: "good", waiting: "warn", paused: "warn", refused: "bad", unavailable: "bad" };

// Ids

/** @type {(a: bigint, b: bigint) => bigint} */
const max = (a, b) => (a > b ? a : b);

/** @type {(ranges: Ranges, fate: Fate) => Run[]} */
const toRuns = (ranges, fate) => ranges.map(([lo, hi]) => ({ lo: BigInt(lo), hi: BigInt(hi), fate }));

/** @type {(run: Run) => bigint} */
const size = (run) => run.hi - run.lo + 1n;

/**
 * The open ids, with those above the last commit that the proxy has seen taken.
 * @param {Feed} feed
 * @returns {Run[]}
 */
function openRuns(feed) {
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
function allRuns(feed) {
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
function newestCells(runs, slots) {
  const cells = runs.slice(-slots).flatMap((run) => {
    if (size(run) > RUN_SLOTS) return [run];
    return Array.from({ length: Number(size(run)) }, (_, i) => ({ ...run, lo: run.lo + BigInt(i), hi: run.lo + BigInt(i) }));
  });
  let used = 0;
  return cells.reverse().filter((cell) => (used += size(cell) > 1n ? RUN_SLOTS : 1) <= slots).reverse();
}

// Words

/** @type {(n: bigint | Digits) => string} */
const grouped = (n) => BigInt(n).toLocaleString("en");

/** @type {(n: bigint | Digits, noun: string) => string} */
const counted = (n, noun) => `${grouped(n)} ${noun}${BigInt(n) === 1n ? "" : "s"}`;

/** @type {(run: Run) => string} */
const span = (run) => (run.lo === run.hi ? `${run.lo}` : `${run.lo}–${run.hi}`);

/** @type {(n: number) => string} */
const compact = (n) => n.toLocaleString("en", { notation: n < 1e15 ? "compact" : "scientific", maximumSignificantDigits: n < 1000 ? 3 : 2 });

/**
 * @param {Run[]} runs
 * @returns {string}
 */
function listed(runs) {
  const shown = runs.slice(0, LISTED_RANGES).map(span).join(", ");
  const rest = runs.length - LISTED_RANGES;
  return rest > 0 ? `${shown} and ${counted(BigInt(rest), "more range")}` : shown;
}

/**
 * @param {Digits} digits milliseconds
 * @returns {string}
 */
function duration(digits) {
  const ms = Number(digits);
  const seconds = Math.floor(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  if (seconds < 1) return `${ms} ms`;
  if (minutes < 1) return `${Math.floor(ms / 100) / 10} s`;
  if (minutes < 60) return `${minutes} min ${seconds % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

// Elements

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 * @returns {Element}
 */
function el(tag, attributes, ...children) {
  const drawn = ["svg", "polygon", "polyline"].includes(tag);
  const element = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/**
 * A name that a user chose, which cannot reorder the text around it.
 * @type {(name: string) => Element}
 */
const named = (name) => el("bdi", {}, name);

/** @type {(tone: string, text: string) => Element} */
const badge = (tone, text) => el("span", { class: `badge ${tone}` }, text);

/** @type {(text: string) => Element} */
const quiet = (text) => el("p", { class: "quiet" }, text);

/**
 * Gives parent these children, keeping the nodes that have not changed so that
 * a selection or a tooltip outlives a refresh.
 * @param {Node} parent
 * @param {Node[]} children
 */
function patch(parent, children) {
  children.forEach((child, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.appendChild(child);
    else if (old.cloneNode().isEqualNode(child.cloneNode())) patch(old, Array.from(child.childNodes));
    else old.replaceWith(child);
  });
  for (const extra of Array.from(parent.childNodes).slice(children.length)) extra.remove();
}

/**
 * @template Item
 * @param {string[]} headings
 * @param {Item[]} items
 * @param {(item: Item) => Child[][]} toCells
 * @returns {Element[]}
 */
function table(headings, items, toCells) {
  const head = el("tr", {}, ...headings.map((heading) => el("th", { scope: "col" }, heading)));
  const rows = items.slice(0, TABLE_ROWS).map((item) => el("tr", {}, ...toCells(item).map((cell) => el("td", {}, ...cell))));
  const rest = items.length - rows.length;
  return [
    el("table", {}, el("thead", {}, head), el("tbody", {}, ...rows)),
    ...(rest > 0 ? [quiet(`${grouped(BigInt(rest))} more; gapless status lists them all.`)] : []),
  ];
}

// A feed's parts

/**
 * @param {Feed} feed
 * @returns {Element}
 */
function figures(feed) {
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
 * @param {Sample[]} samples
 * @returns {Element}
 */
function plot(samples) {
  const now = samples[samples.length - 1].at;
  const points = samples.slice(1).map((sample, i) => ({
    x: 100 - ((now - sample.at) / PLOT_MS) * 100,
    rate: ((sample.events - samples[i].events) * 1000) / (sample.at - samples[i].at),
  }));
  const rates = points.map((point) => point.rate);
  const peak = Math.max(0, ...rates);
  const line = points.map(({ x, rate }) => `${x.toFixed(2)},${(99 - (rate / (peak || 1)) * 94).toFixed(2)}`).join(" ");
  const shapes = points.length === 0 ? [] : [
    el("polygon", { points: `${points[0].x.toFixed(2)},100 ${line} 100,100` }),
    el("polyline", { points: line }),
  ];
  const current = rates.length === 0 ? "–" : compact(Math.round(rates[rates.length - 1]));
  return el("figure", {},
    el("figcaption", {},
      el("span", {}, el("b", {}, current), " events/s"),
      el("span", {}, `last minute, peak ${compact(Math.round(peak))}`)),
    el("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, ...shapes));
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
 * @param {number} slots
 * @returns {Element}
 */
function strip(feed, slots) {
  const heading = el("h3", {}, "Recent ids");
  const cells = newestCells(allRuns(feed), slots);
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

/**
 * @param {Subscriber} subscriber
 * @returns {Child[][]}
 */
function subscriberCells({ name, instance, caught_up, leased, remote, lag_ids, lag_ms }) {
  const progress = caught_up ? badge("good", "caught up") : badge("warn", "behind");
  return [
    [named(name), " ", el("small", {}, named(instance || ""))],
    [remote ? badge("plain", "other sidecar") : progress, " ", leased ? "" : badge("bad", "no lease")],
    [remote || caught_up ? "–" : `${counted(lag_ids, "id")}, ${duration(lag_ms)}`],
  ];
}

/**
 * @param {Feed} feed
 * @returns {Element}
 */
function people(feed) {
  const holders = [...feed.transactions].sort((a, b) => Number(b.age_ms) - Number(a.age_ms));
  // Whole seconds, so that subscribers who keep up do not trade places at every refresh.
  const lag = (/** @type {Subscriber} */ subscriber) => Math.floor(Number(subscriber.lag_ms) / 1000);
  const subscribers = [...feed.subscribers].sort((a, b) => lag(b) - lag(a));
  return el("div", { class: "columns" },
    el("div", { class: "holders" }, el("h3", {}, "Who holds ids"), ...(holders.length > 0
      ? table(["Application", "Pid", "Ids", "For"], holders, holderCells)
      : [quiet("No transaction is known to hold an id.")])),
    el("div", { class: "subscribers" }, el("h3", {}, "Subscribers"), ...(subscribers.length > 0
      ? table(["Name", "State", "Lag"], subscribers, subscriberCells)
      : [quiet("No named subscriber.")])));
}

/**
 * @param {Consumer} consumer
 * @returns {Child[][]}
 */
function consumerCells({ name, sink, holder, idle_ms, lag_ids, problem }) {
  const state = holder ? badge("good", "running") : badge("warn", "no holder");
  return [
    [named(name), " ", el("small", {}, sink || "")],
    problem ? [badge("bad", "failing"), " ", el("small", {}, named(problem))] : [state],
    [holder ? named(holder) : el("span", { class: "quiet" }, idle_ms === "0" ? "none" : `none for ${duration(idle_ms)}`)],
    [lag_ids === "0" ? "–" : counted(lag_ids, "id")],
  ];
}

/**
 * @param {Consumer[]} all
 * @returns {Element}
 */
function consumers(all) {
  const rank = (/** @type {Consumer} */ consumer) => (consumer.problem ? 0 : 1 + Number(Boolean(consumer.holder)));
  const troubledFirst = [...all].sort((a, b) => rank(a) - rank(b));
  return el("div", { class: "consumers" }, el("h3", {}, "Consumers and sinks"), ...table(["Name", "State", "Holder", "Lag"], troubledFirst, consumerCells));
}

/**
 * @param {Tracked} tracked
 * @returns {Child[][]}
 */
function trackedCells({ name, key = [], scope, excluded = [], warning }) {
  const state = warning ? [badge("warn", "warning"), " ", el("small", {}, named(warning))] : [badge("good", "tracked")];
  return [[named(name)], [named(key.join(", "))], [named(scope || "–")], [named(excluded.join(", ") || "–")], state];
}

/**
 * @param {Tracked[]} tables
 * @returns {Element}
 */
function trackedTables(tables) {
  const warnedFirst = [...tables].sort((a, b) => Number(!a.warning) - Number(!b.warning));
  return el("div", { class: "tracked" }, el("h3", {}, "Tracked tables"), ...table(["Table", "Key", "Scope", "Excluded", "State"], warnedFirst, trackedCells));
}

/**
 * @param {Feed} feed
 * @param {Sample[]} samples
 * @param {number} slots
 * @returns {Element}
 */
function card(feed, samples, slots) {
  const wasRead = feed.generation !== "";
  const facts = wasRead ? `generation ${feed.generation} · setup ${feed.setup ? "installed" : "not installed"}` : "";
  return el("section", { class: "feed" },
    el("div", { class: "title" }, el("h2", {}, named(feed.name)), badge(TONES[feed.state], feed.state), quiet(facts)),
    ...(feed.reason ? [el("p", { class: `reason ${TONES[feed.state]}` }, feed.reason)] : []),
    ...(wasRead ? [el("div", { class: "columns" }, figures(feed), plot(samples)), strip(feed, slots), people(feed)] : []),
    ...(feed.consumers ? [consumers(feed.consumers)] : []),
    ...(feed.tracked ? [trackedTables(feed.tracked)] : []));
}

/**
 * @param {Followed} sidecar
 * @returns {Child[][]}
 */
function followedCells(sidecar) {
  const tone = sidecar.state === "ready" ? "good" : sidecar.state === "unready" ? "warn" : "bad";
  return [[named(sidecar.url), sidecar.in_use ? " in use" : ""], [sidecar.reason || ""], [badge(tone, sidecar.state.replace("_", " "))]];
}

/**
 * @param {Follower} follower
 * @returns {Element}
 */
function followerCard(follower) {
  return el("section", { class: "feed follower" },
    el("div", { class: "title" }, el("h2", {}, "Follower"), follower.problem ? badge("bad", "not ready") : badge("good", "ready"),
      quiet(`${follower.version} · the feeds below are those of the sidecar in use`)),
    ...(follower.problem ? [el("p", { class: "reason bad" }, follower.problem)] : []),
    ...table(["Sidecar", "Trouble", "State"], follower.sidecars, followedCells));
}

/**
 * @param {Poller} poller
 * @returns {Child[][]}
 */
function pollerCells({ feed, application, polls, last_poll_ms, held_back }) {
  const blockers = (held_back ? held_back.by : []).flatMap((blocker, i) => [
    i === 0 ? " by " : " or ", named(blocker.application || "(no name)"), el("small", {}, blocker.pid === "0" ? " prepared" : ` pid ${blocker.pid}`),
  ]);
  const state = held_back
    ? [badge("warn", "held back"), ` ${counted(held_back.ids, "id")} from id ${held_back.at}, for ${duration(held_back.for_ms)}`, ...blockers]
    : [badge("good", "not held back")];
  return [[named(application || "(no name)")], [named(feed)], state, [grouped(polls)], [`${duration(last_poll_ms)} ago`]];
}

/**
 * @param {Unguarded} unguarded
 * @returns {Child[][]}
 */
function unguardedCells({ feed, application, statement, advice, count }) {
  return [[named(application || "(no name)")], [named(feed)], [el("p", { class: "ids" }, named(statement)), el("small", {}, advice)], [grouped(count)]];
}

/**
 * @param {Guard} guard
 * @returns {Element}
 */
function guardCard({ pollers, unguarded }) {
  const heldFirst = [...pollers].sort((a, b) => Number(!a.held_back) - Number(!b.held_back));
  return el("section", { class: "feed guard" },
    el("div", { class: "title" }, el("h2", {}, "Guarded pollers"), quiet("connections through this sidecar with gapless.guard on")),
    ...(pollers.length > 0 ? table(["Application", "Feed", "State", "Polls", "Latest"], heldFirst, pollerCells) : []),
    ...(unguarded.length > 0 ? [el("div", {}, el("h3", {}, "Statements that cannot be guarded, and can miss events"),
      ...table(["Application", "Feed", "Statement", "Runs"], unguarded, unguardedCells))] : []));
}

// Polling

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

/**
 * Adds a sample. A count that went down means a restart, and starts the plot again.
 * @param {Sample[]} samples
 * @param {Sample} latest
 * @returns {Sample[]}
 */
function withSample(samples, latest) {
  const restarted = samples.some((sample) => sample.events > latest.events);
  return [...(restarted ? [] : samples.filter((sample) => latest.at - sample.at <= PLOT_MS + REFRESH_MS)), latest];
}

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(id: string, text: string) => void} */
const say = (id, text) => patch(byId(id), text ? [new Text(text)] : []);

/**
 * @param {Status} status
 * @param {Map<string, Sample[]>} plots
 */
function draw(status, plots) {
  const main = byId("feeds");
  const slots = Math.floor(main.clientWidth / SLOT_PIXELS) - 2;
  const cards = status.feeds.map((feed) => card(feed, plots.get(feed.name) || [], slots));
  if (status.guard) cards.unshift(guardCard(status.guard));
  if (status.follower) cards.unshift(followerCard(status.follower));
  patch(main, cards.length > 0 ? cards : [quiet("This sidecar serves no feed. Name a table with --feed.")]);
  say("version", status.version);
  say("trouble", "");
  document.title = status.feeds.every((feed) => feed.state === "live") ? "Gapless" : "Gapless: a feed is not live";
  if (status.follower && status.follower.problem) document.title = "Gapless: the follower is not ready";
}

/** @returns {Promise<never>} */
async function poll() {
  /** @type {Map<string, Sample[]>} */
  let plots = new Map();
  let shownFrom = "";
  for (;;) {
    try {
      const status = await fetchStatus();
      const [before, at] = [plots, performance.now()];
      plots = new Map(status.feeds.map((feed) => [feed.name, withSample(before.get(feed.name) || [], { at, events: Number(feed.events) })]));
      draw(status, plots);
      shownFrom = ` What you see is from ${new Date().toLocaleString()}.`;
    } catch (error) {
      plots = new Map();
      say("trouble", `${error instanceof Error ? error.message : error}${shownFrom} Still trying.`);
      document.title = "Gapless: no answer";
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

poll();
