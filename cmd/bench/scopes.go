package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const (
	manyScopes   = 2_000
	rowsPerScope = 50
	scopedEvents = 4_000
)

var eventCost = metric{"CPU time", "µs"}

// scopedCrowd is a tracked table, and one stream for each of its scopes.
type scopedCrowd struct {
	via    *relay
	writer *pgx.Conn
	// deliveries has a scope's number for each event that its stream got.
	deliveries chan int
	size       int
}

// withScopes runs job once each subscriber has loaded its own rows and is streaming.
func withScopes(ctx context.Context, l *lab, size int, job func(context.Context, *scopedCrowd) (sample, error)) (sample, error) {
	db, err := l.newDatabase(ctx)
	if err != nil {
		return nil, err
	}
	defer db.drop(ctx)
	if err := errors.Join(db.addUsers(ctx, "users", size*rowsPerScope, size), db.exec(ctx, indexUsers, "VACUUM ANALYZE"), db.track(ctx, "users")); err != nil {
		return nil, err
	}
	c := &scopedCrowd{deliveries: make(chan int, size), size: size}
	if c.via, err = serveChanges(ctx, db); err != nil {
		return nil, err
	}
	defer c.via.stop()
	if c.writer, err = pgx.Connect(ctx, c.via.dsn); err != nil {
		return nil, err
	}
	defer c.writer.Close(ctx)
	streaming, stop := context.WithCancel(ctx)
	defer stop()
	began := time.Now()
	for scope := range size {
		if err := c.subscribe(streaming, scope); err != nil {
			return nil, err
		}
	}
	s, err := job(ctx, c)
	if err != nil {
		return nil, err
	}
	s[wallTime] = milliseconds(time.Since(began))
	return c.via.usageWith(s)
}

func (c *scopedCrowd) subscribe(ctx context.Context, scope int) error {
	path := "/v1/feeds/" + changesFeed
	snapshot, err := c.via.get(ctx, fmt.Sprint(path, "/snapshot?scope=", scope))
	_, last, _ := bytes.Cut(snapshot, []byte(`{"cursor":"`))
	cursor, count, _ := bytes.Cut(last, []byte(`",`))
	if want := fmt.Sprintf("\"rows\":%d}\n", rowsPerScope); err != nil || string(count) != want {
		return fmt.Errorf("the snapshot of scope %d ends with %q: %w", scope, count, err)
	}
	body, err := c.via.open(ctx, fmt.Sprintf("%s/stream?scope=%d&cursor=%s", path, scope, cursor))
	if err == nil {
		go c.follow(body, scope)
	}
	return err
}

func (c *scopedCrowd) follow(body io.ReadCloser, scope int) {
	defer body.Close()
	for lines := scanLines(body); lines.Scan(); {
		for range bytes.Count(lines.Bytes(), []byte(`"row":`)) {
			c.deliveries <- scope
		}
	}
}

// deliver commits events to each scope in turn, each once the one before has arrived.
func (c *scopedCrowd) deliver(ctx context.Context, events int) error {
	for i := range events {
		scope := i % c.size
		if _, err := c.writer.Exec(ctx, updateUsers+` WHERE id = $1`, c.size+scope); err != nil {
			return err
		}
		select {
		case got := <-c.deliveries:
			if got != scope {
				return fmt.Errorf("scope %d got an event of scope %d", got, scope)
			}
		case <-time.After(rig.Patience):
			return fmt.Errorf("scope %d did not get its event", scope)
		}
	}
	return nil
}

// scopedDelivery counts all of the sidecar's CPU time, so the streams' heartbeats too.
func scopedDelivery(ctx context.Context, l *lab) ([]row, error) {
	events := l.scaled(scopedEvents)
	among := func(name string, size int) contender {
		return contender{name: name, trial: func(ctx context.Context) (sample, error) {
			return withScopes(ctx, l, size, func(ctx context.Context, c *scopedCrowd) (sample, error) {
				before := c.via.cpu()
				err := c.deliver(ctx, events)
				return sample{eventCost: 1000 * milliseconds(c.via.cpu()-before) / float64(events)}, err
			})
		}}
	}
	size := l.scaled(manyScopes)
	many, one := among(grouped(size)+" subscribers, each with its own scope", size), among("one", 1)
	r, err := l.compete(ctx, many, one)
	return r.versus("The sidecar's CPU time for an event, with "+many.name, eventCost, many.name, one.name, atMost(1.5)), err
}

// scopesJob has a subscriber for each scope load its rows, and get one event.
func scopesJob(ctx context.Context, l *lab, size int) (sample, error) {
	return withScopes(ctx, l, size, func(ctx context.Context, c *scopedCrowd) (sample, error) { return sample{}, c.deliver(ctx, size) })
}
