package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
)

// prune deletes events until ctx is done. Failures are expected: the database
// says later what was removed.
func (r *round) prune(ctx context.Context, random *rand.Rand) {
	for ; ctx.Err() == nil; pause(ctx, random, 3*time.Second) {
		r.cluster.history.Lock()
		switch way := random.IntN(6); {
		case way == 0:
			r.prunePastOpenIDs(ctx)
		case way == 1 && r.setup:
			r.pruneAnywhere(ctx, random)
		default:
			r.pruneOldest(ctx, random)
		}
		r.record.endPrune()
		r.cluster.history.Unlock()
	}
}

// pruneOldest keeps to what Gapless assumes without setup: lowest id first, and
// only rows that each sidecar has read.
func (r *round) pruneOldest(ctx context.Context, random *rand.Rand) {
	settled := idset.MaxID
	for _, sidecar := range r.cluster.sidecars {
		var status api.Status
		if readFresh(ctx, sidecar) != nil || get(ctx, sidecar.URL()+"/v1/status", &status) != nil || status.Feeds[0].State != api.StateLive {
			return
		}
		feed := status.Feeds[0]
		settled = min(settled, feed.Open.Union(idset.Above(feed.Last)).Min()-1)
	}
	if settled < 1 {
		return
	}
	through := settled - []int64{0, 200, 2000, 2000}[random.IntN(4)]
	if through > 0 && random.IntN(3) == 0 {
		_ = r.cluster.gapless("prune", feedName, "--through", strconv.FormatInt(through, 10))
	} else {
		_ = r.cluster.exec(ctx, "DELETE FROM events WHERE id <= $1", through)
	}
}

// prunePastOpenIDs lets late commits land below what was pruned. It backs out if
// one lands while it works, since that row might go unread.
func (r *round) prunePastOpenIDs(ctx context.Context) {
	_ = withConn(ctx, r.cluster.primary.Addr(), func(conn *pgx.Conn) error {
		var through, rows int64
		err := conn.QueryRow(ctx, "SELECT max(id), count(*) FROM events WHERE id <= (SELECT max(id) - 50 FROM events)").Scan(&through, &rows)
		for _, sidecar := range r.cluster.sidecars {
			err = errors.Join(err, readFresh(ctx, sidecar))
		}
		if err != nil {
			return err
		}
		return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			// The second pass finds what committed during the first.
			for _, want := range []int64{rows, 0} {
				if tag, err := tx.Exec(ctx, "DELETE FROM events WHERE id <= $1", through); err != nil || tag.RowsAffected() != want {
					return errors.Join(err, errors.New("a late commit got in the way"))
				}
			}
			return nil
		})
	})
}

// pruneAnywhere does what only setup makes safe: it deletes out of order, and rows
// that nobody has read.
func (r *round) pruneAnywhere(ctx context.Context, random *rand.Rand) {
	conditions := []string{
		"true",
		"id > (SELECT max(id) - 5 FROM events)",
		"id % 7 = 0 AND id < (SELECT max(id) - 100 FROM events)",
	}
	_ = r.cluster.exec(ctx, "DELETE FROM events WHERE "+conditions[random.IntN(len(conditions))])
}
