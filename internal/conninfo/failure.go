package conninfo

import (
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// declinedTLS ends pgconn's error for a server that offers no TLS. It has no type.
const declinedTLS = "server refused TLS connection"

// stages are pgconn's names for how far an attempt had come.
var stages = strings.NewReplacer("dial error: ", "", "server error: ", "", "failed SASL auth: ", "",
	"AfterNetConnect failed: ", "", "ValidateConnect failed: ", "")

// Plain gives a failure to connect, or several joined, a text of one line with each
// cause once. That a server offers no TLS is no cause if it was also tried without.
func Plain(err error) error {
	if err == nil {
		return nil
	}
	attempts := attemptsOf(err)
	var causes []string
	for _, attempt := range attempts {
		server, _, _ := strings.Cut(attempt, " ")
		triedWithout := strings.HasSuffix(attempt, declinedTLS) && slices.ContainsFunc(attempts, func(other string) bool {
			return other != attempt && strings.HasPrefix(other, server+" ")
		})
		if !triedWithout && !slices.Contains(causes, attempt) {
			causes = append(causes, attempt)
		}
	}
	return &plainError{text: strings.Join(causes, "; "), cause: err}
}

// attemptsOf returns one line for each attempt, which starts with the server's address.
func attemptsOf(err error) (attempts []string) {
	switch err := err.(type) { //nolint:errorlint // it takes the wrapping apart
	case *pgconn.ConnectError:
		return attemptsOf(errors.Unwrap(err))
	case interface{ Unwrap() []error }:
		for _, one := range err.Unwrap() {
			attempts = append(attempts, attemptsOf(one)...)
		}
		return attempts
	}
	if joined, ok := errors.Unwrap(err).(interface{ Unwrap() []error }); ok { // pgconn wraps failed look-ups once more
		return attemptsOf(errors.Join(joined.Unwrap()...))
	}
	return []string{stages.Replace(strings.Join(strings.Fields(err.Error()), " "))}
}

type plainError struct {
	text  string
	cause error
}

func (e *plainError) Error() string { return e.text }
func (e *plainError) Unwrap() error { return e.cause }
