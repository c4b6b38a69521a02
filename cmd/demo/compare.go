package main

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/api"
)

const (
	writers      = 8
	pollInterval = 20 * time.Millisecond
	// One transaction in slowOneIn takes slowCommit, and one in rollbackOneIn rolls back.
	slowOneIn     = 10
	slowCommit    = 100 * time.Millisecond
	rollbackOneIn = 10
)

// compare runs the writers, with two pollers and a Gapless subscriber reading
// behind them, and counts what each got against the table.
func compare(ctx context.Context, s *stack, duration time.Duration) (result, error) {
	var polled, fed, guarded []int64
	var rolledBack atomic.Int64
	written := make(chan struct{})

	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		polled, err = poll(groupCtx, s.server.DSN(), written)
		return err
	})
	settled := make(chan struct{})
	group.Go(func() (err error) {
		guarded, err = poll(groupCtx, s.proxyDSN+"&gapless.guard=on", settled)
		return err
	})
	group.Go(func() (err error) {
		defer close(settled)
		if fed, err = subscribe(groupCtx, s, written); err != nil {
			return err
		}
		return awaitNoOpenID(groupCtx, s)
	})
	group.Go(func() error {
		defer close(written)
		var all errgroup.Group
		for range writers {
			all.Go(func() error { return write(groupCtx, s.proxyDSN, duration, &rolledBack) })
		}
		return all.Wait()
	})
	if err := group.Wait(); err != nil {
		return result{}, err
	}
	committed, err := idsAfter(ctx, s.direct, 0)
	return result{
		committed: len(committed), rolledBack: rolledBack.Load(),
		poller: count(polled, committed), gapless: count(fed, committed), guarded: count(guarded, committed),
	}, err
}

// write is an ordinary application, whose connection string names the proxy.
func write(ctx context.Context, dsn string, duration time.Duration, rolledBack *atomic.Int64) error {
	conn, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	items := []string{"tea", "jam", "rye", "oil"}
	for deadline := time.Now().Add(duration); time.Now().Before(deadline); time.Sleep(rand.N(10 * time.Millisecond)) {
		tx, err := conn.Begin(ctx)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, "INSERT INTO "+table+" (item) VALUES ($1) RETURNING id", items[rand.N(len(items))]); err != nil {
			return err
		}
		if rand.N(slowOneIn) == 0 {
			time.Sleep(slowCommit)
		}
		end := tx.Commit
		if rand.N(rollbackOneIn) == 0 {
			end = tx.Rollback
			rolledBack.Add(1)
		}
		if err := end(ctx); err != nil {
			return err
		}
	}
	return nil
}

// poll reads the usual way, and once more when all is done. Only dsn tells whether it is guarded.
func poll(ctx context.Context, dsn string, done <-chan struct{}) ([]int64, error) {
	pool, err := pgxpool.New(ctx, dsn)
	if err != nil {
		return nil, err
	}
	defer pool.Close()
	var received []int64
	var last int64
	for final := false; !final; {
		select {
		case <-done:
			final = true
		case <-time.After(pollInterval):
		}
		ids, err := idsAfter(ctx, pool, last)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			received, last = append(received, id), id
		}
	}
	return received, nil
}

func idsAfter(ctx context.Context, pool *pgxpool.Pool, last int64) ([]int64, error) {
	rows, _ := pool.Query(ctx, "SELECT id FROM "+table+" WHERE id > $1 ORDER BY id", last)
	return pgx.CollectRows(rows, pgx.RowTo[int64])
}

// subscribe follows the feed, until it has caught up after the last write.
func subscribe(ctx context.Context, s *stack, written <-chan struct{}) ([]int64, error) {
	gapless, err := client.New(s.url, client.WithLogger(errorLogger()))
	if err != nil {
		return nil, err
	}
	var received []int64
	subscription, err := gapless.Subscribe(table, client.Handler{
		Apply: func(_ context.Context, batch client.Batch) error {
			for _, event := range batch.Events {
				received = append(received, event.ID)
			}
			return nil
		},
	}, client.Options{})
	if err != nil {
		return nil, err
	}
	var group errgroup.Group
	group.Go(func() error { return subscription.Run(ctx) })
	group.Go(func() error {
		<-written
		defer subscription.Close()
		return subscription.Sync(ctx)
	})
	err = group.Wait()
	return received, err
}

// awaitNoOpenID returns once the last rollbacks have been proven, so that no poller is held back.
func awaitNoOpenID(ctx context.Context, s *stack) error {
	for ; ; time.Sleep(pollInterval) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url+"/v1/status", nil)
		if err != nil {
			return err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		var status api.Status
		err = errors.Join(json.NewDecoder(response.Body).Decode(&status), response.Body.Close())
		if err != nil || status.Feeds[0].Open.Empty() {
			return err
		}
	}
}
