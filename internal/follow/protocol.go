// Package follow lets a sidecar work through other sidecars, with no database
// connection of its own. It has both halves of the protocol under /v1/follow/: a
// Service runs in each full sidecar, and a Follower uses them.
//
// A follower holds no feed logic, and no proof of a feed rests on its word. Its wakes
// only bring reads forward, and its leases and frontiers are the full sidecar's. The one
// thing that it must get right is that a wait goes to a sidecar of the server that
// committed (verify.go).
//
// The price is that a full sidecar treats a follower's writers as if they bypassed the
// proxy: the fence settles their rollbacks, and the status lists them as direct.
//
// This package is not a supported Go API.
package follow

import (
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
)

// Path is what every route of the protocol starts with.
const Path = "/v1/follow/"

const (
	routeWatch    = Path + "watch"    // GET: a stream of updates, one a line
	routeWake     = Path + "wake"     // POST a Wake
	routeLookup   = Path + "lookup"   // POST a lookupRequest, for a Lookup
	routeWait     = Path + "wait"     // POST a waitRequest
	routeFrontier = Path + "frontier" // POST a frontier.Question, for a frontierAnswer

	// Requests and answers carry the version. Within one, fields may be added, and
	// each side skips those that it does not know.
	versionHeader = "Gapless-Follow"
	version       = "1"
	// followerHeader is how a follower answers instead, with an id of its process.
	followerHeader = "Gapless-Follower"

	// heartbeat is the longest pause between updates, and silenceLimit is when a sidecar
	// counts as hung. That leaves a wait of the default 5 s time to try another.
	heartbeat    = 500 * time.Millisecond
	silenceLimit = 2 * time.Second

	maxBodyBytes = 4 << 20
	maxLogins    = 1_000
	maxWait      = 24 * time.Hour
)

// ServerID names one database of one run of a server. All its sidecars give the same.
type ServerID string

// NewServerID returns the id of a database whose server started at that time.
func NewServerID(database string, started time.Time) ServerID {
	return ServerID(started.UTC().Format(time.RFC3339Nano) + " " + database)
}

// update is one line of the stream. The first after they are known has Tables, and so has each that changes them.
type update struct {
	Health Health  `json:"health"`
	Tables []Table `json:"tables,omitzero"`
	// Expected goes with Tables. It has the names and patterns of those that may yet be found.
	Expected []string `json:"expected,omitempty"`
}

// Health is how a full sidecar stands with its database.
type Health struct {
	// Server, Database and Address are from its latest connection; empty before the first.
	Server   ServerID `json:"server"`
	Database string   `json:"database"`
	Address  string   `json:"address"`
	// Direct says that no pooler stands between it and the server.
	Direct bool `json:"direct"`
	// Reads is where its settings send its own connections.
	Reads Place `json:"reads"`
	// Pooler is where they send its applications, if that is known to be a pooler.
	Pooler Place `json:"pooler,omitempty"`
	// Lost says why it has no database now, and Unready why else it is not ready.
	Lost    string `json:"lost,omitempty"`
	Unready string `json:"unready,omitempty"`
	// Held says why no wait can pass there now.
	Held string `json:"held,omitempty"`
}

// Table is a feed's table.
type Table struct {
	Feed      string     `json:"feed"`
	Relations []Relation `json:"relations"`
	// ID is the name of the id column.
	ID string `json:"id"`
}

// Relation is a table or one of its partitions.
type Relation struct {
	Schema   string `json:"schema"`
	Name     string `json:"name"`
	OID      uint32 `json:"oid"`
	IDColumn int16  `json:"id_column"`
}

// Wake is what a follower's applications have done since its last one. It only says
// where to look, and is never taken for a proof.
type Wake struct {
	// Wrote says that a transaction that wrote has ended, whatever its tables.
	Wrote bool `json:"wrote,omitempty"`
	// Written and Deleted name the feeds that were seen inserted into and deleted from.
	Written []string `json:"written,omitempty"`
	Deleted []string `json:"deleted,omitempty"`
	// Named spans, for each feed, the ids that ended transactions were seen to insert. A
	// row at one that was proven dead breaks the premise.
	Named map[string]idset.Set `json:"named,omitempty"`
}

// Login is what a follower knows of a backend that it relays to.
type Login struct {
	PID  uint32 `json:"pid"`
	User string `json:"user"`
}

type lookupRequest struct {
	Logins []Login `json:"logins"`
}

// Lookup lists those of the logins that a full sidecar found in its database.
type Lookup struct {
	Server   ServerID     `json:"server"`
	Uptime   api.Duration `json:"uptime"`
	Backends []Backend    `json:"backends"`
}

// Backend is a login that was found. ClientPort and Age are zero if the sidecar's
// role may not see them.
type Backend struct {
	Login
	ClientPort int          `json:"client_port,omitempty"`
	Age        api.Duration `json:"age,omitempty"`
}

type waitRequest struct {
	// Server is where the commit was made. A sidecar of any other refuses the wait.
	Server  ServerID     `json:"server"`
	For     api.Audience `json:"for"`
	Timeout api.Duration `json:"timeout"`
}

// waitAnswer spells success out, so that no stray 200 can pass a wait.
type waitAnswer struct {
	Passed bool `json:"passed"`
}
