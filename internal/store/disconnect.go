package store

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// windingUp is held for reading while pgx cancels, in the background, the statement of a closed connection.
var windingUp sync.RWMutex

// Disconnect closes a connection, even if ctx has ended. Call it also for one that has
// failed: pgx takes its time over those, while the budget counts them as in use.
func Disconnect(ctx context.Context, conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed either way
	if p := placeOf(conn); p != nil {
		p.markClosed()
	}
	done := conn.PgConn().CleanupDone()
	windingUp.RLock()
	go func() {
		defer windingUp.RUnlock()
		select {
		case <-done:
		case <-time.After(exitPatience):
		}
	}()
}

// AwaitDisconnects must come before the process exits. Otherwise an abandoned statement may
// run on, and PgBouncer 1.18 crashes if the sender of a cancel request hangs up early.
func AwaitDisconnects() {
	windingUp.Lock()
	defer windingUp.Unlock()
}
