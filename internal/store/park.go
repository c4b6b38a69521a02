package store

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// A read is parked behind the advisory lock that a proxied writer's triggers take until its
// transaction ends. The key is "gapl" in ASCII, and the writer's pid. The writer only ever tries
// the lock, so it cannot be made to wait. The reader waits with no other lock, for its lock_timeout.
const (
	writerLock = `pg_try_advisory_xact_lock(1734439020, pg_backend_pid())`
	// A DO block takes no parameters. It is there to keep a wait that runs out from the server's log.
	nameWriter  = `SELECT set_config('gapless.writer', $1::int8::text, true)`
	awaitWriter = `DO $$BEGIN
		PERFORM pg_advisory_xact_lock_shared(1734439020, current_setting('gapless.writer')::int);
		EXCEPTION WHEN OTHERS THEN END$$`
)

// canPark is an expression. Triggers take the lock once this release's setup or track has been run.
const canPark = `has_language_privilege('plpgsql', 'USAGE') AND (SELECT bool_and(strpos(prosrc, '` + writerLock + `') > 0) FROM pg_proc
	WHERE proname BETWEEN 'inserted_' AND 'log_a' AND proname ~ '^(inserted_|log_[0-9])' AND pronamespace = 'gapless'::regnamespace) IS TRUE`

// queryBehind is Query, in one round trip with a wait for a backend's transaction. The query's snapshot is taken after that.
func queryBehind(ctx context.Context, conn *pgx.Conn, backend uint32, sql string, args ...any) pgx.Rows {
	var batch pgx.Batch
	batch.Queue(nameWriter, backend)
	batch.Queue(awaitWriter)
	batch.Queue(sql, args...)
	results := conn.SendBatch(ctx, &batch)
	for range batch.Len() - 1 {
		_, _ = results.Exec() // the rows give any error
	}
	rows, _ := results.Query()
	return batchRows{rows, results}
}

// batchRows are the last result of a batch.
type batchRows struct {
	pgx.Rows
	batch pgx.BatchResults
}

func (r batchRows) Close() {
	r.Rows.Close()
	_ = r.batch.Close() // only a read-only commit is left, and pgx closes a connection that breaks
}
