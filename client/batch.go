package client

import (
	"bytes"
	"encoding/json"
	"strconv"
	"time"

	"github.com/gapless-feed/gapless/internal/rawjson"
)

// Event is one committed row of a feed's table.
type Event struct {
	ID int64 `json:"id"`
	// Row is the row as PostgreSQL's to_jsonb gives it, or as to_json does if
	// to_jsonb refuses it. It shares memory with its whole batch, so clone it to keep
	// it for long.
	Row json.RawMessage `json:"row"`
	// Error is set for a row that has committed but cannot be given as JSON, such as
	// one that is too large. It says why, and Row is then the JSON null.
	Error string `json:"error,omitempty"`
}

// Batch is some of a feed's events.
type Batch struct {
	// Events ascend by id. An event that committed late has a lower id than those
	// of earlier batches.
	Events []Event
	// Cursor is the position after this batch. It can change with no events.
	Cursor Cursor
	// More says that the batch may end inside a transaction, and that the next
	// one is ready. When it is false, the batches so far hold exactly what had
	// committed at one instant, unless [Options.Ordered] is set.
	More bool
	// Epoch is higher for each new holder of an [Options.Consumer], and 0 without one.
	// Store it with what you write, and refuse a write with a lower one.
	Epoch int64
}

// decodeBatch reads an answer of /events, and the lease that it grants.
func decodeBatch(data []byte) (Batch, time.Duration, error) {
	events, rest := splitEvents(data)
	var answer struct {
		Events  []Event `json:"events"`
		Cursor  string  `json:"cursor"`
		More    bool    `json:"more"`
		LeaseMS int64   `json:"lease_ms"`
	}
	if json.Unmarshal(rest, &answer) != nil || answer.Cursor == "" {
		return Batch{}, 0, errNotGapless
	}
	if events == nil {
		events = answer.Events
	}
	return Batch{Events: events, Cursor: Cursor{answer.Cursor}, More: answer.More}, time.Duration(answer.LeaseMS) * time.Millisecond, nil
}

// splitEvents cuts the events out of an answer in one pass and without copying,
// which encoding/json cannot. It knows only the layout that a sidecar writes:
// given any other, it returns no events and leaves the answer whole.
func splitEvents(data []byte) (events []Event, rest []byte) {
	const opening = `{"events":[`
	rest, ok := bytes.CutPrefix(data, []byte(opening))
	for ok {
		var event Event
		if event, rest, ok = cutEvent(rest); !ok {
			break
		}
		events = append(events, event)
		if bytes.HasPrefix(rest, []byte("]")) {
			return events, append([]byte(opening), rest...)
		}
		rest, ok = bytes.CutPrefix(rest, []byte(","))
	}
	return nil, data
}

// cutEvent reads {"id":1,"row":{…}} from the start of data.
func cutEvent(data []byte) (event Event, rest []byte, ok bool) {
	if data, ok = bytes.CutPrefix(data, []byte(`{"id":`)); !ok {
		return Event{}, nil, false
	}
	digits, data, _ := bytes.Cut(data, []byte(","))
	id, err := strconv.ParseInt(string(digits), 10, 64)
	if data, ok = bytes.CutPrefix(data, []byte(`"row":`)); !ok || err != nil {
		return Event{}, nil, false
	}
	end := rawjson.ValueEnd(data)
	rest, ok = bytes.CutPrefix(data[end:], []byte("}"))
	return Event{ID: id, Row: data[:end:end]}, rest, ok && end > 0 && data[0] == '{'
}
