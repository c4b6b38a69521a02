package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/rawjson"
)

// Row is one row of a snapshot.
type Row struct {
	// Table is the table as the feed's snapshot setting names it, or as it was given to gapless track.
	Table string
	// Key is the primary key's values as a JSON array, for a tracked table.
	Key json.RawMessage
	// Row and Error are as in an [Event].
	Row   json.RawMessage
	Error string
}

// snapshot reads one answer of /snapshot.
type snapshot struct {
	from  endpoint
	body  io.Closer
	lines *bufio.Reader
	reuse bool
	count int64
	// table is the latest row's, which the next one most likely shares.
	table string
	// Once the stream has ended, exactly one of cursor and err is set.
	cursor Cursor
	err    error
}

const snapshotBufferBytes = 64 << 10

func (e endpoint) snapshot(ctx context.Context, tables, scopes []string) (*snapshot, error) {
	route := "snapshot"
	if query := (url.Values{"table": tables, "scope": scopes}).Encode(); query != "" {
		route += "?" + query
	}
	body, err := e.open(ctx, http.MethodGet, route, nil, 0)
	if err != nil {
		return nil, err
	}
	return &snapshot{from: e, body: body, lines: bufio.NewReaderSize(body, snapshotBufferBytes)}, nil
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
	text, err := s.line()
	text = bytes.TrimSpace(text)
	switch {
	case len(text) == 0 && errors.Is(err, io.EOF):
		return Row{}, fmt.Errorf("the snapshot ended early, after %d rows", s.count)
	case err != nil && !errors.Is(err, io.EOF):
		return Row{}, fmt.Errorf("the snapshot broke off after %d rows: %w", s.count, err)
	}
	if row, ok := s.plainRow(text); ok && err == nil {
		s.count++
		return row, nil
	}
	return s.decode(text)
}

func (s *snapshot) line() ([]byte, error) {
	text, err := s.lines.ReadSlice('\n')
	switch {
	case errors.Is(err, bufio.ErrBufferFull):
		start := bytes.Clone(text)
		rest, err := s.lines.ReadBytes('\n')
		return append(start, rest...), err
	case s.reuse:
		return text, err
	}
	return bytes.Clone(text), err
}

// plainRow reads a line that has a row and no error, which nearly all do.
func (s *snapshot) plainRow(line []byte) (row Row, ok bool) {
	for name, value := range rawjson.Members(line) {
		switch string(name) {
		case "table":
			if table, _ := rawjson.Text(value); string(table) != s.table {
				s.table = string(table)
			}
			row.Table = s.table
		case "key":
			row.Key = value
		case "row":
			row.Row = value
		default:
			return row, false
		}
	}
	return row, row.Row != nil
}

func (s *snapshot) decode(text []byte) (Row, error) {
	var line struct {
		api.SnapshotLine
		// Error is a string beside a row, and an object if the snapshot has failed.
		Error json.RawMessage `json:"error"`
	}
	switch err := json.Unmarshal(text, &line); {
	case err != nil:
		return Row{}, fmt.Errorf("the snapshot broke off after %d rows: %w", s.count, err)
	case line.Row != nil:
		row := Row{Table: line.Table, Key: line.Key, Row: line.Row}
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
