// Package confirm keeps track of named subscribers and their leases, and lets a
// writer wait until they have applied its commit, on this sidecar and all others.
//
// The invariant: once a wait has passed, no cache whose lease is still running
// lacks what had committed before the wait began, or at the instant that it was given.
//
// PostgreSQL delivers NOTIFYs to all listeners in one order. Sidecars use that as
// a shared log, from which each builds the same roster of who may hold a lease.
// A node is the protocol: it is told the time and does no I/O. A Hub drives one.
// The kinds of record are in message.go, and docs/reference/waits.md has the limits.
//
// A follower takes no part. It passes renewals and waits to a full sidecar, and may repeat
// them on another. That is safe, because a lease counts from when the subscriber sent its
// request, and any wait that begins after the commit will do.
//
// A few words recur. A subscriber joins to get a lease, and the roster then has a
// claim for it. The claim's owner is the sidecar that grants the lease and answers
// for what the subscriber has applied. Every message carries its sender's horizon:
// how long after that message the sender's leases may run.
//
// To follow a lease, read subscriber.go and then roster.go. To follow a wait, read
// barrier.go and then wait.go.
//
// This package is not a supported Go API.
package confirm

import (
	"context"
	"time"

	"github.com/gapless-feed/gapless/internal/cursor"
)

// maxSubscribers is the most named subscribers that one sidecar serves.
const maxSubscribers = 10_000

// Feed is what a Hub needs of a feed. Values must be comparable. All methods but
// Barrier are called under the Hub's lock: they must not block or call the Hub.
type Feed interface {
	Name() string
	// Key is the table's qualified name, so it can change; "" until the table is found.
	Key() string
	// OID is the table's, which a rename leaves alone; 0 until the table is found.
	OID() uint32
	// Wake asks for a tail read soon.
	Wake()
	// Barrier returns the position after a tail read that began after the call, or
	// that sees all which had committed at an instant, unless that is zero.
	Barrier(ctx context.Context, after cursor.Instant) (cursor.Position, error)
	// Position returns the latest position, with no read.
	Position() cursor.Position
	// Lacks counts the ids that had committed at target and that ack does not
	// hold. It is huge if ack is not known to be of the feed's present history.
	Lacks(ack cursor.Cursor, target cursor.Position) int64
}

// Member is one process that subscribes under a name. Its requests may arrive late, twice
// or out of order, so one that leaves, or goes back to an older cursor, takes a new Instance.
type Member struct{ Name, Instance string }

// includes reports whether other is m or, if m has no instance, has its name.
func (m Member) includes(other Member) bool {
	return m == other || m.Instance == "" && m.Name == other.Name
}

// Grant is the answer to a renewal.
type Grant struct {
	// Lease is 0 if none was granted. A subscriber that is granted one has already
	// acknowledged every commit that a wait has passed for.
	Lease time.Duration
	// Joined says that the subscriber had no lease, so it is waiting for the answer.
	Joined bool
}

// subscriberID names a member's subscription to a table, the same on all sidecars.
type subscriberID struct {
	// table is the feed's Key at the time of the request.
	table string
	Member
}

// maxRosterAge is how old a node's view of the log may be when a wait begins. In
// return, a join lets that long pass before the tail read that the subscriber
// must catch up with. So a wait knows of a join, or that read sees its commit,
// and a busy writer need not pay for a NOTIFY at every commit.
const (
	maxRosterAge = 10 * time.Millisecond
	joinDelay    = maxRosterAge + maxRosterAge/10 // clocks differ a little in rate
)

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
