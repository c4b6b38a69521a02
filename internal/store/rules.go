package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// readRules looks for ON INSERT DO INSTEAD rules, which the proxy cannot see on the wire.
func (t *Table) readRules(ctx context.Context, conn *pgx.Conn) error {
	const onInsert = "3" // pg_rewrite.ev_type
	err := conn.QueryRow(ctx, tableTree+`
		SELECT EXISTS (SELECT FROM pg_rewrite JOIN tree ON ev_class = tree.oid WHERE ev_type = '`+onInsert+`' AND is_instead)`, t.OID).
		Scan(&t.HasRules)
	if err != nil {
		return fmt.Errorf("read the rules of %s: %w", t.Name, err)
	}
	return nil
}
