// Package delivery is what a sink's runner and its destination say to each other.
package delivery

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/sink/naming"
	"github.com/gapless-feed/gapless/internal/store"
)

// Destination is where one sink delivers. Its errors hold no secret and nothing of a row.
type Destination interface {
	// CheckSchema refuses a template that does not fit the feed.
	CheckSchema(schema naming.Schema) error
	// Try finds out what it can, and changes nothing.
	Try(ctx context.Context) error
	Connect(ctx context.Context) (Conn, error)
}

// Conn is used by one goroutine. After an error that is no *RefusalError or *BusyError, only Close may be called.
type Conn interface {
	// Resume comes first. It returns the checkpoint that the destination has stored; nil if none.
	Resume(ctx context.Context, schema naming.Schema) (*store.Checkpoint, error)
	// Fit returns how many of the events one piece can have: at least one, if there are any.
	Fit(events []feed.Event) int
	// Write delivers all of a piece. If the destination keeps checkpoints, it stores one with each write, and
	// fails unless it still has the one that this Conn last saw. That fences a deposed holder.
	Write(ctx context.Context, piece Piece) error
	Close()
}

// Cache is a Conn whose destination holds state, which readers trust for a while.
type Cache interface {
	Conn
	// Load starts over, and stores the checkpoint that it returns.
	Load(ctx context.Context, from Source, reset int64) (store.Checkpoint, error)
	// Distrust tells readers to stop trusting the destination.
	Distrust(ctx context.Context) error
}

// Source is the feed, for a Cache that starts over.
type Source interface {
	Now(ctx context.Context) (cursor.Cursor, error)
	Snapshot(ctx context.Context, w reader.SnapshotWriter) (cursor.Cursor, error)
}

// Piece is some events, in the order of delivery. It may have none.
type Piece struct {
	Events []feed.Event
	// Skip says that the one event was refused, and that the operator lets it go.
	Skip bool
	// From and Checkpoint are the sink's before and after the piece. Moved says that they differ.
	From, Checkpoint store.Checkpoint
	Moved            bool
	// Whole says that the pieces so far hold exactly what had committed at one instant.
	Whole bool
	// Lease, unless it is 0, was asked for after the previous call to the Conn had returned.
	Lease time.Duration
}

// ErrLoad is how a Cache asks to start over.
var ErrLoad = errors.New("the destination must be loaded again")

// RefusalError means that the destination will never take one of a piece's events, or so many at once.
type RefusalError struct{ Reason string }

func (e *RefusalError) Error() string { return e.Reason }

// Refusef makes a RefusalError.
func Refusef(format string, args ...any) error { return &RefusalError{fmt.Sprintf(format, args...)} }

// BusyError means that the same piece should be sent again, but not before After has passed.
type BusyError struct {
	Reason string
	After  time.Duration
	// Unreachable says that nothing was sent, and that another sidecar might get through.
	Unreachable bool
}

func (e *BusyError) Error() string { return e.Reason }

// AppendEvent adds an event as the HTTP API writes it.
func AppendEvent(out []byte, e *feed.Event) []byte {
	return append(e.AppendFault(append(e.AppendOpening(out), e.Row...)), '}')
}

// stateVersion is that of what sinks store in their destinations.
const stateVersion = 1

// State is what a sink stores in its destination.
type State struct {
	Version int `json:"version"`
	store.Checkpoint
	// Layout is a digest of the settings that a Redis was loaded under.
	Layout string `json:"layout,omitempty"`
	// Patterns match every Redis key that the sink may have written.
	Patterns []string `json:"patterns,omitempty"`
}

// Encode writes the state as JSON.
func (s State) Encode() []byte {
	s.Version = stateVersion
	text, _ := json.Marshal(s) //nolint:errchkjson // strings and numbers always encode
	return text
}

// DecodeState reads what Encode wrote. place says where it was found.
func DecodeState(text []byte, place string) (s State, err error) {
	if json.Unmarshal(text, &s) != nil || s.Version < 1 {
		return s, fmt.Errorf("%s holds something other than a sink's cursor; delete it, or rename the sink", place)
	}
	if s.Version > stateVersion {
		return s, fmt.Errorf("%s has version %d, and this Gapless reads up to %d; upgrade Gapless", place, s.Version, stateVersion)
	}
	return s, nil
}
