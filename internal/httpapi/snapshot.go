package httpapi

import (
	"bufio"
	"fmt"
	"net/http"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/store"
)

func snapshot(w http.ResponseWriter, r *http.Request, f *reader.Feed) error {
	if err := (parameters{}).read(r); err != nil {
		return err
	}
	var failure error
	_ = buffered(w, func(out *bufio.Writer) {
		lines := snapshotLines{w: w, out: out}
		c, err := f.Snapshot(r.Context(), &lines)
		switch {
		case !lines.begun:
			failure = err
		case err != nil:
			_, _ = fmt.Fprintf(out, "%s\n", mustJSON(api.ErrorBody{Error: answerFor(err)}))
		default:
			_, _ = fmt.Fprintf(out, `{"cursor":"%s","rows":%d}`+"\n", c, lines.rows)
		}
	})
	return failure
}

// snapshotLines writes a snapshot's rows as NDJSON.
type snapshotLines struct {
	w     http.ResponseWriter
	out   *bufio.Writer
	begun bool
	rows  int64
	// prefix starts each line of table.
	table  string
	prefix []byte
}

func (l *snapshotLines) Begin() error {
	l.begun = true
	l.w.Header().Set("Content-Type", "application/x-ndjson")
	return http.NewResponseController(l.w).Flush()
}

func (l *snapshotLines) Row(table string, row store.StateRow) error {
	if row.JSON == nil {
		return l.keepAlive()
	}
	l.rows++
	if row.Fault != feed.NoFault {
		_, err := fmt.Fprintf(l.out, "%s\n", mustJSON(api.SnapshotLine{Table: table, ID: row.ID, Row: row.JSON, Error: row.Fault.String()}))
		return err
	}
	if table != l.table {
		l.table, l.prefix = table, fmt.Appendf(nil, `{"table":%s,"row":`, mustJSON(table))
	}
	_, _ = l.out.Write(l.prefix)
	_, _ = l.out.Write(row.JSON)
	_, err := l.out.WriteString("}\n") // a bufio.Writer keeps its first error
	return err
}

// keepAlive keeps the reader from timing out. JSON allows a space before the next line's value.
func (l *snapshotLines) keepAlive() error {
	_ = l.out.WriteByte(' ')
	if err := l.out.Flush(); err != nil {
		return err
	}
	return http.NewResponseController(l.w).Flush()
}
