package store

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
)

// ResetConsumer deposes the holder, and has the next start at a cursor, at api.CursorOldest
// or api.CursorUnsent, or with an empty one, as in a first run.
func ResetConsumer(ctx context.Context, conn *pgx.Conn, id ConsumerID, to string) error {
	found, err := FindConsumer(ctx, conn, id)
	if err != nil {
		return err
	}
	next := Checkpoint{Cursor: to}
	switch to {
	case "", api.CursorOldest:
	case api.CursorUnsent:
		if !found.Resumable {
			return api.Errorf(api.CodeBadRequest, "only a sink that has stopped, and whose problem advises it, can be reset to %s: "+
				"otherwise an id that it has sent may be another event's now. Give oldest, now or a cursor", to)
		}
		next = Checkpoint{Cursor: api.CursorOldest, Done: found.Position().Done()}
	default:
		if _, err := cursor.Parse(to); err != nil {
			return api.Errorf(api.CodeBadCursor, "%v", err)
		}
	}
	_, err = conn.Exec(ctx, `
		UPDATE gapless.consumers SET cursor = $3, done = $4, needs = $5, epoch = epoch + 1, holder = '', held_until = clock_timestamp(),
			reset = greatest(reset + 1, (extract(epoch FROM clock_timestamp()) * 1e6)::int8), owner = '', problem = '', refused = NULL, skip = NULL, resumable = false
		WHERE (place, name) = ($1, $2)`, found.Table, found.Name, next.Cursor, next.Done.String(), next.Needs())
	return explainConsumerError(conn, err)
}

// DropConsumer deposes the holder too. One that still runs makes the consumer again.
func DropConsumer(ctx context.Context, conn *pgx.Conn, id ConsumerID) error {
	found, err := FindConsumer(ctx, conn, id)
	if err == nil {
		_, err = conn.Exec(ctx, `DELETE FROM gapless.consumers WHERE (place, name) = ($1, $2)`, found.Table, found.Name)
	}
	return explainConsumerError(conn, err)
}

// SkipEvent lets a sink leave out the event that its destination refuses, and no other.
func SkipEvent(ctx context.Context, conn *pgx.Conn, id ConsumerID, event int64) error {
	found, err := FindConsumer(ctx, conn, id)
	switch {
	case err != nil:
		return err
	case found.Refused == nil:
		return api.Errorf(api.CodeBadRequest, "%s is not held up by a refused event, so there is none to skip", id.Name)
	case *found.Refused != event:
		return api.Errorf(api.CodeBadRequest, "%s is held up by event %d, not %d; only that one can be skipped", id.Name, *found.Refused, event)
	}
	_, err = conn.Exec(ctx, `UPDATE gapless.consumers SET skip = $3 WHERE (place, name) = ($1, $2)`, found.Table, found.Name, event)
	return explainConsumerError(conn, err)
}
