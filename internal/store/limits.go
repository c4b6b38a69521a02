package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// CheckConnectionLimit refuses a role or a database that allows too few connections
// to serve so many feeds: one for each tail, and one each for the other sidecars, a
// subscriber that is behind, and a snapshot.
func CheckConnectionLimit(ctx context.Context, conn *pgx.Conn, feeds int) error {
	var (
		object string
		limit  int
		least  = feeds + 3
	)
	err := conn.QueryRow(ctx, `
		SELECT object, allowed FROM pg_roles r, pg_database d,
		     LATERAL (VALUES ('ROLE ' || quote_ident(rolname), rolconnlimit), ('DATABASE ' || quote_ident(datname), datconnlimit)) limits (object, allowed)
		WHERE rolname = session_user AND NOT rolsuper AND datname = current_database() AND allowed BETWEEN 0 AND $1 - 1 LIMIT 1`, least).Scan(&object, &limit)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil
	case err != nil:
		return fmt.Errorf("read the connection limits: %w", err)
	}
	return refuse(fmt.Sprintf("allow more, beside what the application needs: run ALTER %s CONNECTION LIMIT %d", object, least),
		"%s has a connection limit of %d, and one sidecar needs at least %d", object, limit, least)
}
