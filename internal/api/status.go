package api

import "github.com/gapless-feed/gapless/internal/idset"

// State says whether a feed is served.
type State string

// The states of a feed.
const (
	StateLive        State = "live"
	StateWaiting     State = "waiting"     // the table does not exist yet, or the feed is starting
	StatePaused      State = "paused"      // too many open ranges
	StateRefused     State = "refused"     // the table breaks the premise
	StateUnavailable State = "unavailable" // the database does not answer
)

// Status is the answer of /v1/status.
type Status struct {
	Version string       `json:"version"`
	Feeds   []FeedStatus `json:"feeds"`
	// Follower is set by a follower. Version and Feeds are then from the sidecar that it uses.
	Follower *FollowerStatus `json:"follower,omitempty"`
	// Guard is set once gapless.guard has met a poll here. A follower gives its own.
	Guard *GuardStatus `json:"guard,omitempty"`
}

// FollowerStatus describes a sidecar that works through full sidecars.
type FollowerStatus struct {
	Version string `json:"version"`
	// Problem says why the follower is not ready.
	Problem  string           `json:"problem,omitempty"`
	Sidecars []FollowedStatus `json:"sidecars"`
}

// FollowedStatus describes a full sidecar as its follower sees it.
type FollowedStatus struct {
	URL    string       `json:"url"`
	State  SidecarState `json:"state"`
	Reason string       `json:"reason,omitempty"`
	InUse  bool         `json:"in_use"`
}

// SidecarState says whether a follower can work through a sidecar.
type SidecarState string

// The states of a followed sidecar.
const (
	SidecarReady       SidecarState = "ready"
	SidecarUnready     SidecarState = "unready"     // it serves, but its /readyz fails, it is draining or its waits are held
	SidecarNoDatabase  SidecarState = "no_database" // its database does not answer
	SidecarMismatch    SidecarState = "mismatch"    // it reads another server or database
	SidecarUnreachable SidecarState = "unreachable" // it is down or hangs
	SidecarRefused     SidecarState = "refused"     // it is no full sidecar, or refuses the token
)

// FeedStatus describes one feed.
type FeedStatus struct {
	Name       string `json:"name"`
	State      State  `json:"state"`
	Reason     string `json:"reason,omitempty"`
	Generation string `json:"generation"`
	// Setup says whether `gapless setup` is installed for the table.
	Setup bool `json:"setup"`
	// Floor is the lowest id that can still be replayed; Last+1 if there is none.
	Floor int64 `json:"floor"`
	// Last is the highest committed id.
	Last int64 `json:"last"`
	// Open is the unsettled ids below Last.
	Open idset.Set `json:"open"`
	// OldestOpenMS is how long this sidecar has known of its oldest open id.
	OldestOpenMS int64 `json:"oldest_open_ms"`
	// Dead is the most recent ranges that this sidecar proved dead.
	Dead idset.Set `json:"dead"`
	// KnownFrom is the id from which Dead is complete.
	KnownFrom int64 `json:"known_from"`
	// Events counts the events that this sidecar has read since it started.
	Events       int64               `json:"events"`
	Transactions []TransactionStatus `json:"transactions"`
	Subscribers  []SubscriberStatus  `json:"subscribers"`
	// Consumers includes the sinks.
	Consumers []ConsumerStatus `json:"consumers,omitempty"`
	// Tracked lists the tables whose changes the feed carries, if `gapless track` made it.
	Tracked []TrackedStatus `json:"tracked,omitempty"`
}

// TrackedStatus describes a tracked table. Tables and columns are written as in SQL.
type TrackedStatus struct {
	// Name is what events call it.
	Name string `json:"name"`
	// Table is its full name now; empty if it has been dropped.
	Table    string   `json:"table"`
	Key      []string `json:"key,omitempty"`
	Scope    string   `json:"scope,omitempty"`
	Excluded []string `json:"excluded,omitempty"`
	// Warning says what could work better, and how.
	Warning string `json:"warning,omitempty"`
}

// TransactionStatus describes a transaction that may hold uncommitted ids.
type TransactionStatus struct {
	// PID is 0 for a prepared transaction.
	PID         uint32 `json:"pid"`
	Application string `json:"application"`
	Proxied     bool   `json:"proxied"`
	// Rows and IDs are what the proxy saw; both are empty for other writers.
	Rows int64     `json:"rows"`
	IDs  idset.Set `json:"ids"`
	// AgeMS is how long this sidecar has known of the transaction.
	AgeMS int64 `json:"age_ms"`
}

// SubscriberStatus describes a named subscriber.
type SubscriberStatus struct {
	Name     string `json:"name"`
	Instance string `json:"instance,omitempty"`
	CaughtUp bool   `json:"caught_up"`
	// Leased says whether a wait for all includes the subscriber.
	Leased bool `json:"leased"`
	// Remote says that another sidecar serves it, so its lag is not known here.
	Remote bool `json:"remote"`
	// LagIDs counts the settled ids that it has not acknowledged.
	LagIDs int64 `json:"lag_ids"`
	// LagMS is how long it has been behind.
	LagMS int64 `json:"lag_ms"`
}
