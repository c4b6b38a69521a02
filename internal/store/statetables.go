package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/filter"
)

// StateTable is a table or view that /snapshot streams.
type StateTable struct {
	// Name is as the user wrote it.
	Name   string
	oid    uint32
	quoted string
	kind   relationKind

	// shown are the columns to stream, quoted; nil for all. key is empty unless it is tracked.
	shown []string
	key   columnList
	// where is a condition on its row t that takes args; "" for every row.
	where string
	args  []any
}

// from is a FROM clause that calls the rows to stream t.
func (s StateTable) from() string {
	return fmt.Sprintf("FROM (SELECT %s FROM %s t WHERE %s) t", cmp.Or(strings.Join(s.shown, ", "), "*"), s.quoted, cmp.Or(s.where, "true"))
}

func (s StateTable) lockable() bool {
	return s.kind == kindTable || s.kind == kindPartitioned || s.kind == kindView
}

// FindStateTables resolves names. The error is ErrNoTable, a *Refusal, or the database's.
func FindStateTables(ctx context.Context, conn *pgx.Conn, names []string) ([]StateTable, error) {
	tables := make([]StateTable, len(names))
	for i, name := range names {
		found, err := findRelation(ctx, conn, name)
		if err != nil {
			return nil, err
		}
		if err := found.checkAccess(); err != nil {
			return nil, err
		}
		tables[i] = StateTable{Name: name, oid: found.oid, quoted: found.name, kind: found.kind}
	}
	return tables, nil
}

// StateTables returns what a snapshot of the feed streams under a filter that has passed
// CheckFilter. Errors are as in FindStateTables.
func (t *Table) StateTables(ctx context.Context, conn *pgx.Conn, source Source, wanted *filter.Filter) ([]StateTable, error) {
	names := source.Snapshot
	tracked := slices.DeleteFunc(slices.Clone(t.Tracked), func(one TrackedTable) bool { return one.Table == "" || !wanted.PassesTable(one.Name) })
	if len(t.Tracked) > 0 {
		names = make([]string, len(tracked))
		for i, one := range tracked {
			names[i] = one.Table
		}
	} else if len(names) == 0 {
		names = []string{source.Table}
	}
	tables, err := FindStateTables(ctx, conn, names)
	for i := 0; i < len(tables) && err == nil; i++ {
		table, scope := &tables[i], source.Scope
		if len(tracked) > 0 {
			table.Name, table.shown, scope = tracked[i].Name, tracked[i].shown, tracked[i].Scope
			table.key = columnList("t." + strings.Join(tracked[i].Key, ", t."))
		}
		if scope != "" && wanted.Scopes() != nil {
			err = table.keepScopes(ctx, conn, scope, wanted.Scopes())
		}
	}
	return tables, err
}

// TrackedNames lists the tracked tables that a filter passes, even those that have been dropped.
func (t *Table) TrackedNames(wanted *filter.Filter) (names []string) {
	for _, one := range t.Tracked {
		if wanted.PassesTable(one.Name) {
			names = append(names, one.Name)
		}
	}
	return names
}

// keepScopes leaves a table whole if it has no such column.
func (s *StateTable) keepScopes(ctx context.Context, conn *pgx.Conn, name string, scopes []string) error {
	cols, err := readColumns(ctx, conn, foundRelation{oid: s.oid, name: s.quoted, kind: s.kind})
	if err != nil {
		return err
	}
	switch col, missing := cols.named("scope", name); {
	case missing == nil:
		s.where, scopes = inScopes(col, scopes)
		s.args = []any{scopes}
	case s.key != "": // it has been altered since it was inspected
		return missing
	}
	return nil
}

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
	render, err := r.rowAttempts(ctx, table)
	if err != nil {
		return err
	}
	sent, err := r.streamPlainly(ctx, table, render[0], emit)
	if mayBeRowFault(err) {
		err = r.salvageRest(ctx, table, render, sent, emit)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", table.Name, err)
	}
	return nil
}

// rowAttempts reads the columns now, when the table's lock keeps them as they are. A
// view's are not measured, since that would compute them twice.
func (r *Reading) rowAttempts(ctx context.Context, table StateTable) (attempts, error) {
	if table.kind != kindTable && table.kind != kindPartitioned {
		return attempts{rowAsJSONB, rowAsJSON}, nil
	}
	found, err := findRelation(ctx, r.tx, table.quoted)
	if err != nil {
		return nil, err
	}
	cols, err := readColumns(ctx, r.tx.Conn(), found)
	if table.shown != nil {
		cols.all = cols.where(func(col column) bool { return slices.Contains(table.shown, col.Quoted) })
	}
	if table.key != "" { // its rows have no fingerprints to match, and to_json takes half the time
		return cols.sizes().unlessTooLarge(rowAsJSON), err
	}
	return cols.sizes().rowAttempts(), err
}

// tally tells one collection of rows from another, whatever their order.
type tally struct {
	rows   int64
	hashes uint64
}

func (t *tally) add(row []byte) { t.rows, t.hashes = t.rows+1, t.hashes+hashOf(row) }

// streamPlainly emits rows until one cannot be rendered so.
func (r *Reading) streamPlainly(ctx context.Context, table StateTable, render string, emit func(StateRow) error) (sent tally, err error) {
	// Closing rows would read them all, so an early end cancels instead.
	ctx, cancel := context.WithCancel(ctx)
	rows, _ := r.tx.Query(ctx, "SELECT "+render+", "+table.key.json()+" "+table.from(), table.args...)
	defer rows.Close()
	defer cancel()
	for rows.Next() {
		row, key := rows.RawValues()[0], rows.RawValues()[1]
		if row == nil || faultOf(row) != feed.NoFault {
			rows.Close() // to cancel would end the transaction
			return sent, errFaultyRow
		}
		row = oneLine(row)
		sent.add(row)
		if err := emit(StateRow{JSON: row, Key: key}); err != nil {
			return sent, err
		}
	}
	return sent, rows.Err()
}

// salvageRest reads the table again, and emits the rows that were not sent. Those
// that were come first again; no statement can promise that of a view, so it is verified.
func (r *Reading) salvageRest(ctx context.Context, table StateTable, render attempts, sent tally, emit func(StateRow) error) error {
	if err := undoFailure(ctx, r.tx); err != nil {
		return err
	}
	parts := []attempts{render, nil, {table.key.json()}}
	if table.quoted == r.table.Name {
		parts[1] = attempts{"t." + r.table.ID + "::text"}
	}
	s, err := openSalvage(ctx, r.tx, parts, "SELECT t.* "+table.from(), table.args...)
	if err != nil {
		return err
	}
	var skipped tally
	for {
		rows, err := s.next(ctx)
		if err != nil {
			return err
		}
		for _, values := range rows {
			row := stateRowOf(values[0], values[1], values[2])
			if skipped.rows < sent.rows {
				skipped.add(row.JSON)
				continue
			}
			if skipped != sent {
				return notRepeatable(table)
			}
			if err := emit(row); err != nil {
				return err
			}
		}
		if len(rows) == 0 {
			break
		}
	}
	if skipped != sent {
		return notRepeatable(table)
	}
	return s.close(ctx)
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
