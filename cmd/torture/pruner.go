package main

import (
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
)

// prune deletes events until ctx is done. Failures are expected: the database
// says later what was removed.
func (r *round) prune(ctx context.Context, random *rand.Rand) {
	for ; ctx.Err() == nil; pause(ctx, random, 3*time.Second) {
		r.cluster.history.Lock()
		if r.setup && random.IntN(4) == 0 {
			r.pruneAnywhere(ctx, random)
		} else {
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

// pruneAnywhere does what only setup makes safe: it deletes past open ids, out of
// order, and rows that nobody has read.
func (r *round) pruneAnywhere(ctx context.Context, random *rand.Rand) {
	conditions := []string{
		"true",
		"id > (SELECT max(id) - 5 FROM events)",
		"id % 7 = 0 AND id < (SELECT max(id) - 100 FROM events)",
	}
	_ = r.cluster.exec(ctx, "DELETE FROM events WHERE "+conditions[random.IntN(len(conditions))])
}
