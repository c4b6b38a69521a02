package store

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
)

const (
	// smallRowBytes is the size up to which a row is fetched without asking first.
	smallRowBytes = 4 << 10
	// blockBytes is the most that is allocated at once for small rows.
	blockBytes = 128 << 10
	// A page that reaches longPage rows is likely to fill, and gets all its room at once.
	longPage = 1024
)

// pageQuery runs one of the reads, each of which begins with the columns of events.
type pageQuery func(reads *pageReads, limit int, sizeCap int64) pgx.Rows

// Room reports whether a page may take so many bytes of memory. A page ends before the
// first row that it refuses. A nil Room refuses nothing.
type Room func(bytes int) bool

// NoRoomError says that a Room refused the first row of a page.
type NoRoomError struct{ Bytes int }

func (e *NoRoomError) Error() string { return fmt.Sprintf("no memory for a row of %d bytes", e.Bytes) }

// pager reads pages. With its zero value they need no room, and share nothing.
type pager struct {
	room   Room
	shared *LargeRows
	source rowSource
}

// readPage and scanPage are for the tail, which never waits for memory.
func readPage(t *Table, ids idset.Set, limit int, query pageQuery, other func(pgx.Rows) error) (feed.Page, error) {
	return pager{}.readPage(t, ids, limit, query, other)
}

func scanPage(rows pgx.Rows, limit int, other func(pgx.Rows) error) (feed.Page, []rowVersion, error) {
	return pager{}.scanPage(rows, limit, other)
}

// readPage reads the lowest rows among ids, up to limit. The page comes from one
// statement. A row with no id goes to other. After an error that mayBeRowFault,
// use salvagePage.
func (p pager) readPage(t *Table, ids idset.Set, limit int, query pageQuery, other func(pgx.Rows) error) (feed.Page, error) {
	page, err := p.readSized(&t.sql.quick, limit, query, other)
	if err != nil || provablyLowest(page, ids) {
		return page, err
	}
	return p.readSized(&t.sql.exact, limit, query, other)
}

// provablyLowest reports whether a quick read cannot have skipped a row, whatever its
// plan. Only the last range can be incomplete. If it is the only one with rows, its own
// ORDER BY chose them; otherwise they must leave no id out.
func provablyLowest(p feed.Page, ids idset.Set) bool {
	if !p.Cut {
		return true
	}
	ranges := p.Scanned(ids).Ranges()
	last := ranges[len(ranges)-1]
	below, _ := slices.BinarySearchFunc(p.Events, last.Lo, func(e feed.Event, id int64) int { return cmp.Compare(e.ID, id) })
	return below == 0 || last.Hi-last.Lo == int64(len(p.Events)-below-1)
}

// readSized reads up to limit rows without having the server encode far more than
// a page: it first asks for small rows only, and if there are large ones, asks
// again for as many rows as fit.
func (p pager) readSized(reads *pageReads, limit int, query pageQuery, other func(pgx.Rows) error) (feed.Page, error) {
	page, fitting, err := p.scanPage(query(reads, limit, smallRowBytes), limit, other)
	if err != nil || fitting == nil {
		return page, err
	}
	// Their real size may be above the estimate that let them fit.
	if events := p.shared.find(p.source, fitting); events != nil && p.holds(len(events), feed.SizeOf(events), 0) {
		return feed.Page{Events: events, Cut: true}, nil
	}
	page, fitting, err = p.scanPage(query(reads, len(fitting), maxRowBytes), len(fitting), other)
	if fitting != nil {
		return feed.Page{}, errFaultyRow
	}
	p.shared.remember(p.source, page.Events)
	return page, err
}

// holds reports whether a page can have so many rows, whose text takes so many bytes, and the rest extra.
func (p pager) holds(rows, bytes, extra int) bool {
	return (bytes <= feed.PageBytes || rows == 1) && (p.room == nil || p.room(bytes+extra))
}

