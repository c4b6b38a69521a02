package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Cluster identifies the database, and its branch of history.
type Cluster struct {
	SystemID    int64
	DatabaseOID uint32
	// Timeline is 0 on a server that does not tell it, such as Aurora.
	Timeline uint32
	// CountsRows says that the server's statistics count deleted rows.
	CountsRows bool
}

// setupFormat is the newest version of the gapless schema that the feed can read.
const setupFormat = 1

// revisionWithLife is the revision of the gapless schema that added pruned.life.
const revisionWithLife = 2

// setupIDOf hashes the catalog rows of the triggers that record pruning. To
// disable a trigger and enable it again changes its row, and so the hash.
func setupIDOf(table string) string {
	return `(SELECT CASE WHEN count(*) = 2 THEN bit_xor(hashtextextended(oid || ':' || xmin::text, 0)) & 4294967295 | 1 ELSE 0 END
		FROM pg_trigger WHERE tgrelid = ` + table + ` AND tgname IN ('gapless_deleted', 'gapless_truncated') AND tgenabled = 'A')`
}

// timelineSQL reads a WAL file's name, since the control file's timeline lags after a promotion.
const timelineSQL = `('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int8`

// noTimeline marks a connection whose server has refused timelineSQL. To ask again
// would put another error in the server's log.
const noTimeline = "gapless: no timeline"

func (t *Table) readIdentity(ctx context.Context, conn *pgx.Conn) error {
	read := func(timeline string) error {
		return conn.QueryRow(ctx, `
			SELECT (SELECT system_identifier FROM pg_control_system()),
			       (SELECT oid FROM pg_database WHERE datname = current_database()), current_setting('track_counts')::bool, `+timeline+`, `+setupIDOf("$1"), t.OID).
			Scan(&t.Cluster.SystemID, &t.Cluster.DatabaseOID, &t.Cluster.CountsRows, &t.Cluster.Timeline, &t.SetupID)
	}
	if marks := conn.PgConn().CustomData(); marks[noTimeline] == nil {
		err := read(timelineSQL)
		if state := sqlState(err); state != stateWrongState && state != stateNotSupported {
			return err
		}
		marks[noTimeline] = true
	}
	t.warn("the server does not tell its timeline, so a failover or a restore is noticed only by the rows that it loses; start subscribers afresh after a restore")
	return read("0::int8")
}

func (t *Table) readCluster(ctx context.Context, conn *pgx.Conn, found foundRelation) error {
	err := t.readIdentity(ctx, conn)
	if sqlState(err) == stateNoPrivilege {
		return refuse("run GRANT EXECUTE ON FUNCTION pg_control_system(), pg_current_wal_lsn(), pg_walfile_name(pg_lsn) TO "+found.role,
			"role %s may not identify the cluster", found.role)
	}
	if err == nil && t.SetupID == 0 && !t.Cluster.CountsRows {
		t.warn("track_counts is off, so a deleted row can look like a rollback, and subscribers may reload for either; turn it on, or run gapless setup")
	}
	if err != nil || t.SetupID == 0 {
		return err
	}
	var version int
	err = conn.QueryRow(ctx, `SELECT version, coalesce(to_jsonb(v) ->> 'revision', '1')::int, `+canPark+` FROM gapless.version v`).
		Scan(&version, &t.SetupRevision, &t.CanPark)
	switch {
	case sqlState(err) == stateNoPrivilege:
		return refuse(fmt.Sprintf("run GRANT USAGE ON SCHEMA gapless TO %[1]s; GRANT SELECT ON gapless.version, gapless.feeds, gapless.pruned TO %[1]s", found.role),
			"role %s may not read the gapless schema", found.role)
	case errors.Is(err, pgx.ErrNoRows):
		return refuseEmptied()
	case err != nil:
		return fmt.Errorf("read the version of the gapless schema: %w", err)
	case version > setupFormat:
		return refuse("upgrade Gapless", "the gapless schema has version %d, and this Gapless reads up to %d", version, setupFormat)
	}
	return nil
}

// refuseEmptied has the words of begin.sql.
func refuseEmptied() error {
	return breach("run DROP SCHEMA gapless CASCADE, and then each gapless track and gapless setup again, with its flags",
		"the schema gapless has lost its rows, as in a copy of the schema alone")
}
