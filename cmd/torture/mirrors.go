package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/client/mirror"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const (
	teamCount      = 8
	memberCount    = 100
	trackedWriters = 2
)

type (
	team       struct{ Total int64 }
	teamMember struct{ Team, Points int64 }
)

// mirrors are Go mirrors of the tracked tables. They follow all through a round.
type mirrors struct {
	teams    *mirror.Table[int64, team]
	members  *mirror.Table[int64, teamMember]
	receipts *mirror.Table[int64, struct{}]
	// running has each mirror by the condition that its rows meet.
	running map[string]*mirror.Mirror

	mu    sync.Mutex
	found []violation
}

// everyTeam is the condition of the named mirror.
const everyTeam = "true"

func (m *mirrors) violate(kind violationKind, format string, args ...any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.found = append(m.found, violation{kind, fmt.Sprintf("at %v, ", now()) + fmt.Sprintf(format, args...)})
}

func (r *round) startMirrors(ctx context.Context) error {
	m := &r.mirrors
	if m.running = map[string]*mirror.Mirror{}; !r.cluster.fleet {
		return nil
	}
	m.teams, m.members = mirror.NewTable[int64, team]("teams"), mirror.NewTable[int64, teamMember]("members")
	m.receipts = mirror.NewTable[int64, struct{}]("receipts")
	m.teams.OnChange(func(c mirror.Change[int64, team]) { r.checkWhole(c.View) })
	m.members.OnChange(func(c mirror.Change[int64, teamMember]) { r.checkWhole(c.View) })
	var urls []string
	for _, sidecar := range r.cluster.sidecars[:sidecarsWithSpares] {
		urls = append(urls, sidecar.URL())
	}
	for where, options := range map[string]mirror.Options{
		everyTeam: {Name: "mirror"}, "team >= 0": {}, "team = 1": {Name: "scoped", Scopes: []string{"1"}}, "team IN (2, 3)": {Scopes: []string{"2", "3"}},
	} {
		options.Client, urls = []client.Option{client.WithLogger(slog.New(slog.DiscardHandler))}, append(urls[1:], urls[0])
		started, err := mirror.Start(ctx, strings.Join(urls, ","), options, m.teams, m.members, m.receipts)
		if err != nil {
			return fmt.Errorf("start a mirror: %w", err)
		}
		m.running[where] = started
	}
	return nil
}

func (r *round) stopMirrors() {
	for _, running := range r.mirrors.running {
		r.counts.add(totals, "reloads of mirrors", running.Status().Reloads)
		_ = running.Close() // the sidecars may be gone
	}
}

func (r *round) checkWhole(view mirror.View) {
	r.counts.add(totals, "views of mirrors checked", 1)
	sums := map[int64]int64{}
	for id, member := range r.mirrors.members.All(view) {
		if _, ok := r.mirrors.teams.Get(view, member.Team); !ok {
			r.mirrors.violate(torn, "member %d has no team", id)
		}
		sums[member.Team] += member.Points
	}
	for id, one := range r.mirrors.teams.All(view) {
		if one.Total != sums[id] {
			r.mirrors.violate(torn, "team %d has a total of %d, and its members have %d", id, one.Total, sums[id])
		}
	}
}

// trackedWrites take a member, a team and an amount.
var trackedWrites = []weighted[string]{
	{"a new team", 40, "INSERT INTO teams VALUES (%[2]d, 0) ON CONFLICT DO NOTHING"},
	{"an upsert", 100, "INSERT INTO members VALUES (%d, %d, %d) ON CONFLICT (id) DO UPDATE SET team = excluded.team"},
	{"an update of many rows", 60, "UPDATE members SET points = points + %[3]d WHERE team = %[2]d"},
	{"a new key", 20, "UPDATE members SET id = id - 1 WHERE id = %[1]d"},
	{"a delete", 20, "DELETE FROM members WHERE id = %[1]d"},
	{"a cascade", 4, "DELETE FROM teams WHERE team = %[2]d"},
	{"a pause", 10, "SELECT pg_sleep(%[3]d / 50.0)"},
	{"TRUNCATE", 2, "TRUNCATE teams CASCADE -- %[1]d"},
	{"a migration", 2, "ALTER TABLE members ALTER points TYPE bigint USING points * 2; ALTER TABLE teams ALTER total TYPE bigint USING total * 2 -- %[1]d"},
	{"a prune", 2, "DELETE FROM gapless.changes WHERE id %% 10 < %[3]d"},
}

