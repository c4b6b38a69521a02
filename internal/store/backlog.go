package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
)

// fewRows are not worth a statement of their own.
const fewRows = 100

var errLeftToServer = errors.New("a row has a value that only PostgreSQL can write as JSON")

// Backlog is a Reading for a subscriber that may be far behind, and gives the same answers.
// Where it can, it fetches rows in binary and writes their JSON itself. And since its
// snapshot never changes, it does not ask again what it asked for the batch before.
type Backlog struct {
	*Reading

	// present and pruned are the latest question of each kind, with its answer.
	present struct {
		ids, found idset.Set
		limit      int64
	}
	pruned struct {
		ids   idset.Set
		since cursor.Snapshot
		found feed.Pruning
	}
}

// NewBacklog leaves it to the caller to close r.
func NewBacklog(r *Reading) *Backlog { return &Backlog{Reading: r} }

// Present returns the lowest ids, up to limit, that have a row.
func (b *Backlog) Present(ctx context.Context, ids idset.Set, limit int64) (idset.Set, error) {
	known := &b.present
	if limit != known.limit || !ids.Equal(known.ids) {
		found, err := b.Reading.Present(ctx, ids, limit)
		if err != nil {
			return found, err
		}
		known.ids, known.limit, known.found = ids, limit, found
	}
	return known.found, nil
}

// Pruned returns which of ids are named by the prune records that since does not see.
func (b *Backlog) Pruned(ctx context.Context, ids idset.Set, since cursor.Snapshot) (feed.Pruning, error) {
	known := &b.pruned
	if since != known.since || !ids.Minus(known.ids).Empty() {
		found, err := b.Reading.Pruned(ctx, ids, since)
		if err != nil {
			return found, err
		}
		known.ids, known.since, known.found = ids, since, found
	}
	return feed.Pruning{Exact: known.found.Exact.Intersect(ids), Spans: known.found.Spans.Intersect(ids)}, nil
}

// Events returns the lowest rows among ids.
func (b *Backlog) Events(ctx context.Context, ids idset.Set, limit int) (feed.Page, error) {
	if min(int64(limit), ids.Count()) < fewRows {
		return b.Reading.Events(ctx, ids, limit)
	}
	page, err := b.binaryEvents(ctx, ids, limit)
	switch {
	case mayBeRowFault(err):
		if err := undoFailure(ctx, b.tx); err != nil {
			return feed.Page{}, fmt.Errorf("read events: %w", err)
		}
	case errors.Is(err, errLeftToServer):
	case err != nil || len(page.Events) > 0:
		return page, err
	}
	return b.Reading.Events(ctx, ids, limit)
}

// binaryEvents finds no rows if the table's columns have changed since it was inspected.
// The reading's lock keeps them as they are from one statement to the next.
func (b *Backlog) binaryEvents(ctx context.Context, ids idset.Set, limit int) (feed.Page, error) {
	t := b.table
	lo, hi := bounds(ids)
	query := func(reads *pageReads, limit int, sizeCap int64) pgx.Rows {
		if reads != &t.sql.quick || sizeCap > smallRowBytes { // a large row would be in memory twice
			rows, _ := b.tx.Query(ctx, reads.events, lo, hi, limit, sizeCap)
			return rows
		}
		rows, _ := b.tx.Query(ctx, binaryEventsSQL(t), lo, hi, limit, sizeCap)
		return &writtenRows{Rows: rows, writer: rowWriter{layout: t.layout}}
	}
	return pager{room: b.Room, shared: b.Shared, source: rowSource{t, b.backend}}.readPage(t, ids, limit, query, nil)
}

// binaryEventsSQL is the quick read of events, with the row in binary.
func binaryEventsSQL(t *Table) string {
	return eventsSQL(t, t.sql.shape, eachRange, t.layout.record, "WHERE "+t.layout.holdsFor(t)+" "+quickCutOff)
}

// writtenRows shows the result of binaryEventsSQL as if PostgreSQL had written the JSON.
type writtenRows struct {
	pgx.Rows

	writer rowWriter
	values [][]byte
	err    error
}

func (w *writtenRows) Next() bool {
	const row = 3
	if !w.Rows.Next() {
		return false
	}
	w.values = append(w.values[:0], w.Rows.RawValues()...)
	if w.values[row] == nil { // withheld for its size
		return true
	}
	if w.values[row] = w.writer.json(w.values[row]); w.values[row] == nil {
		w.Close()
		w.err = errLeftToServer
	}
	return w.err == nil
}

func (w *writtenRows) RawValues() [][]byte { return w.values }

// Err prefers the server's error, after which the transaction cannot simply go on.
func (w *writtenRows) Err() error { return cmp.Or(w.Rows.Err(), w.err) }
