// Package api holds the HTTP types and limits that the sidecar and its clients
// share.
package api

import (
	"encoding/json"

	"github.com/gapless-feed/gapless/internal/idset"
)

// The cursors that a new subscriber starts from.
const (
	CursorOldest = "oldest"
	CursorNow    = "now"
)

// Limits on the events in one batch.
const (
	DefaultLimit = 1_000
	MaxLimit     = 10_000
)

// Order is the order of delivery. The zero value delivers each event as soon as
// it commits.
type Order string

// OrderID delivers in strict id order, waiting at the lowest open id.
const OrderID Order = "id"

// EventsRequest is the body of POST /events, and the query of GET /events and
// GET /stream.
type EventsRequest struct {
	Cursor     string   `json:"cursor"`
	Limit      int      `json:"limit,omitempty"`
	Wait       Duration `json:"wait,omitempty"`
	Order      Order    `json:"order,omitempty"`
	Pack       bool     `json:"pack,omitempty"`
	Subscriber string   `json:"subscriber,omitempty"`
	Instance   string   `json:"instance,omitempty"`
	Ack        string   `json:"ack,omitempty"`
	// In a query these are table and scope, each given once for each value.
	Tables []string `json:"tables,omitempty"`
	Scopes []string `json:"scopes,omitempty"`
}

// Event is one committed row.
type Event struct {
	ID  int64           `json:"id"`
	Row json.RawMessage `json:"row"`
	// Error says why the row cannot be given as JSON. Row is then null.
	Error string `json:"error,omitempty"`
	// IDs is every id that a packed event stands for.
	IDs idset.Set `json:"ids,omitzero"`
}

// Batch is the answer of /events.
type Batch struct {
	Events []Event   `json:"events"`
	IDs    idset.Set `json:"ids"`
	Cursor string    `json:"cursor"`
	More   bool      `json:"more"`
	// LeaseMS is set when the request was granted a lease.
	LeaseMS int64 `json:"lease_ms,omitempty"`
}

// Rows is the answer of /rows.
type Rows struct {
	Events []Event   `json:"events"`
	IDs    idset.Set `json:"ids"`
}

// SnapshotLine is one line of /snapshot: a table's row, or the closing line,
// which alone has a cursor.
type SnapshotLine struct {
	Table string `json:"table,omitempty"`
	// Key is set for a tracked table.
	Key json.RawMessage `json:"key,omitempty"`
	Row json.RawMessage `json:"row,omitempty"`
	// Error is as in Event. ID comes with it if the table is the feed's own.
	Error  string `json:"error,omitempty"`
	ID     *int64 `json:"id,omitempty"`
	Cursor string `json:"cursor,omitempty"`
	Rows   int64  `json:"rows,omitempty"`
	// Tables lists the tracked tables that were asked for, also those that have no row.
	Tables []string `json:"tables,omitempty"`
}

// AckRequest is the body of POST /ack.
type AckRequest struct {
	Subscriber string `json:"subscriber"`
	Instance   string `json:"instance,omitempty"`
	Cursor     string `json:"cursor"`
}

// AckResponse is the answer of POST /ack. LeaseMS is 0 if no lease was granted.
type AckResponse struct {
	LeaseMS int64 `json:"lease_ms"`
}

// WaitRequest is the body of POST /wait.
type WaitRequest struct {
	For     Audience `json:"for,omitzero"`
	Timeout Duration `json:"timeout,omitempty"`
}

// WaitResponse is the answer of POST /wait.
type WaitResponse struct {
	Confirmed []string `json:"confirmed"`
}
