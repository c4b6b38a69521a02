package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const (
	steadyRate = 2_000 // commits a second
	// steadyWriters keep to the rate unless commits take 16 ms.
	steadyWriters = 32
)

// loadLatency is an open loop: commits are due at fixed times, whatever became of the earlier
// ones, and an event's time runs from when it was due. So a stall counts against every commit
// that it holds up, and a slow design gets no lighter load.
//
// Each commit is a lone INSERT, since statements before a COMMIT would add the same time to
// both sides and flatter the ratio. pgoutput's writers connect directly, since it needs no
// proxy: the relay's time and its share of the processor count against Gapless alone.
func loadLatency(ctx context.Context, l *lab) ([]row, error) {
	job := func(ctx context.Context, p *pipeline) (sample, error) { return p.steadyLoad(ctx, l.duration()) }
	rival := design{name: "`pgoutput`", route: direct, read: pgoutput}
	extras, names := l.extras(job, sidecarSetUp, design{name: "PgBouncer and `pgoutput`", route: pgBouncer, read: pgoutput})
	r, err := l.compete(ctx, append(extras, sidecarFeed.running(l, job), rival.running(l, job))...)
	title := fmt.Sprintf("Delivery at %s commits a second, from the intended start, p50", grouped(steadyRate))
	return slices.Concat(
		r.versus(title, p50, sidecarFeed.name, rival.name, target{}, names...),
		r.versus("The same, p99", p99, sidecarFeed.name, rival.name, atMost(2), names...)), err
}

// steadyLoad gives the quantiles of the events that were due after the warm-up.
func (p *pipeline) steadyLoad(ctx context.Context, length time.Duration) (sample, error) {
	writers := make([]*pgx.Conn, steadyWriters)
	for i := range writers {
		conn, err := pgx.Connect(ctx, p.via.dsn)
		if err != nil {
			return nil, err
		}
		defer conn.Close(ctx)
		writers[i] = conn
	}
	p.tally.keepArrivals()
	warm := time.Now().Add(warmUp)
	schedule, err := rig.Pace(time.Second/steadyRate, int((warmUp+length).Seconds()*steadyRate))
	if err != nil {
		return nil, err
	}
	due, err := commitOnSchedule(ctx, writers, schedule)
	if err != nil {
		return nil, err
	}
	if _, _, err := p.settle(ctx); err != nil {
		return nil, err
	}
	var times []float64
	for id, arrived := range p.tally.arrivalTimes() {
		if due[id].After(warm) {
			times = append(times, milliseconds(arrived.Sub(due[id])))
		}
	}
	return quantiles(times), nil
}

// commitOnSchedule gives each time to a free writer, and returns when each id was due.
func commitOnSchedule(ctx context.Context, writers []*pgx.Conn, schedule <-chan time.Time) (map[int64]time.Time, error) {
	var (
		running  sync.WaitGroup
		mu       sync.Mutex
		due      = make(map[int64]time.Time, cap(schedule))
		failures = make([]error, len(writers))
	)
	for i, conn := range writers {
		running.Go(func() {
			for at := range schedule {
				var id int64
				if failures[i] = conn.QueryRow(ctx, insertEvent).Scan(&id); failures[i] != nil {
					return
				}
				mu.Lock()
				due[id] = at
				mu.Unlock()
			}
		})
	}
	running.Wait()
	return due, errors.Join(failures...)
}
