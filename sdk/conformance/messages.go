// Package conformance checks that a client keeps Gapless's promise. Its tests run the same
// scenarios against the Go, Python and TypeScript clients, or against the one given as -driver.
//
// A driver is a small program around a client. It reads one [Request] a line on its standard
// input, and writes one [Answer] a line. docs/reference/protocol.md says what each asks for.
// It is not a supported Go API.
package conformance

// Verb is what a request asks a driver to do.
type Verb string

// The verbs. Only the benchmark asks for Parse, which times the language's standard parser on each line of a file.
const (
	Mirror    Verb = "mirror"
	Subscribe Verb = "subscribe"
	Sync      Verb = "sync"
	Read      Verb = "read"
	Get       Verb = "get"
	Find      Verb = "find"
	Changes   Verb = "changes"
	Events    Verb = "events"
	Close     Verb = "close"
	Parse     Verb = "parse"
)

// Request is one line to a driver.
type Request struct {
	Do Verb `json:"do"`

	URL      string   `json:"url,omitempty"`
	Feed     string   `json:"feed,omitempty"`
	Token    string   `json:"token,omitempty"`
	Tables   []string `json:"tables,omitempty"`
	Scopes   []string `json:"scopes,omitempty"`
	Watch    bool     `json:"watch,omitempty"`
	Consumer string   `json:"consumer,omitempty"`
	Limit    int      `json:"limit,omitempty"`
	// Name is the subscriber's, or for Find the value to look for.
	Name string `json:"name,omitempty"`

	Table string `json:"table,omitempty"`
	Key   string `json:"key,omitempty"`
	File  string `json:"file,omitempty"`
}

// Row has its numbers as text, so that the driver's own JSON rounds none.
type Row struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Balance string `json:"balance"`
}

// Change is one call of a change callback.
type Change struct {
	Table string `json:"table"`
	Old   *Row   `json:"old"`
	New   *Row   `json:"new"`
}

// Failure is Stale, Other, or the code of the sidecar's error that stopped the client.
type Failure string

// The failures that are not a sidecar's.
const (
	Stale Failure = "stale"
	Other Failure = "other"
)

// Answer is one line from a driver.
type Answer struct {
	Error   Failure `json:"error,omitempty"`
	Message string  `json:"message,omitempty"`

	Tables  map[string][]Row `json:"tables,omitempty"`
	Rows    []Row            `json:"rows,omitempty"`
	Changes []Change         `json:"changes,omitempty"`
	IDs     []string         `json:"ids,omitempty"`
	Epoch   int64            `json:"epoch,omitempty"`
	MS      float64          `json:"ms,omitempty"`
}
