package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

var (
	seed    = flag.Uint64("seed", 1, "seeds the writers, the pruner and the outages")
	outages = flag.Int("outages", 12, "how often each flaky board is cut off")
)

// market is writers, a pruner and boards, all at once.
type market struct {
	shop
	t             *testing.T
	steady, flaky []*board
	prunes        atomic.Int64
	rules
}

// rules say how a market is pruned. With neither, a missing id can lose every older row
// that would show it was not deleted, so even a steady board may have to reload.
type rules struct{ setup, keepsOlderRow bool }

func TestEveryBoardEqualsTheDatabaseDespitePruningAndOutages(t *testing.T) {
	t.Parallel()
	for _, rules := range []rules{{}, {keepsOlderRow: true}, {setup: true}} {
		t.Run(fmt.Sprintf("%+v", rules), func(t *testing.T) {
			t.Parallel()
			db := stockedDatabase(t)
			if rules.setup {
				rig.Administer(t, db.DSN(), "setup", "--config", absolute(t, "gapless.yaml"))
			}
			m := &market{shop: newShop(t, db), t: t, rules: rules}
			m.trade()
			m.audit()
		})
	}
}

func (m *market) startBoard(name, addr string) *board {
	sidecars, err := client.New("http://"+addr, client.WithLogger(slog.New(slog.DiscardHandler)))
	pgtest.Must(m.t, err)
	b, err := newBoard(sidecars, name)
	pgtest.Must(m.t, err)
	go b.Run(m.t.Context())
	m.t.Cleanup(func() { _ = b.Close() })
	pgtest.Must(m.t, catchUp(b))
	return b
}

// trade runs everything until each flaky board has had its outages.
func (m *market) trade() {
	var streams uint64
	random := func() *rand.Rand { streams++; return rand.New(rand.NewPCG(*seed, streams)) }
	m.steady = []*board{m.startBoard("steady", m.sidecar.HTTPAddr), m.startBoard("", m.sidecar.HTTPAddr)}

	ctx, stop := context.WithCancel(m.t.Context())
	defer stop()
	load, ctx := errgroup.WithContext(ctx)
	repeat := func(dsn string, step func(*pgx.Conn, *rand.Rand) error) {
		conn, r := pgtest.Connect(m.t, dsn), random()
		load.Go(func() (err error) {
			for err == nil && ctx.Err() == nil {
				err = step(conn, r)
			}
			return err
		})
	}
	for _, addr := range []string{m.sidecar.ProxyAddr, m.sidecar.ProxyAddr, m.sidecar.ProxyAddr, m.Server.Addr()} {
		repeat(m.DSNAt(addr), move)
	}
	repeat(m.DSN(), m.prune)

	var trouble errgroup.Group
	for _, name := range []string{"flaky", "", ""} {
		link, r := rig.NewLink(m.t, m.sidecar.HTTPAddr), random()
		b := m.startBoard(name, link.Addr())
		m.flaky = append(m.flaky, b)
		trouble.Go(func() error { return m.disconnect(ctx, b, link, r) })
	}
	err := trouble.Wait()
	stop()
	pgtest.Must(m.t, errors.Join(err, load.Wait()))
}

// move shifts stock between two items, so every whole transaction sums to zero.
// Some commit late, and some leave holes.
func move(conn *pgx.Conn, r *rand.Rand) error {
	first, change := r.IntN(30), 1+r.Int64N(1000)
	batch := new(pgx.Batch)
	batch.Queue("BEGIN")
	batch.Queue(recordChange, fmt.Sprint(first), change)
	if r.IntN(8) == 0 {
		batch.Queue("SAVEPOINT s")
		batch.Queue(recordChange, fmt.Sprint(first), change)
		batch.Queue("ROLLBACK TO s")
	}
	batch.Queue(recordChange, fmt.Sprint(first+1+r.IntN(30)), -change) // in ascending order, so no deadlock
	if err := conn.SendBatch(context.Background(), batch).Close(); err != nil {
		return err
	}
	time.Sleep(time.Duration([]int{0, 1, 2, 5, 40}[r.IntN(5)]) * time.Millisecond)
	_, err := conn.Exec(context.Background(), []string{"ROLLBACK", "COMMIT", "COMMIT", "COMMIT"}[r.IntN(4)])
	return err
}

