package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/gapless-feed/gapless/internal/feed"
)

// StateRow is one row of a state table.
type StateRow struct {
	// JSON and Fault are as Row and Fault in an Event.
	JSON  []byte
	Fault feed.RowFault
	// Key is a JSON array for a tracked table, unless it cannot be rendered.
	Key []byte
	// ID is set only for a row with a fault, in the feed's own table.
	ID *int64
}

// Stream calls emit once with each row of the table. The bytes are valid only
// during the call. The server ends the transaction by itself if the sidecar
// vanishes for longer than stall.
func (r *Reading) Stream(ctx context.Context, table StateTable, stall time.Duration, emit func(StateRow) error) error {
	// The second line has salvageRest meet the rows in the same order as streamPlainly.
	// The SELECT locks what LOCK cannot, in a way that outlasts undoFailure.
	_, err := r.tx.Exec(ctx, fmt.Sprintf(`SET LOCAL enable_seqscan = on; SET LOCAL enable_bitmapscan = on;
		SET LOCAL synchronize_seqscans = off; SET LOCAL cursor_tuple_fraction = 1; SET LOCAL enable_indexonlyscan = %t;
		SET LOCAL idle_in_transaction_session_timeout = %d; SET LOCAL tcp_user_timeout = %[2]d;
		SELECT FROM %s LIMIT 0; %s`, table.kind == kindView, stall.Milliseconds(), table.quoted, setSavepoint))
	if err != nil {
		return fmt.Errorf("read %s: %w", table.Name, err)
	}
	how, err := r.renderingOf(ctx, table)
	if err != nil {
		return err
	}
	out := sender{emit: emit}
	err = r.streamPlainly(ctx, table, how, &out)
	if errors.Is(err, errLeftToServer) {
		out.readAgain(errOtherOrder)
		err = r.streamPlainly(ctx, table, rendering{attempts: how.attempts}, &out)
	}
	if mayBeRowFault(err) {
		out.readAgain(notRepeatable(table))
		err = r.salvageRest(ctx, table, how.attempts, &out)
	}
	if err == nil {
		err = out.check()
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", table.Name, err)
	}
	return nil
}

// rendering says how a table's rows become JSON.
type rendering struct {
	attempts attempts
	// layout, if set, writes the same bytes as the first attempt for each row that is small, a condition on t.
	// A large row would be in memory twice.
	layout *rowLayout
	small  string
}

// renderingOf reads the columns now, when the table's lock keeps them as they are. A
// view's are not measured, since that would compute them twice.
func (r *Reading) renderingOf(ctx context.Context, table StateTable) (rendering, error) {
	if table.kind != kindTable && table.kind != kindPartitioned {
		return rendering{attempts: attempts{rowAsJSONB, rowAsJSON}}, nil
	}
	found, err := findRelation(ctx, r.tx, table.quoted)
	if err != nil {
		return rendering{}, err
	}
	cols, err := readColumns(ctx, r.tx.Conn(), found)
	if table.shown != nil {
		cols.all = cols.where(func(col column) bool { return slices.Contains(table.shown, col.Quoted) })
	}
	sizes := cols.sizes()
	if len(table.key) == 0 {
		return rendering{attempts: sizes.rowAttempts()}, err
	}
	// A tracked table's rows have no fingerprints to match, and to_json takes half the time.
	return rendering{sizes.unlessTooLarge(rowAsJSON), cols.keyedLayout(table.key), fmt.Sprintf("%s <= %d", sizes.size, smallRowBytes)}, err
}

// selected lists a row's JSON and its key's, or else its record in binary.
func (how rendering) selected(table StateTable) string {
	if how.layout == nil {
		return how.attempts[0] + ", " + table.keyJSON() + ", NULL::bytea"
	}
	return fmt.Sprintf("CASE WHEN %[1]s THEN NULL ELSE %[2]s END, CASE WHEN %[1]s THEN NULL ELSE %[3]s END, CASE WHEN %[1]s THEN %[4]s END",
		how.small, how.attempts[0], table.keyJSON(), how.layout.record)
}

