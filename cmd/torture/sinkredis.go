package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// errNotFresh means that Redis tells its readers not to trust it.
var errNotFresh = errors.New("the fresh key is not in Redis")

// readRedis returns the rows whose keys match a glob, as of one instant.
func readRedis[T any](ctx context.Context, d *destinations, glob string) (map[string]T, error) {
	pairs, err := d.redis.Eval(ctx, `
		if redis.call('EXISTS', 'gapless:fresh:redis') == 0 then return {'stale'} end
		local all = {}
		for _, key in ipairs(redis.call('KEYS', ARGV[1])) do
			if key:sub(1, 8) ~= 'gapless:' then all[#all + 1] = key; all[#all + 1] = redis.call('GET', key) end
		end
		return all`, nil, glob).StringSlice()
	if len(pairs) == 1 {
		return nil, errNotFresh
	}
	rows := map[string]T{}
	for i := 0; i < len(pairs) && err == nil; i += 2 {
		var row T
		err = json.Unmarshal([]byte(pairs[i+1]), &row)
		rows[pairs[i]] = row
	}
	return rows, err
}

// trackedRow has the columns of every tracked table.
type trackedRow struct{ ID, Team, Total, Points, Txn int64 }

// readWholeRedis relies on a fresh Redis showing only whole transactions.
func (r *round) readWholeRedis(ctx context.Context, random *rand.Rand) {
	for ; ctx.Err() == nil && r.cluster.fleet; pause(ctx, random, 100*time.Millisecond) {
		rows, err := readRedis[trackedRow](ctx, &r.cluster.destinations, "[tm]*")
		if err != nil {
			continue
		}
		r.counts.add(totals, "views of Redis checked", 1)
		balance := map[int64]int64{}
		for _, row := range rows {
			balance[row.Team] += row.Total - row.Points
		}
		for team, difference := range balance {
			if _, listed := rows[fmt.Sprint("teams:", team)]; difference != 0 || !listed {
				r.mirrors.violate(torn, "in Redis, team %d is missing or differs from its members by %d", team, difference)
			}
		}
	}
}

// writeAndReadRedis relies on a fresh Redis having a commit that waited for it, or for all.
func (r *round) writeAndReadRedis(audience string) actor {
	return func(ctx context.Context, random *rand.Rand) {
		for ; ctx.Err() == nil && r.cluster.fleet; pause(ctx, random, 100*time.Millisecond) {
			r.readReceipt(ctx, r.cluster.sidecars[random.IntN(sidecarCount)], audience)
		}
	}
}

func (r *round) readReceipt(ctx context.Context, through *rig.Sidecar, audience string) {
	ctx, cancel := context.WithTimeout(ctx, txnPatience)
	defer cancel()
	txn := r.record.newTxn()
	err := waitingFor(ctx, through, audience, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "INSERT INTO receipts VALUES ($1)", txn)
		return err
	})
	found := r.cluster.redis.MGet(ctx, "gapless:fresh:redis", fmt.Sprint("receipts:", txn)).Val()
	if err != nil || len(found) == 0 || found[0] == nil {
		return
	}
	r.counts.add(totals, "waits for Redis checked", 1)
	// A restore or a failover may have undone the commit since.
	var kept bool
	if found[1] == nil && r.cluster.scanSettled(ctx, fmt.Sprint("SELECT true FROM receipts WHERE txn = ", txn), &kept) == nil {
		r.mirrors.violate(stale, "Redis was fresh without receipt %d", txn)
	}
}

// waitForSink returns nil if the sink has all that had committed before the call.
func (r *round) waitForSink(ctx context.Context, feed, sink string) error {
	body := strings.NewReader(fmt.Sprintf(`{"for": [%q], "timeout": "1s"}`, sink))
	return send(ctx, http.MethodPost, r.cluster.sidecars[0].URL()+"/v1/feeds/"+feed+"/wait", body, func(body io.Reader) error {
		_, err := io.Copy(io.Discard, body)
		return err
	})
}

// checkRedis compares it with the tables. Nothing may be writing.
func (r *round) checkRedis(ctx context.Context) error {
	var got, want map[string]trackedRow
	err := r.cluster.scan(ctx, `SELECT coalesce(json_object_agg(key, row), '{}') FROM (
		SELECT 'teams:' || team, to_json(t) FROM teams t UNION ALL SELECT 'members:' || id, to_json(t) FROM members t
		UNION ALL SELECT 'receipts:' || txn, to_json(t) FROM receipts t) rows (key, row)`, &want)
	err = errors.Join(err, retry(ctx, "Redis to catch up", func() (err error) {
		if err = r.waitForSink(ctx, "gapless.changes", "redis"); err == nil {
			got, err = readRedis[trackedRow](ctx, &r.cluster.destinations, "*")
		}
		return err
	}))
	if err == nil && !reflect.DeepEqual(got, want) {
		for key, row := range want {
			if got[key] == row {
				delete(got, key)
				delete(want, key)
			}
		}
		r.mirrors.violate(unequal, "Redis has %v where the tables have %v", got, want)
	}
	return err
}
