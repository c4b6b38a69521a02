package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// meanPause is the rest between one event's arrival and the next transaction.
const meanPause = 4 * time.Millisecond

// lightLoad repeats step for about so long, and gives the quantiles of its times.
func lightLoad(ctx context.Context, length time.Duration, step func(context.Context) (time.Duration, error)) (sample, error) {
	var times []float64
	for end := time.Now().Add(length); len(times) == 0 || time.Now().Before(end); {
		// The pause varies, so that commits do not fall in step with a timer.
		time.Sleep(meanPause/2 + rand.N(meanPause))
		took, err := step(ctx)
		if err != nil {
			return nil, err
		}
		times = append(times, milliseconds(took))
	}
	times = times[len(times)/10:] // the first are a warm-up
	return sample{p50: median(times), p99: quantile(times, 0.99)}, nil
}

// deliveryLatency lets the peers' writers connect directly, since they need no proxy.
func deliveryLatency(ctx context.Context, l *lab) ([]row, error) {
	job := func(ctx context.Context, p *pipeline) (sample, error) { return lightLoad(ctx, l.duration(), p.deliver) }
	rival := design{name: "`pgoutput`", route: direct, read: pgoutput}
	extras, names := l.extras(job, sidecarStream, design{name: "`NOTIFY`, then `SELECT`", route: direct, read: listenNotify})
	polling := design{name: "a poller", route: direct, read: poller}.running(l, func(ctx context.Context, p *pipeline) (sample, error) {
		return lightLoad(ctx, l.duration(), p.deliverAtRandom)
	})
	r, err := l.compete(ctx, append(extras, polling.asExtra(), sidecarFeed.running(l, job), rival.running(l, job))...)
	names = append(names, polling.name)
	return slices.Concat(
		r.versus("`COMMIT` sent → the subscriber has the row, p50", p50, sidecarFeed.name, rival.name, atMost(1.5), names...),
		r.versus("The same, p99", p99, sidecarFeed.name, rival.name, atMost(2), names...)), err
}

// deliverAtRandom spreads commits over a poller's interval. Each would otherwise
// come just after a poll, which is its worst case.
func (p *pipeline) deliverAtRandom(ctx context.Context) (time.Duration, error) {
	time.Sleep(rand.N(pollInterval))
	return p.deliver(ctx)
}

// heldLatency keeps two pipelines up, and takes turns between them for the minute
// in which a transaction holds an id of one.
func heldLatency(ctx context.Context, l *lab) ([]row, error) {
	const heldName, freeName = "with an id held", "with none held"
	hold := time.Duration(l.size * float64(time.Minute))
	turn := func(name string, p *pipeline) contender {
		return contender{name: name, trial: func(ctx context.Context) (sample, error) {
			return lightLoad(ctx, hold/time.Duration(2*l.rounds), p.deliver)
		}}
	}
	var r results
	err := sidecarFeed.with(ctx, l, func(free *pipeline) error {
		return sidecarFeed.with(ctx, l, func(held *pipeline) error {
			err := held.holding(ctx, func() (err error) {
				r, err = l.compete(ctx, turn(heldName, held), turn(freeName, free))
				return err
			})
			if err != nil {
				return err
			}
			_, _, heldErr := held.settle(ctx)
			_, _, freeErr := free.settle(ctx)
			return errors.Join(heldErr, freeErr)
		})
	})
	title := fmt.Sprintf("Delivery while another transaction holds an id for %s s, p50", number(hold.Seconds()))
	return slices.Concat(
		r.versus(title, p50, heldName, freeName, atMost(1.2)),
		r.versus("The same, p99", p99, heldName, freeName, atMost(1.2))), err
}

func waitLatency(ctx context.Context, l *lab) ([]row, error) {
	commits := func(name, wait string) contender {
		d := design{name: name, route: gapless, read: goClient("cache")}
		return d.running(l, func(ctx context.Context, p *pipeline) (sample, error) {
			if err := p.via.awaitStatus(ctx, "a lease", hasLease); err != nil {
				return nil, err
			}
			if _, err := p.writer.Exec(ctx, "SET gapless.wait = '"+wait+"'"); err != nil {
				return nil, err
			}
			return lightLoad(ctx, l.duration(), func(ctx context.Context) (time.Duration, error) {
				id, sent, err := p.commit(ctx)
				took := time.Since(sent)
				if ids, _ := p.tally.received(); err == nil && wait != "off" && !ids.Contains(id) {
					err = fmt.Errorf("COMMIT returned before the subscriber had event %d", id)
				}
				return took, err
			})
		})
	}
	on, off := commits("with the wait", "all"), commits("without it", "off")
	r, err := l.compete(ctx, on, off)
	return r.versus("`COMMIT` with the automatic wait, one subscriber, p50", p50, on.name, off.name, atMost(3)), err
}
