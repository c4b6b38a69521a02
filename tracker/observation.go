package tracker

import (
	"time"

	"github.com/gapless-feed/gapless/internal/idset"
)

// Session describes one proxied connection. It never changes once an
// observation refers to it; a new application name makes a new Session.
type Session struct {
	// PID is the backend's process id, from BackendKeyData.
	PID         uint32
	Application string
	Database    string
	// Server is the remote address of the upstream socket, as net.Addr prints it.
	Server string
	// Dialed is when the proxy began to connect to the upstream.
	Dialed time.Time
}

// TxnID names one top-level transaction on a proxied connection. No two are
// alike within a process, so a dropped observation cannot join two transactions.
type TxnID uint64

// Kind is what the proxy saw.
type Kind uint8

// The kinds of observation.
const (
	// Returned means that an INSERT returned IDs from the feed's id column. It is
	// reported only once the INSERT's command tag has been seen.
	Returned Kind = iota + 1
	// Noticed means that a trigger's notice named IDs. Anyone can raise a notice,
	// so it never closes a gap.
	Noticed
	// Counted means that a statement inserted Rows rows whose ids were not shown.
	Counted
	// Ended means that the server has committed or rolled back the top-level
	// transaction: a snapshot taken from now on decides its ids.
	Ended
	// Abandoned means that the proxy lost sight of the transaction, which may yet
	// commit: it was prepared, its connection was lost, or observing stopped.
	Abandoned
)

// Outcome is what the proxy can prove about the ids that an Ended transaction
// Returned. It says nothing of ids that were only Noticed or Counted.
type Outcome uint8

// The outcomes of a transaction.
const (
	// OutcomeUnknown proves nothing: each id may or may not have been committed.
	OutcomeUnknown Outcome = iota
	// Committed means that every id is, or once was, a committed row, unless the
	// transaction itself deleted that row.
	Committed
	// RolledBack means that none of the ids was ever a committed row.
	RolledBack
)

// Observation is one fact about a transaction that wrote to a feed's table.
type Observation struct {
	Kind    Kind
	Txn     TxnID
	Session *Session
	IDs     idset.Range // for Returned and Noticed
	Rows    int64       // for Counted
	Outcome Outcome     // for Ended
}
