package store

import (
	"bytes"
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/gapless-feed/gapless/internal/feed"
)

const (
	// maxRowBytes bounds a row's JSON. It is also the most that jsonb holds.
	maxRowBytes = 256 << 20
	// maxRowDepth leaves room for an answer's own nesting within the 10,000 levels that Go decodes.
	maxRowDepth = 9_990
)

const (
	stateInvalidBytes   errorState = "22021"
	stateUntranslatable errorState = "22P05"
	stateTooLarge       errorState = "54000"
	stateTooDeep        errorState = "54001"
)

func faultOfState(state errorState) feed.RowFault {
	switch state {
	case stateInvalidBytes, stateUntranslatable:
		return feed.FaultEncoding
	case stateTooLarge:
		return feed.FaultTooLarge
	case stateTooDeep:
		return feed.FaultTooDeep
	default:
		return feed.FaultConversion
	}
}

// faultOf checks JSON that PostgreSQL has rendered.
func faultOf(row []byte) feed.RowFault {
	switch {
	case len(row) > maxRowBytes:
		return feed.FaultTooLarge
	case !utf8.Valid(row): // a UTF8 database does not check what it sends
		return feed.FaultEncoding
	case len(row) > 2*maxRowDepth && nestedTooDeeply(row):
		return feed.FaultTooDeep
	}
	return feed.NoFault
}

func nestedTooDeeply(row []byte) bool {
	if bytes.Count(row, []byte("["))+bytes.Count(row, []byte("{")) <= maxRowDepth {
		return false
	}
	depth, inString := 0, false
	for i := 0; i < len(row) && depth <= maxRowDepth; i++ {
		switch c := row[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		}
	}
	return depth > maxRowDepth
}

// errFaultyRow ends a plain read that met a row which it cannot deliver.
var errFaultyRow = errors.New("a row cannot be given as JSON")

// passingClasses are the classes of SQLSTATE that tell of the server's condition:
// connections, deadlocks, resources, locks, cancellation and the operating system.
// A later read may succeed, so they are never blamed on a row.
var passingClasses = []errorState{"08", "40", "53", "55", "57", "58"}

// mayBeRowFault reports whether the contents of a row could have caused err. A
// type's own cast to json can raise any error at all.
func mayBeRowFault(err error) bool {
	state := sqlState(err)
	return errors.Is(err, errFaultyRow) || len(state) > 2 && !slices.Contains(passingClasses, state[:2])
}
