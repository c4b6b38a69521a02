package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// StateTable is a table or view that /snapshot streams.
type StateTable struct {
	// Name is as the user wrote it.
	Name     string
	quoted   string
	lockable bool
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
		lockable := found.kind == kindTable || found.kind == kindPartitioned || found.kind == kindView
		tables[i] = StateTable{Name: name, quoted: found.name, lockable: lockable}
	}
	return tables, nil
}

// Stream calls emit with each row of the table, as to_jsonb gives it. The bytes
// are valid only during the call. The server ends the transaction by itself if
// the sidecar vanishes for longer than stall.
func (r *Reading) Stream(ctx context.Context, table StateTable, stall time.Duration, emit func(row []byte) error) error {
	_, err := r.tx.Exec(ctx, fmt.Sprintf(`SET LOCAL enable_seqscan = on; SET LOCAL enable_bitmapscan = on;
		SET LOCAL idle_in_transaction_session_timeout = %d; SET LOCAL tcp_user_timeout = %[1]d`, stall.Milliseconds()))
	if err != nil {
		return fmt.Errorf("read %s: %w", table.Name, err)
	}
	// Closing rows would read them all, so an early end cancels instead.
	ctx, cancel := context.WithCancel(ctx)
	rows, _ := r.tx.Query(ctx, "SELECT to_jsonb(t.*)::text FROM "+table.quoted+" t")
	defer rows.Close()
	defer cancel()
	for rows.Next() {
		if err := emit(rows.RawValues()[0]); err != nil {
			return err
		}
	}
	if err := rows.Err(); err != nil {
		return fmt.Errorf("read %s: %w", table.Name, err)
	}
	return nil
}
