package api

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"
)

// MaxProblemBytes is how much of a consumer's problem is kept.
const MaxProblemBytes = 1_000

// CursorUnsent resets a sink to the oldest event, leaving out the ids that it has delivered.
const CursorUnsent = "unsent"

// SinkKind is the kind of a sink's destination. The zero value is for a consumer that is no sink.
type SinkKind string

// The kinds of sink.
const (
	SinkRedis   SinkKind = "redis"
	SinkNATS    SinkKind = "nats"
	SinkWebhook SinkKind = "webhook"
)

// NewHolder names this process by its host and its pid, and differs at each call.
func NewHolder() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%s/%d/%.8s", host, os.Getpid(), strings.ToLower(rand.Text()))
}

// HoldRequest is the body of POST /consumers/{name}/hold.
type HoldRequest struct {
	// Holder names one process, and no other.
	Holder string `json:"holder"`
}

// Hold is the answer of POST /consumers/{name}/hold.
type Hold struct {
	Epoch int64 `json:"epoch"`
	// Cursor is empty while the consumer has no position.
	Cursor string `json:"cursor"`
	HoldMS int64  `json:"hold_ms"`
}

// AdvanceRequest is the body of POST /consumers/{name}/advance and /release.
type AdvanceRequest struct {
	Epoch int64 `json:"epoch"`
	// Cursor is empty to leave the stored one.
	Cursor string `json:"cursor,omitempty"`
	// Step orders a holder's requests: a lower one than before stores no cursor.
	Step    int64  `json:"step,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// Advanced is the answer of POST /consumers/{name}/advance.
type Advanced struct {
	HoldMS int64 `json:"hold_ms"`
}

// ResetRequest is the body of POST /consumers/{name}/reset.
type ResetRequest struct {
	// To is oldest, now, unsent or a cursor; empty to start as in a first run.
	To string `json:"to,omitempty"`
}

// SkipRequest is the body of POST /consumers/{name}/skip.
type SkipRequest struct {
	ID *int64 `json:"id"`
}

// ConsumerStatus describes a consumer, which may be a sink.
type ConsumerStatus struct {
	Name  string   `json:"name"`
	Sink  SinkKind `json:"sink,omitempty"`
	Epoch int64    `json:"epoch"`
	// Holder is empty while nobody holds it. IdleMS is then for how long.
	Holder string `json:"holder,omitempty"`
	IdleMS int64  `json:"idle_ms"`
	// Needs is the lowest id that pruning leaves for it; nil while it leaves everything.
	Needs *int64 `json:"needs,omitempty"`
	// LagIDs counts the settled ids that its stored cursor lacks.
	LagIDs  int64  `json:"lag_ids"`
	Problem string `json:"problem,omitempty"`
	// Refused is the event that a sink's destination will not take.
	Refused *int64 `json:"refused,omitempty"`
}