func versionsOf(events []feed.Event) []rowVersion {
	versions := make([]rowVersion, len(events))
	for i := range events {
		versions[i] = rowVersion{events[i].ID, events[i].Xmin}
	}
	return versions
}

// scanPage returns the page, or else, if a row was withheld, the rows that fit in one.
func (p pager) scanPage(rows pgx.Rows, limit int, other func(pgx.Rows) error) (page feed.Page, fitting []rowVersion, err error) {
	defer rows.Close()
	var (
		block    arena
		order    ascending
		bytes    int
		fit      int
		extra    int
		withheld bool
	)
	for rows.Next() {
		raw := rows.RawValues()
		id, xmin, size, row, key, fingerprint := raw[0], raw[1], raw[2], raw[3], raw[4], raw[5]
		if id == nil {
			if err := other(rows); err != nil {
				return feed.Page{}, nil, err
			}
			continue
		}
		if err := order.next(int64(binary.BigEndian.Uint64(id))); err != nil {
			return feed.Page{}, nil, err
		}
		bytes += textBytes(row, size)
		extra += feed.EventOverhead + len(key)
		if page.Cut = page.Cut || !p.holds(fit+1, bytes, extra); page.Cut {
			if fit == 0 {
				return feed.Page{}, nil, &NoRoomError{Bytes: bytes + extra}
			}
			continue
		}
		fit++
		if withheld = withheld || size != nil; withheld {
			fitting = append(fitting, rowVersion{order.last, binary.BigEndian.Uint32(xmin)})
			continue
		}
		if faultOf(row) != feed.NoFault {
			return feed.Page{}, nil, errFaultyRow
		}
		mark := markOf(order.last, xmin, row, fingerprint)
		if len(page.Events) == longPage {
			page.Events = slices.Grow(page.Events, limit-longPage)
		}
		page.Events = append(page.Events, feed.Event{Mark: mark, Row: block.keep(row), Key: block.keep(key), Stamp: stampOf(raw[6], raw[7])})
	}
	if err := rows.Err(); err != nil {
		return feed.Page{}, nil, fmt.Errorf("read events: %w", err)
	}
	if withheld {
		return feed.Page{}, append(versionsOf(page.Events), fitting...), nil
	}
	page.Cut = page.Cut || len(page.Events) == limit
	return page, nil, nil
}

// textBytes is the size of a row's text, or the estimate for one that was withheld.
func textBytes(row, size []byte) int {
	if size != nil {
		return int(binary.BigEndian.Uint64(size))
	}
	return len(row)
}

// markOf takes the whole row as the fingerprint if the feed names no columns for it.
func markOf(id int64, xmin, row, fingerprint []byte) cursor.Mark {
	if fingerprint == nil {
		fingerprint = row
	}
	return cursor.Mark{ID: id, Xmin: binary.BigEndian.Uint32(xmin), Hash: hashOf(fingerprint)}
}

// hashOf returns a fingerprint's hash, which is never 0.
func hashOf(fingerprint []byte) uint64 { return xxhash.Sum64(fingerprint) | 1 }

// ascending verifies that each id is above the one before.
type ascending struct {
	// last is the latest id, once begun is set.
	last  int64
	begun bool
}

func (a *ascending) next(id int64) error {
	switch {
	case a.begun && id == a.last:
		return refuse("remove one of them, and let the sequence choose every id", "two rows have id %d", id)
	case a.begun && id < a.last:
		return fmt.Errorf("read events: id %d came after %d; the index may need a REINDEX", id, a.last)
	}
	a.last, a.begun = id, true
	return nil
}

// arena copies many small values into few allocations, each twice the last.
type arena []byte

func (a *arena) keep(value []byte) []byte {
	if len(value) > cap(*a)-len(*a) {
		*a = make([]byte, 0, max(len(value), min(2*cap(*a), blockBytes)))
	}
	start := len(*a)
	*a = append(*a, value...)
	return (*a)[start:len(*a):len(*a)]
}