// tally tells one collection of rows from another, whatever their order.
type tally struct {
	rows   int64
	hashes uint64
}

func (t *tally) add(row []byte) { t.rows, t.hashes = t.rows+1, t.hashes+hashOf(row) }

// sender emits each row once, though its table may be read several times. The rows that were
// sent come first again; no statement can promise that of a view, so it is verified.
type sender struct {
	emit func(StateRow) error
	// earlier is what had been sent when this read began, and skipped what it has given in their place.
	sent, earlier, skipped tally
	// ifOther is the error if those two differ.
	ifOther error
}

func (s *sender) readAgain(ifOther error) { s.earlier, s.skipped, s.ifOther = s.sent, tally{}, ifOther }

func (s *sender) take(row StateRow) error {
	if s.skipped.rows < s.earlier.rows {
		s.skipped.add(row.JSON)
		return nil
	}
	if err := s.check(); err != nil {
		return err
	}
	s.sent.add(row.JSON)
	return s.emit(row)
}

func (s *sender) check() error {
	if s.skipped != s.earlier {
		return s.ifOther
	}
	return nil
}

// streamPlainly sends rows until one cannot be rendered so.
func (r *Reading) streamPlainly(ctx context.Context, table StateTable, how rendering, out *sender) error {
	// Closing rows would read them all, so an early end cancels instead.
	ctx, cancel := context.WithCancel(ctx)
	rows, _ := r.tx.Query(ctx, "SELECT "+how.selected(table)+" "+table.from(), table.args...)
	defer rows.Close()
	defer cancel()
	writer := rowWriter{layout: how.layout}
	for rows.Next() {
		row, err := writer.stateRow(rows.RawValues())
		if err != nil {
			rows.Close() // to cancel would end the transaction
			return cmp.Or(rows.Err(), err)
		}
		if err := out.take(row); err != nil {
			return err
		}
	}
	return rows.Err()
}

var errOtherOrder = errors.New("its rows came in another order when it was read again")

// stateRow takes the values that a rendering has selected.
func (w *rowWriter) stateRow(values [][]byte) (row StateRow, _ error) {
	if record := values[2]; record == nil {
		row.JSON, row.Key = values[0], values[1]
	} else if row.JSON = w.json(record); row.JSON == nil {
		return row, errLeftToServer
	} else {
		row.Key = w.key()
	}
	if row.JSON == nil || faultOf(row.JSON) != feed.NoFault {
		return row, errFaultyRow
	}
	row.JSON = oneLine(row.JSON)
	return row, nil
}

// salvageRest reads the table again, in a way that no row can stop.
func (r *Reading) salvageRest(ctx context.Context, table StateTable, render attempts, out *sender) error {
	if err := undoFailure(ctx, r.tx); err != nil {
		return err
	}
	parts := []attempts{render, nil, {table.keyJSON()}}
	if table.quoted == r.table.Name {
		parts[1] = attempts{"t." + r.table.ID + "::text"}
	}
	s, err := openSalvage(ctx, r.tx, parts, "SELECT t.* "+table.from(), table.args...)
	if err != nil {
		return err
	}
	for {
		rows, err := s.next(ctx)
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			return s.close(ctx)
		}
		for _, values := range rows {
			if err := out.take(stateRowOf(values[0], values[1], values[2])); err != nil {
				return err
			}
		}
	}
}

func stateRowOf(content, id, key salvaged) (row StateRow) {
	row.JSON, row.Fault = content.asRow()
	if text, fault := key.asRow(); fault == feed.NoFault {
		row.Key = text
	}
	if number, err := strconv.ParseInt(string(id.Text), 10, 64); err == nil && row.Fault != feed.NoFault {
		row.ID = &number
	}
	return row
}

func notRepeatable(table StateTable) error {
	return refuse("give it an ORDER BY on a unique key, and no column that changes between two reads, such as random()",
		"%s has a row that to_jsonb refuses, and gave other rows when it was read again to get past that one", table.quoted)
}
