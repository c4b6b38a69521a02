package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/gapless-feed/gapless/internal/api"
)

// Row is one row of a snapshot.
type Row struct {
	// Table is the table as the feed's snapshot setting names it.
	Table string
	// Row and Error are as in an [Event].
	Row   json.RawMessage
	Error string
}

// snapshot reads one answer of /snapshot.
type snapshot struct {
	from  endpoint
	body  io.Closer
	lines *json.Decoder
	count int64
	// Once the stream has ended, exactly one of cursor and err is set.
	cursor Cursor
	err    error
}

func (e endpoint) snapshot(ctx context.Context) (*snapshot, error) {
	body, err := e.open(ctx, http.MethodGet, "snapshot", nil, 0)
	if err != nil {
		return nil, err
	}
	return &snapshot{from: e, body: body, lines: json.NewDecoder(body)}, nil
}

// rows is an iter.Seq2 over the rows that are left.
func (s *snapshot) rows(yield func(Row, error) bool) {
	for s.err == nil && s.cursor.IsZero() {
		row, err := s.next()
		if s.err = s.from.blame(err); s.err == nil && s.cursor.IsZero() && !yield(row, nil) {
			return
		}
	}
	if s.err != nil {
		yield(Row{}, s.err)
	}
}

// next reads a row, or the closing line, which sets the cursor.
func (s *snapshot) next() (Row, error) {
	var line struct {
		api.SnapshotLine
		// Error is a string beside a row, and an object if the snapshot has failed.
		Error json.RawMessage `json:"error"`
	}
	err := s.lines.Decode(&line)
	switch {
	case errors.Is(err, io.EOF):
		return Row{}, fmt.Errorf("the snapshot ended early, after %d rows", s.count)
	case err != nil:
		return Row{}, fmt.Errorf("the snapshot broke off after %d rows: %w", s.count, err)
	case line.Row != nil:
		row := Row{Table: line.Table, Row: line.Row}
		if line.Error != nil && json.Unmarshal(line.Error, &row.Error) != nil {
			return Row{}, errNotGapless
		}
		s.count++
		return row, nil
	case line.Error != nil:
		var failure api.Error
		if json.Unmarshal(line.Error, &failure) != nil {
			return Row{}, errNotGapless
		}
		return Row{}, newError(failure.Code.Status(), &failure)
	case line.Cursor == "":
		return Row{}, errNotGapless
	case line.Rows != s.count:
		return Row{}, fmt.Errorf("the snapshot has %d rows, but %d arrived", line.Rows, s.count)
	}
	s.cursor = Cursor{line.Cursor}
	return Row{}, nil
}
