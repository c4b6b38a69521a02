package httpapi

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strconv"
	"sync"

	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/subscribe"
)

const eventsOpening = `{"events":[`

// pieceRoom is a piece, with room for what stands around the rows.
type pieceRoom [reader.PieceBytes + 2048]byte

var pieces = sync.Pool{New: func() any { return new(pieceRoom) }}

// eventsBody is the JSON of api.Batch or api.Rows. It is written by hand so that rows,
// which are shared between subscribers, are not decoded. They are copied out a piece at
// a time, and a write that stalls holds only its piece.
type eventsBody struct {
	rows   *reader.Parcel
	packed []idset.Set
	// head goes before the JSON, and rest is what follows the list of events.
	head, rest []byte

	// done counts the events that are copied out, and offset the bytes of the next one's row.
	done, offset int
}

func rowsBody(rows *reader.Parcel, ids idset.Set) *eventsBody {
	return &eventsBody{rows: rows, rest: append(ids.AppendJSON([]byte(`],"ids":`)), "}\n"...)}
}

func batchBody(batch subscribe.Batch) *eventsBody {
	rest := batch.IDs.AppendJSON(append(make([]byte, 0, 256), `],"ids":`...))
	rest = append(append(rest, `,"cursor":"`...), batch.Cursor.String()...)
	rest = strconv.AppendBool(append(rest, `","more":`...), batch.More)
	if batch.Lease > 0 {
		rest = strconv.AppendInt(append(rest, `,"lease_ms":`...), batch.Lease.Milliseconds(), 10)
	}
	return &eventsBody{rows: batch.Rows, packed: batch.Packed, rest: append(rest, "}\n"...)}
}

// appendOpening and appendClosing add what stands around the row of the nth event.
func appendOpening(to []byte, n int, e *feed.Event) []byte {
	if n > 0 {
		to = append(to, ',')
	}
	return e.AppendOpening(to)
}

func (b *eventsBody) appendClosing(to []byte, n int, e *feed.Event) []byte {
	to = e.AppendFault(to)
	if b.packed != nil {
		to = b.packed[n].AppendJSON(append(to, `,"ids":`...))
	}
	return append(to, '}')
}

// appendPiece adds the next bytes of the events, and returns how many of them it finished.
func (b *eventsBody) appendPiece(to []byte, events []feed.Event) (_ []byte, finished int) {
	for end := len(to) + reader.PieceBytes; finished < len(events) && len(to) < end; finished++ {
		e := &events[finished]
		if b.offset == 0 {
			to = appendOpening(to, b.done, e)
		}
		part := min(len(e.Row)-b.offset, max(1, end-len(to)))
		to = append(to, e.Row[b.offset:b.offset+part]...)
		if b.offset += part; b.offset < len(e.Row) {
			break
		}
		to = b.appendClosing(to, b.done, e)
		b.done, b.offset = b.done+1, 0
	}
	return to, finished
}

// writeTo closes the parcel. If rows that were dropped cannot be had again, it breaks the
// connection: the reader has not seen the new cursor, and asks again with its own.
func (b *eventsBody) writeTo(ctx context.Context, w http.ResponseWriter, f *reader.Feed) error {
	defer b.rows.Close()
	room, _ := pieces.Get().(*pieceRoom)
	defer pieces.Put(room)
	for piece := append(append(room[:0], b.head...), eventsOpening...); ; piece = room[:0] {
		more, err := b.rows.Take(ctx, func(events []feed.Event) (finished int) {
			piece, finished = b.appendPiece(piece, events)
			return finished
		})
		if err != nil {
			if ctx.Err() == nil {
				f.CountCutOff()
			}
			panic(http.ErrAbortHandler)
		}
		if !more {
			piece = append(piece, b.rest...)
		}
		if _, err := (stallGuard{w}).Write(piece); err != nil || !more {
			noteStall(f, err)
			return err
		}
	}
}

func (b *eventsBody) send(ctx context.Context, w http.ResponseWriter, f *reader.Feed) {
	length := len(eventsOpening) + len(b.rest)
	b.rows.Look(func(events []feed.Event) {
		around := make([]byte, 0, 64)
		for n := range events {
			around = b.appendClosing(appendOpening(around[:0], n, &events[n]), n, &events[n])
			length += len(around) + len(events[n].Row)
		}
	})
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(length))
	_ = b.writeTo(ctx, w, f)
}

// noteStall counts a write that failed because the reader took nothing.
func noteStall(f *reader.Feed, err error) {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		f.CountCutOff()
	}
}