// writeTracked changes the tracked tables, migrates them and prunes their changes. Writers may collide.
func (r *round) writeTracked(ctx context.Context, random *rand.Rand) {
	for ; ctx.Err() == nil && r.cluster.fleet; pause(ctx, random, 50*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, txnPatience)
		_ = withConn(attempt, r.cluster.anyRoute(random), func(conn *pgx.Conn) (err error) {
			for n := random.IntN(20); n > 0 && err == nil; n-- {
				statements := []string{"SET LOCAL lock_timeout = 300"}
				for range 1 + random.IntN(3) {
					statements = append(statements, fmt.Sprintf(pick(random, trackedWrites).do, random.IntN(memberCount), random.IntN(teamCount), random.IntN(10)))
				}
				if _, err = conn.Exec(attempt, strings.Join(statements, "\n;")); err == nil {
					r.counts.add(totals, "transactions on tracked tables", 1)
				}
				pause(attempt, random, 30*time.Millisecond)
			}
			return err
		})
		cancel()
	}
}

// writeAndReadMirror relies on the named mirror having a commit that waited for it.
func (r *round) writeAndReadMirror(ctx context.Context, random *rand.Rand) {
	for ; ctx.Err() == nil && r.cluster.fleet; pause(ctx, random, 200*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, txnPatience)
		txn := r.record.newTxn()
		err := waitingFor(attempt, r.cluster.sidecars[random.IntN(sidecarsWithSpares)], "mirror", func(conn *pgx.Conn) error {
			_, err := conn.Exec(attempt, "INSERT INTO receipts VALUES ($1)", txn)
			return err
		})
		if view, refusal := r.mirrors.running[everyTeam].View(); err == nil && refusal == nil {
			r.counts.add(totals, "waits for a mirror checked", 1)
			// A restore or a failover may have undone the commit since.
			var kept bool
			if _, ok := r.mirrors.receipts.Get(view, int64(txn)); !ok && r.cluster.scanSettled(attempt, fmt.Sprint("SELECT true FROM receipts WHERE txn = ", txn), &kept) == nil {
				r.mirrors.violate(stale, "the named mirror served reads without receipt %d", txn)
			}
		}
		cancel()
	}
}

// scanSettled is scan for one who may run while the primary is being replaced.
func (c *cluster) scanSettled(ctx context.Context, sql string, into ...any) error {
	return withConn(ctx, c.bypass(), func(conn *pgx.Conn) error { return conn.QueryRow(ctx, sql).Scan(into...) })
}

// checkMirrors compares each mirror with the tables. Nothing may be writing.
func (r *round) checkMirrors(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, rig.Patience)
	defer cancel()
	for where, running := range r.mirrors.running {
		var members map[int64]teamMember
		var teams, receipts int
		err := r.cluster.scan(ctx, fmt.Sprintf(`SELECT (SELECT coalesce(json_object_agg(id, members), '{}') FROM members WHERE %s),
			(SELECT count(*) FROM teams WHERE %[1]s), (SELECT count(*) FROM receipts)`, where), &members, &teams, &receipts)
		var view mirror.View
		if err == nil {
			err = retry(ctx, "the mirror where "+where+" to catch up", func() (refusal error) {
				synced := running.Sync(ctx)
				view, refusal = running.View()
				return errors.Join(synced, refusal)
			})
		}
		if err != nil {
			return err
		}
		m := &r.mirrors
		if got := maps.Collect(m.members.All(view)); !maps.Equal(got, members) || m.teams.Len(view) != teams || m.receipts.Len(view) != receipts {
			m.violate(unequal, "the mirror where %s has %d teams, %d receipts and %v; the tables have %d, %d and %v",
				where, m.teams.Len(view), m.receipts.Len(view), got, teams, receipts, members)
		}
	}
	r.mirrors.mu.Lock()
	defer r.mirrors.mu.Unlock()
	if r.found = append(r.found, r.mirrors.found...); len(r.mirrors.found) > 0 {
		return errViolated
	}
	return nil
}
