package httpapi

import (
	"bufio"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/store"
)

func snapshot(w http.ResponseWriter, r *http.Request, f *reader.Feed) error {
	var tables, scopes []string
	if err := (parameters{"table": appendTo(&tables), "scope": appendTo(&scopes)}).read(r); err != nil {
		return err
	}
	wanted, err := filterFor(r, tables, scopes)
	if err != nil {
		return err
	}
	lines := snapshotLines{w: w, feed: f}
	c, err := f.Snapshot(r.Context(), wanted, &lines)
	if lines.out == nil {
		return err
	}
	if lines.stopKeepAlive(); err != nil {
		_, _ = fmt.Fprintf(lines.out, "%s\n", mustJSON(api.ErrorBody{Error: answerFor(err)}))
	} else {
		_, _ = fmt.Fprintf(lines.out, `{"cursor":"%s","rows":%d%s}`+"\n", c, lines.rows, lines.tables)
	}
	noteStall(f, lines.out.Flush())
	return nil
}

// crowdedStallTimeout takes the place of reader.StallTimeout for a snapshot, while other
// work waits for a database connection.
const crowdedStallTimeout = 10 * time.Second

// connectionHolder writes to a reader that has a database connection for as long as it takes.
type connectionHolder struct {
	w    http.ResponseWriter
	feed *reader.Feed
}

func (h connectionHolder) Write(data []byte) (written int, err error) {
	for piece := range slices.Chunk(data, writeBytes) {
		stop := h.watch()
		n, err := stallGuard{h.w}.Write(piece)
		stop()
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// Flush sends what the server has buffered, which can block as a write does.
func (h connectionHolder) Flush() error {
	defer h.watch()()
	return http.NewResponseController(h.w).Flush()
}

// watch fails the write in progress once it has lasted too long for those who wait.
func (h connectionHolder) watch() (stop func()) {
	stopped, ended := make(chan struct{}), make(chan struct{})
	late := time.AfterFunc(crowdedStallTimeout, func() {
		defer close(ended)
		for !h.feed.PoolIsShort() {
			select {
			case <-stopped:
				return
			case <-time.After(time.Second):
			}
		}
		_ = http.NewResponseController(h.w).SetWriteDeadline(time.Now())
	})
	return func() {
		if close(stopped); !late.Stop() {
			<-ended
		}
	}
}

// keepAliveInterval is far below the time for which clients let a sidecar be silent.
const keepAliveInterval = 500 * time.Millisecond

// snapshotLines writes a snapshot's rows as NDJSON.
type snapshotLines struct {
	w    http.ResponseWriter
	feed *reader.Feed
	// stopKeepAlive returns once no other goroutine writes.
	stopKeepAlive func()

	mu sync.Mutex
	// out is nil until the snapshot has begun.
	out  *bufio.Writer
	rows int64
	// tables is the last line's field of that name, or nothing if no table is tracked.
	tables []byte
	// prefix starts each line of table.
	table  string
	prefix []byte
}

func (l *snapshotLines) Begin(tracked []string) error {
	if len(tracked) > 0 {
		l.tables = fmt.Appendf(nil, `,"tables":%s`, mustJSON(tracked))
	}
	l.out = bufio.NewWriterSize(connectionHolder{l.w, l.feed}, writeBytes)
	l.w.Header().Set("Content-Type", "application/x-ndjson")
	err := l.flush()
	var running sync.WaitGroup
	stop := make(chan struct{})
	running.Go(func() { l.keepAlive(stop) })
	l.stopKeepAlive = func() { close(stop); running.Wait() }
	return err
}

func (l *snapshotLines) Row(table string, row store.StateRow) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rows++
	if row.Fault != feed.NoFault {
		_, err := fmt.Fprintf(l.out, "%s\n", mustJSON(api.SnapshotLine{Table: table, Key: row.Key, ID: row.ID, Row: row.JSON, Error: row.Fault.String()}))
		return err
	}
	if table != l.table {
		l.table, l.prefix = table, fmt.Appendf(nil, `{"table":%s,`, mustJSON(table))
	}
	_, _ = l.out.Write(l.prefix)
	if row.Key != nil {
		_, _ = l.out.Write(append(append(append(l.out.AvailableBuffer(), `"key":`...), row.Key...), ','))
	}
	_, _ = l.out.WriteString(`"row":`)
	_, _ = l.out.Write(row.JSON)
	_, err := l.out.WriteString("}\n") // a bufio.Writer keeps its first error
	return err
}

// keepAlive keeps the reader from timing out while PostgreSQL works on a row. If
// PostgreSQL falls silent, the feed's run ends, and the snapshot with it.
func (l *snapshotLines) keepAlive(stop <-chan struct{}) {
	ticker := time.NewTicker(keepAliveInterval)
	defer ticker.Stop()
	for sent := int64(0); ; {
		select {
		case <-stop:
			return
		case <-ticker.C:
		}
		l.mu.Lock()
		if l.rows == sent {
			_ = l.out.WriteByte(' ') // JSON allows it before the next line's value
		}
		sent, _ = l.rows, l.flush() // the next row meets the same error
		l.mu.Unlock()
	}
}

func (l *snapshotLines) flush() error {
	if err := l.out.Flush(); err != nil {
		return err
	}
	return connectionHolder{l.w, l.feed}.Flush()
}
