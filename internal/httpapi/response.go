package httpapi

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/subscribe"
)

// A write fails only if the caller has gone or stalled, so its error is dropped
// unless there is more work to stop.

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = stallGuard{w}.Write(append(mustJSON(body), '\n'))
}

func writeError(w http.ResponseWriter, err error) {
	answer := answerFor(err)
	if answer.Code == api.CodeUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, answer.Code.Status(), api.ErrorBody{Error: answer})
}

func writeOK(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(stallGuard{w}, "ok\n")
}

// mustJSON is for the API's own types, which always encode.
func mustJSON[T any](value T) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

const writeBytes = 64 << 10

// stallGuard cuts off a reader that takes nothing for reader.StallTimeout.
type stallGuard struct{ w http.ResponseWriter }

func (g stallGuard) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		_ = http.NewResponseController(g.w).SetWriteDeadline(time.Now().Add(reader.StallTimeout))
		var n int
		n, err = g.w.Write(data[written:min(len(data), written+writeBytes)])
		written += n
	}
	return written, err
}

var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writeBytes) }}

// buffered gathers what write produces into large writes.
func buffered(w http.ResponseWriter, write func(*bufio.Writer)) error {
	out, _ := writers.Get().(*bufio.Writer)
	out.Reset(stallGuard{w})
	defer writers.Put(out)
	defer out.Reset(nil)
	write(out)
	return out.Flush()
}

// eventsBody is the JSON of api.Batch or api.Rows. It is written by hand so that
// rows, which are shared between subscribers, are neither decoded nor copied twice.
type eventsBody struct {
	events []feed.Event
	packed []idset.Set
	// rest is what follows the list of events.
	rest []byte
}

func rowsBody(events []feed.Event) eventsBody {
	return eventsBody{events: events, rest: append(feed.IDsOf(events).AppendJSON([]byte(`],"ids":`)), '}')}
}

func batchBody(batch subscribe.Batch) eventsBody {
	rest := batch.IDs.AppendJSON(append(make([]byte, 0, 256), `],"ids":`...))
	rest = append(append(rest, `,"cursor":"`...), batch.Cursor.String()...)
	rest = strconv.AppendBool(append(rest, `","more":`...), batch.More)
	if batch.Lease > 0 {
		rest = strconv.AppendInt(append(rest, `,"lease_ms":`...), batch.Lease.Milliseconds(), 10)
	}
	return eventsBody{events: batch.Events, packed: batch.Packed, rest: append(rest, '}')}
}

// pieces calls emit with the body's bytes, in order.
func (b eventsBody) pieces(emit func([]byte)) {
	glue := append(make([]byte, 0, 64), `{"events":[`...)
	for i := range b.events {
		if i > 0 {
			glue = append(glue, ',')
		}
		glue = strconv.AppendInt(append(glue, `{"id":`...), b.events[i].ID, 10)
		emit(append(glue, `,"row":`...))
		emit(b.events[i].Row)
		glue = glue[:0]
		if fault := b.events[i].Fault; fault != feed.NoFault {
			glue = append(append(glue, `,"error":`...), mustJSON(fault.String())...)
		}
		if b.packed != nil {
			glue = b.packed[i].AppendJSON(append(glue, `,"ids":`...))
		}
		glue = append(glue, '}')
	}
	emit(glue)
	emit(b.rest)
}

func (b eventsBody) writeTo(out *bufio.Writer) {
	b.pieces(func(piece []byte) { _, _ = out.Write(piece) })
	_ = out.WriteByte('\n')
}

func (b eventsBody) send(w http.ResponseWriter) {
	length := len("\n")
	b.pieces(func(piece []byte) { length += len(piece) })
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(length))
	_ = buffered(w, b.writeTo)
}
