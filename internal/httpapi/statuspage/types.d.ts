// The answer of /v1/status, and the types that the page's scripts share.

/** A number as its decimal digits, since ids outgrow a double. */
type Digits = string;
type Ranges = [Digits, Digits][];
type State = "live" | "waiting" | "paused" | "refused" | "unavailable";

interface Transaction { pid: Digits; application: string; proxied: boolean; rows: Digits; ids: Ranges; age_ms: Digits }
interface Subscriber { name: string; instance?: string; caught_up: boolean; leased: boolean; remote: boolean; lag_ids: Digits; lag_ms: Digits }
interface Tracked { name: string; table: string; key?: string[]; scope?: string; excluded?: string[]; warning?: string }
interface Consumer { name: string; sink?: string; holder?: string; idle_ms: Digits; needs?: Digits; lag_ids: Digits; problem?: string }
interface Feed {
  name: string;
  state: State;
  reason?: string;
  generation: string;
  setup: boolean;
  floor: Digits;
  last: Digits;
  known_from: Digits;
  open: Ranges;
  oldest_open_ms: Digits;
  dead: Ranges;
  events: Digits;
  transactions: Transaction[];
  subscribers: Subscriber[];
  consumers?: Consumer[];
  tracked?: Tracked[];
}
interface Followed { url: string; state: string; reason?: string; in_use: boolean }
interface Follower { version: string; problem?: string; sidecars: Followed[] }
interface HeldBack { at: Digits; ids: Digits; for_ms: Digits; by: { pid: Digits; application: string }[] }
interface Poller { feed: string; application: string; polls: Digits; last_poll_ms: Digits; held_back?: HeldBack }
interface Unguarded { feed: string; application: string; statement: string; advice: string; count: Digits }
interface Guard { pollers: Poller[]; unguarded: Unguarded[] }
interface Status { version: string; feeds: Feed[]; follower?: Follower; guard?: Guard }

type Fate = "committed" | "open" | "dead" | "settled";
interface Run { lo: bigint; hi: bigint; fate: Fate }

type Child = Node | string;
type Tone = "good" | "warn" | "bad" | "plain";

/** What the filter can find, and what a trouble can be about. */
type Subject = Feed | Transaction | Subscriber | Consumer | Tracked | Followed | Poller | Unguarded;

interface Table<Row> {
  headings: string[];
  /** Tells a row from the others across refreshes. */
  key(row: Row): string;
  cells(row: Row, troubled: boolean): Child[][];
  pageRows?: number;
}

/** A kind of trouble, with what to call one of them and several. */
interface Kind { tone: Tone; one: string; many: string }

interface Trouble {
  kind: Kind;
  /** Empty for a trouble of the whole sidecar. */
  feed: string;
  subject?: Subject;
  /** Tells it from the others of its kind and feed across refreshes. */
  key: string;
  /** How long it has lasted, if the sidecar knows. */
  ageMs?: number;
  /** Whether it is ordinary until it has lasted long. */
  onlyIfLong?: boolean;
  describe(): Child[];
}
