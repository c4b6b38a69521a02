package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// readPatience is short of an outage, so that the pruner works through one.
const readPatience = outage / 2

const (
	deleteAll = "DELETE FROM events"
	truncate  = "TRUNCATE events"
)

func deleteThrough(id int64) string { return fmt.Sprintf("DELETE FROM events WHERE id <= %d", id) }

// outOfOrder are the deletions that only setup makes safe.
var outOfOrder = []string{
	"DELETE FROM events WHERE id > (SELECT max(id) - 5 FROM events)",
	"DELETE FROM events WHERE id % 7 = 0 AND id < (SELECT max(id) - 100 FROM events)",
}

var errBlindSpot = errors.New("the oldest of the deleted rows may be unread, which needs setup")

// prune deletes events until spell is done. Failures are expected: the database
// says later what was removed.
func (r *round) prune(spell context.Context, random *rand.Rand) {
	for ; spell.Err() == nil; pause(spell, random, 2*time.Second) {
		// A statement that was abandoned could commit after its removal's recorded end.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(spell), txnPatience)
		r.cluster.history.Lock()
		_ = r.pruneOnce(ctx, random)
		r.cluster.history.Unlock()
		cancel()
	}
}

func (r *round) pruneOnce(ctx context.Context, random *rand.Rand) error {
	_ = r.letSidecarsRead(ctx) // if one is frozen or down, what it read before still counts
	var oldest, top int64
	if err := r.cluster.scan(ctx, "SELECT min(id), max(id) FROM events", &oldest, &top); err != nil {
		return err
	}
	if !r.setup && !r.readByAll.Contains(oldest) {
		return errBlindSpot // even a DELETE that is rolled back would count as a sign of deletions
	}
	through := top - []int64{0, 5, 50, 200, 1000, 2000}[random.IntN(6)]
	switch way := random.IntN(8); {
	case way == 0:
		return r.remove(ctx, removal{sql: deleteAll})
	case way == 1:
		return r.remove(ctx, removal{sql: deleteThrough(through), meanwhile: func() { pause(ctx, random, time.Second) }})
	case way == 2:
		return r.pruneByCommand(ctx, through)
	case way == 3 && r.setup:
		return r.remove(ctx, removal{sql: outOfOrder[random.IntN(len(outOfOrder))]})
	}
	return r.remove(ctx, removal{sql: deleteThrough(through)})
}

// letSidecarsRead has every sidecar read the table, and brings readByAll up to date.
func (r *round) letSidecarsRead(ctx context.Context) error {
	var ids []int64
	err := r.cluster.scan(ctx, "SELECT array_agg(id ORDER BY id) FROM events", &ids)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, readPatience)
	defer cancel()
	if err = together(r.cluster.sidecars, func(sidecar *rig.Sidecar) error { return readFresh(ctx, sidecar) }); err == nil {
		r.readByAll = idset.Of(ids...)
	}
	return err
}

// removal is one transaction that deletes events.
type removal struct {
	sql string
	// meanwhile, if set, runs between the statement and the commit.
	meanwhile func()
	// safe says that the caller has ruled out the blind spot in another way.
	safe bool
}

// remove runs a removal, but rolls it back if it falls in the one blind spot: without
// setup, rows that a sidecar has not read must go together with an older one that it has.
func (r *round) remove(ctx context.Context, m removal) error {
	defer r.record.endPrune()
	began := now()
	var oldest, newest *int64
	err := withConn(ctx, r.cluster.primary.Addr(), func(conn *pgx.Conn) error {
		return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, m.sql); err != nil {
				return err
			}
			// Removals take turns, so these rows are this one's.
			if err := tx.QueryRow(ctx, "SELECT min(id), max(id) FROM removed WHERE at >= now()").Scan(&oldest, &newest); err != nil {
				return err
			}
			if !r.setup && !m.safe && oldest != nil && !r.readByAll.Contains(*oldest) {
				return errBlindSpot
			}
			if m.meanwhile == nil {
				return nil
			}
			r.record.note("  began: %s", m.sql)
			m.meanwhile()
			_, err := tx.Exec(ctx, "UPDATE removed SET at = clock_timestamp() WHERE at >= now()")
			return err
		})
	})
	switch {
	case err != nil:
		r.record.note("  failed: %s: %v", m.sql, err)
	case oldest != nil:
		r.record.note("  removed ids from %d to %d: %s", *oldest, *newest, m.sql)
		if m.sql == truncate {
			r.record.truncations = append(r.record.truncations, truncation{span{began, now()}, *newest})
		}
	}
	return err
}

// pruneByCommand runs `gapless prune`. That cannot be rolled back, so without setup
// it runs only if no row can still commit below the oldest one.
func (r *round) pruneByCommand(ctx context.Context, through int64) error {
	ctx, cancel := context.WithTimeout(ctx, readPatience)
	defer cancel()
	if !r.setup {
		var open idset.Set
		for _, sidecar := range r.cluster.sidecars {
			status, err := feedStatus(ctx, sidecar)
			if err != nil || status.State != api.StateLive {
				return errors.Join(err, errBlindSpot)
			}
			open = open.Union(status.Open).Union(idset.Above(status.Last))
		}
		var oldest int64
		err := r.cluster.scan(ctx, "SELECT min(id) FROM events", &oldest)
		if err != nil || !r.readByAll.Contains(oldest) || open.Min() <= oldest {
			return errors.Join(err, errBlindSpot)
		}
	}
	defer r.record.endPrune()
	r.record.note("  gapless prune --through %d", through)
	return r.cluster.gapless("prune", feedName, "--through", strconv.FormatInt(max(through, 1), 10))
}
