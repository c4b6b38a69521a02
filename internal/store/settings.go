package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// sessionSettings override whatever the server, the database, the role or the
// connection string sets. default_transaction_read_only is left alone: it is how
// an operator forbids writes.
var sessionSettings = map[string]string{
	"client_encoding": "UTF8",
	// Each statement must take a new snapshot, after its locks: the proofs rest on it.
	"default_transaction_isolation": "read committed",
	// A policy that would hide a row raises an error instead.
	"row_security": "off",
	"jit":          "off",
	// A worker has another pid and no socket, so it would fail our checks of the connection.
	"max_parallel_workers_per_gather": "0",

	// A snapshot or a prune takes as long as it takes.
	"statement_timeout":                   "0",
	"transaction_timeout":                 "0",
	"idle_in_transaction_session_timeout": "0",
	"idle_session_timeout":                "0",
	"lock_timeout":                        "30s",
	// With no timeouts, these are what frees the locks of a sidecar that was cut off.
	"tcp_keepalives_idle":     "15",
	"tcp_keepalives_interval": "5",
	"tcp_keepalives_count":    "3",

	// These change what our SQL means, or what becomes of an error that we expect.
	"standard_conforming_strings": "on",
	"array_nulls":                 "on",
	"quote_all_identifiers":       "off",
	"exit_on_error":               "off",
	// The driver reads no other style of a time as text.
	"DateStyle": "ISO",
}

// readerSettings keep a feed's prepared reads on the index, even if they were
// planned while the table was empty.
var readerSettings = map[string]string{
	"enable_incremental_sort": "on",
	"plan_cache_mode":         "force_generic_plan",
	"enable_indexscan":        "on",
	"enable_nestloop":         "on",
	"enable_seqscan":          "off",
	"enable_bitmapscan":       "off",
	"lock_timeout":            "2s",
}

// withoutTimeout shields the statements after it, and ends with them.
const withoutTimeout = "SET LOCAL statement_timeout = 0; "

// applySettings sets those that this version of PostgreSQL has, and reads them back
// in another transaction. A later map overrides an earlier one. The backend must be
// the connection's own.
func applySettings(ctx context.Context, conn *pgx.Conn, layers ...map[string]string) error {
	settings := map[string]string{}
	for _, layer := range layers {
		maps.Copy(settings, layer)
	}
	var rows []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		rows = append(rows, "("+quoteLiteral(name)+", "+quoteLiteral(settings[name])+")")
	}
	known := " FROM (VALUES " + strings.Join(rows, ", ") + ") s (name, value) WHERE pg_catalog.current_setting(name, true) IS NOT NULL"
	set, err := simpleQuery(ctx, conn, withoutTimeout+"SELECT name, pg_catalog.set_config(name, value, false)"+known)
	if err != nil {
		return fmt.Errorf("set the connection's settings: %w", err)
	}
	kept, err := simpleQuery(ctx, conn, "SELECT name, pg_catalog.current_setting(name)"+known)
	if err != nil {
		return fmt.Errorf("read the connection's settings: %w", err)
	}
	for _, setting := range set {
		if !slices.ContainsFunc(kept, func(other []string) bool { return slices.Equal(setting, other) }) {
			return refuse(fixDirect, "the connection does not keep its setting %s", setting[0])
		}
	}
	return nil
}

// simpleQuery returns the last statement's rows as text. It takes one round trip
// and prepares nothing, so it is safe through any pooler.
func simpleQuery(ctx context.Context, conn *pgx.Conn, sql string) ([][]string, error) {
	results, err := conn.PgConn().Exec(ctx, sql).ReadAll()
	if err != nil || len(results) == 0 {
		return nil, err
	}
	var rows [][]string
	for _, values := range results[len(results)-1].Rows {
		row := make([]string, len(values))
		for i, value := range values {
			row[i] = string(value)
		}
		rows = append(rows, row)
	}
	return rows, nil
}
