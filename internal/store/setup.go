package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	scriptAttempts = 5
	// scriptPause lets the writers that queued behind an attempt catch up.
	scriptPause = 500 * time.Millisecond
)

// ErrBusy means that a script could not get its locks, and changed nothing.
var ErrBusy = errors.New("the table is busy")

// Run runs the script, and tries a few more times if it cannot get its locks.
func (s Script) Run(ctx context.Context, conn *pgx.Conn) error {
	for attempt := 1; ; attempt++ {
		err := s.runOnce(ctx, conn)
		if !lostLockRace(err) {
			return err
		}
		if attempt == scriptAttempts {
			return fmt.Errorf("%w: no lock in %d attempts", ErrBusy, attempt)
		}
		select {
		case <-time.After(scriptPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s Script) runOnce(ctx context.Context, conn *pgx.Conn) error {
	err := conn.PgConn().Exec(ctx, string(s)).Close()
	if err != nil && !conn.IsClosed() {
		return errors.Join(err, conn.PgConn().Exec(ctx, "ROLLBACK").Close())
	}
	return err
}

func lostLockRace(err error) bool {
	const lockNotAvailable, deadlockDetected = "55P03", "40P01"
	refused, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (refused.Code == lockNotAvailable || refused.Code == deadlockDetected)
}