// prune deletes, lowest id first, rows that the steady boards hold: up to all of
// them, and past ids that are still open, unless it keeps a row below those.
func (m *market) prune(conn *pgx.Conn, r *rand.Rand) error {
	ctx := context.Background()
	time.Sleep(time.Duration(r.IntN(80)) * time.Millisecond)
	defer m.prunes.Add(1)
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		var top int64
		err := tx.QueryRow(ctx, "SELECT coalesce(max(id), 0) FROM stock_events").Scan(&top)
		for _, b := range m.steady {
			err = errors.Join(err, catchUp(b))
		}
		through := top - []int64{0, 5, 60}[r.IntN(3)]
		if err == nil && m.keepsOlderRow {
			err = tx.QueryRow(ctx, "SELECT coalesce(max(id), 0) - 1 FROM stock_events WHERE id <= least($1::int8, $2::int8)", through, m.lowestOpen()).Scan(&through)
		}
		if err == nil {
			_, err = tx.Exec(ctx, "DELETE FROM stock_events WHERE id <= $1", through)
		}
		return err
	})
}

// lowestOpen returns the lowest id that the sidecar needs.
func (m *market) lowestOpen() int64 {
	var status api.Status
	if err := json.Unmarshal([]byte(rig.Run(m.t, "status", "--json", "--url", m.sidecar.URL()).Stdout), &status); err != nil {
		m.t.Error(err)
		return 0
	}
	return status.Feeds[0].Open.Union(idset.Above(status.Feeds[0].Last)).Min()
}

// disconnect cuts a board off, sometimes briefly and sometimes until the pruner
// has passed it.
func (m *market) disconnect(ctx context.Context, b *board, link *rig.Link, r *rand.Rand) error {
	for range *outages {
		link.Cut()
		for until := m.prunes.Load() + []int64{0, 0, 1, 5}[r.IntN(4)]; m.prunes.Load() < until && ctx.Err() == nil; {
			time.Sleep(time.Millisecond)
		}
		link.Heal()
		time.Sleep(time.Duration(r.IntN(40)) * time.Millisecond)
		if r.IntN(4) > 0 { // else the next cut may fall in the middle of a reload
			if err := catchUp(b); err != nil {
				return err
			}
		}
	}
	return nil
}

// catchUp syncs the board, and checks that it then holds whole transactions, so
// that a later reload cannot hide a fault.
func catchUp(b *board) error {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	if err := b.Sync(ctx); err != nil {
		return err
	}
	view, _ := b.View() // empty if it has gone stale again
	var sum int64
	for s := range view.All() {
		sum += s.Total
	}
	if sum != 0 {
		return fmt.Errorf("a board's totals sum to %d", sum)
	}
	return nil
}

func (m *market) audit() {
	want := m.totals(m.t)
	reloads := func(boards []*board) (count int) {
		for _, b := range boards {
			pgtest.Must(m.t, catchUp(b))
			view, err := b.View()
			if got := totals(view); err != nil || len(got) == 0 || !maps.Equal(got, want) {
				m.t.Errorf("a board shows %v, %v; want %v", got, err, want)
			}
			count += b.Status().Reloads
		}
		return count
	}
	steady, flaky := reloads(m.steady), reloads(m.flaky)
	ids := pgtest.Value[int64](m.t, m.Connect(m.t), "SELECT last_value FROM stock_events_id_seq")
	m.t.Logf("seed %d: %d ids, %d prunes, %d reloads in %d outages", *seed, ids, m.prunes.Load(), flaky, len(m.flaky)**outages)
	if steady != 0 && m.rules != (rules{}) || flaky == 0 {
		m.t.Errorf("steady boards reloaded %d times, want none; flaky ones %d times, want some\n%s", steady, flaky, m.sidecar.Log())
	}
}
