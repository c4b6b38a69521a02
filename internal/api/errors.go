package api

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
)

// Code says what kind of error an answer carries.
type Code string

// The error codes.
const (
	CodeBadRequest       Code = "bad_request"
	CodeBadCursor        Code = "bad_cursor"
	CodeUnauthorized     Code = "unauthorized"
	CodeForbidden        Code = "forbidden"
	CodeUnknownFeed      Code = "unknown_feed"
	CodeNotFound         Code = "not_found"
	CodeMethodNotAllowed Code = "method_not_allowed"
	CodeCursorAhead      Code = "cursor_ahead"
	CodeCannotComplete   Code = "cannot_complete"
	CodeHeld             Code = "held"
	CodeDeposed          Code = "deposed"
	CodeNotSetUp         Code = "not_set_up"
	CodeSnapshotRequired Code = "snapshot_required"
	CodeUnavailable      Code = "unavailable"
	CodeWaitTimeout      Code = "wait_timeout"
)

// Status returns the HTTP status that goes with the code.
func (c Code) Status() int {
	switch c {
	case CodeBadRequest, CodeBadCursor:
		return http.StatusBadRequest
	case CodeUnauthorized:
		return http.StatusUnauthorized
	case CodeForbidden:
		return http.StatusForbidden
	case CodeUnknownFeed, CodeNotFound:
		return http.StatusNotFound
	case CodeMethodNotAllowed:
		return http.StatusMethodNotAllowed
	case CodeCursorAhead, CodeCannotComplete, CodeHeld, CodeDeposed, CodeNotSetUp:
		return http.StatusConflict
	case CodeSnapshotRequired:
		return http.StatusGone
	case CodeUnavailable:
		return http.StatusServiceUnavailable
	case CodeWaitTimeout:
		return http.StatusGatewayTimeout
	}
	return http.StatusInternalServerError
}

// Reason says why a subscriber must reload.
type Reason string

// The reasons for a reload.
const (
	ReasonPruned     Reason = "pruned"
	ReasonGeneration Reason = "generation"
)

// Error is a refusal as the HTTP API reports it.
type Error struct {
	Code    Code     `json:"code"`
	Message string   `json:"message"`
	Reason  Reason   `json:"reason,omitempty"`
	Missing []string `json:"missing,omitempty"`
}

// ErrorBody is the body of every error answer.
type ErrorBody struct {
	Error *Error `json:"error"`
}

// Errorf makes an Error with a formatted message.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// HasCode reports whether err is an Error with one of these codes.
func HasCode(err error, codes ...Code) bool {
	answer, ok := errors.AsType[*Error](err)
	return ok && slices.Contains(codes, answer.Code)
}

func (e *Error) Error() string { return e.Message }
