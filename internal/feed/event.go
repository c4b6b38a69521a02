package feed

import (
	"bytes"
	"strconv"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/idset"
)

// PageBytes bounds the rows' text in a page, unless its one row is larger.
const PageBytes = 4 << 20

// Event is one row. Its bytes never change.
type Event struct {
	cursor.Mark
	// Row is valid JSON in UTF-8, on one line: what to_jsonb gives, or else what
	// to_json gives, or else null.
	Row []byte
	// Key is equal for rows with the same key; empty if the feed has none. An event
	// with a fault shares its key with no other.
	Key []byte
	// Fault is set if and only if Row is null.
	Fault RowFault
	Stamp filter.Stamp
}

// EventOverhead is the memory that an event takes beside its row and key.
const EventOverhead = 88

// Size is the memory that the event takes.
func (e Event) Size() int { return EventOverhead + len(e.Row) + len(e.Key) }

// AppendOpening adds the JSON that comes before the row, wherever an event is sent.
func (e Event) AppendOpening(to []byte) []byte {
	return append(strconv.AppendInt(append(to, `{"id":`...), e.ID, 10), `,"row":`...)
}

// AppendFault adds the member that comes after a row that is null.
func (e Event) AppendFault(to []byte) []byte {
	if e.Fault == NoFault {
		return to
	}
	return strconv.AppendQuote(append(to, `,"error":`...), e.Fault.String())
}

// SizeOf is the memory that the events take.
func SizeOf(events []Event) (size int) {
	for i := range events {
		size += events[i].Size()
	}
	return size
}

// Detach gives each event memory of its own, so that it keeps no other event's alive.
func Detach(events []Event) {
	for i := range events {
		events[i].Row, events[i].Key = bytes.Clone(events[i].Row), bytes.Clone(events[i].Key)
	}
}

// Page is the lowest rows of a set of ids, ascending.
type Page struct {
	Events []Event
	// Cut says that the set may have more rows, above the last event.
	Cut bool
}

// Scanned returns the part of the set that the page answers for.
func (p Page) Scanned(ids idset.Set) idset.Set {
	if p.Cut {
		return ids.Through(p.Events[len(p.Events)-1].ID)
	}
	return ids
}

// IDsOf returns the ids of the events.
func IDsOf(events []Event) idset.Set {
	var ids idset.Builder
	for i := range events {
		ids.Add(events[i].ID)
	}
	return ids.Set()
}

// RowFault says why a row cannot be given as JSON.
type RowFault uint8

// The faults of a row.
const (
	NoFault RowFault = iota
	FaultEncoding
	FaultTooLarge
	FaultTooDeep
	FaultConversion
)

// String is for subscribers. PostgreSQL's own message can quote the row, so it is not used.
func (f RowFault) String() string {
	return [...]string{
		NoFault:         "",
		FaultEncoding:   "the row holds text that cannot be converted to UTF-8",
		FaultTooLarge:   "the row is larger than 256 MiB as JSON",
		FaultTooDeep:    "the row's JSON is nested too deeply",
		FaultConversion: "PostgreSQL cannot convert the row to JSON; call to_json on the row to see why",
	}[f]
}
