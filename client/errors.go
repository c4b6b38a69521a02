package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/gapless-feed/gapless/internal/api"
)

// Test for these with [errors.Is].
var (
	// ErrStale says that a subscription's state must not be served: it is
	// loading, its lease has run out, or it has stopped.
	ErrStale = errors.New("the cache may be stale")
	// ErrClosed is what Sync and SyncTo return once Run has ended.
	ErrClosed = errors.New("the subscription has stopped")
	// ErrSnapshotRequired says that a cursor needs events that were pruned, or is
	// of another history of the table. Only a reload helps.
	ErrSnapshotRequired = errors.New("the subscriber must reload")
	// ErrCursorAhead says that a cursor holds events that the database lacks.
	ErrCursorAhead = errors.New("the cursor is ahead of the database")
	// ErrCannotComplete says that a wait names a subscriber that is unknown,
	// expired or reloading.
	ErrCannotComplete = errors.New("the wait cannot complete")
	// ErrWaitTimeout says that some subscribers did not confirm in time.
	ErrWaitTimeout = errors.New("the wait timed out")
)

var sentinels = map[api.Code]error{
	api.CodeSnapshotRequired: ErrSnapshotRequired,
	api.CodeCursorAhead:      ErrCursorAhead,
	api.CodeCannotComplete:   ErrCannotComplete,
	api.CodeWaitTimeout:      ErrWaitTimeout,
}

// ErrReload is for [Handler.Apply] to return, wrapped or not, when it meets an event
// that it will never be able to use. The subscription stops serving and loads again.
// If the handler has no loader, Run returns the error.
var ErrReload = errors.New("the state must be loaded again")

// Error is an HTTP error answer.
type Error struct {
	// StatusCode is the HTTP status.
	StatusCode int
	// Code is the HTTP API's error code, such as "unknown_feed". It is empty if
	// something other than a sidecar answered.
	Code    string
	Message string
	// Reason is "pruned" or "generation" for [ErrSnapshotRequired].
	Reason string
	// Missing names the subscribers behind [ErrCannotComplete] and [ErrWaitTimeout].
	Missing []string
}

func (e *Error) Error() string {
	if e.Code == "" {
		return e.Message
	}
	return fmt.Sprintf("%s (%s)", e.Message, e.Code)
}

// Unwrap returns the package's error value for the code, if there is one.
func (e *Error) Unwrap() error { return sentinels[api.Code(e.Code)] }

func newError(status int, e *api.Error) *Error {
	return &Error{StatusCode: status, Code: string(e.Code), Message: e.Message, Reason: string(e.Reason), Missing: e.Missing}
}

// maxErrorBytes leaves room for the longest list of missing subscribers.
const maxErrorBytes = 8 << 20

func readError(status int, body io.Reader) *Error {
	var answer api.ErrorBody
	if json.NewDecoder(io.LimitReader(body, maxErrorBytes)).Decode(&answer) == nil && answer.Error != nil {
		return newError(status, answer.Error)
	}
	return &Error{StatusCode: status, Message: fmt.Sprintf(
		"the answer is %d %s, and not from Gapless; check that the URL is a sidecar's HTTP address", status, http.StatusText(status))}
}

// isVerdict reports whether every sidecar would give the same answer.
func isVerdict(err error) bool {
	var answer *Error
	return errors.As(err, &answer) && answer.Unwrap() != nil
}

// isRefusal reports whether asking the same sidecar again is pointless.
func isRefusal(err error) bool {
	var answer *Error
	return errors.As(err, &answer) && answer.StatusCode < http.StatusInternalServerError &&
		answer.StatusCode != http.StatusRequestTimeout && answer.StatusCode != http.StatusTooManyRequests
}
