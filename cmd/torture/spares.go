package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
)

// spares are feeds that every full sidecar but the last serves beside the one under test.
var spares = []string{"spare", "tenant_1.events", "tenant_2.events"}

const sidecarsWithSpares = sidecarCount - 1

// spareSettings continues a sidecar's list of feeds.
func (c *cluster) spareSettings(sidecar int) string {
	switch {
	case sidecar >= sidecarsWithSpares:
		return ""
	case c.fleet:
		return ", spare, 'tenant_*.events', gapless.changes, " + outboxFeed
	}
	return ", spare, tenant_1.events, tenant_2.events"
}

func (r *round) writeSpares(ctx context.Context, random *rand.Rand) {
	for ; ctx.Err() == nil; pause(ctx, random, 400*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, txnPatience)
		_ = withConn(attempt, r.cluster.anyRoute(random), func(conn *pgx.Conn) error {
			_, err := conn.Exec(attempt, "INSERT INTO "+spares[random.IntN(len(spares))]+" DEFAULT VALUES")
			return err
		})
		cancel()
	}
}

// lockSpares now and then locks a spare's table or its sequence, as a migration would.
func (r *round) lockSpares(ctx context.Context, random *rand.Rand) {
	locks := []string{"LOCK %s", "ALTER SEQUENCE %s_id_seq CACHE 1"}
	for ; ctx.Err() == nil; pause(ctx, random, 4*time.Second) {
		attempt, cancel := context.WithTimeout(ctx, txnPatience)
		_ = withConn(attempt, r.cluster.bypass(), func(conn *pgx.Conn) error {
			sql := fmt.Sprintf(locks[random.IntN(len(locks))], spares[random.IntN(len(spares))])
			if _, err := conn.Exec(attempt, "BEGIN; "+sql); err != nil {
				return err
			}
			r.record.note("  began: %s", sql)
			r.counts.add(totals, "locks on a spare feed", 1)
			pause(attempt, random, 2*outage)
			return nil // closing the connection rolls it back
		})
		cancel()
	}
}

// checkSpares makes sure that each spare feed has recovered too, and serves its whole table.
func (r *round) checkSpares(ctx context.Context) error {
	for _, spare := range spares {
		var ids []int64
		if err := r.cluster.scan(ctx, "SELECT array_agg(id) FROM "+spare, &ids); err != nil {
			return err
		}
		for i, sidecar := range r.cluster.sidecars[:sidecarsWithSpares] {
			var batch api.Batch
			address := fmt.Sprintf("%s/v1/feeds/%s/events?cursor=oldest&limit=%d", sidecar.URL(), spare, api.MaxLimit)
			if err := retry(ctx, fmt.Sprintf("sidecar %d to serve %s", i, spare), func() error { return get(ctx, address, &batch) }); err != nil {
				return err
			}
			if table := idset.Of(ids...); !batch.IDs.Equal(table) {
				return fmt.Errorf("sidecar %d serves the ids %v of %s, which has %v", i, batch.IDs, spare, table)
			}
		}
	}
	return nil
}
