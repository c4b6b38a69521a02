package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// meanPause is the rest between one event's arrival and the next transaction.
	meanPause = 4 * time.Millisecond
	// warmUp is left out of a trial, since new backends have cold caches.
	warmUp = time.Second
)

// timedStep does one thing, and says how long the part that matters took.
type timedStep func(context.Context) (time.Duration, error)

// repeat takes the step for about so long, and returns its times.
func (step timedStep) repeat(ctx context.Context, length time.Duration) (times []float64, _ error) {
	for end := time.Now().Add(length); len(times) == 0 || time.Now().Before(end); {
		// The pause varies, so that commits do not fall in step with a timer.
		time.Sleep(meanPause/2 + rand.N(meanPause))
		took, err := step(ctx)
		if err != nil {
			return nil, err
		}
		times = append(times, milliseconds(took))
	}
	return times, nil
}

func quantiles(times []float64) sample { return sample{p50: median(times), p99: quantile(times, 0.99)} }

// lightLoad repeats step for about so long, and gives the quantiles of all but the first tenth of its times.
func lightLoad(ctx context.Context, length time.Duration, step timedStep) (sample, error) {
	times, err := step.repeat(ctx, length)
	if err != nil {
		return nil, err
	}
	return quantiles(times[len(times)/10:]), nil
}

// warmLightLoad repeats step for the warm-up, and gives the quantiles of a whole trial after it.
func (l *lab) warmLightLoad(ctx context.Context, step timedStep) (sample, error) {
	if _, err := step.repeat(ctx, warmUp); err != nil {
		return nil, err
	}
	times, err := step.repeat(ctx, l.duration())
	if err != nil {
		return nil, err
	}
	return quantiles(times), nil
}

// deliveryLatency lets the peers' writers connect directly, since they need no proxy.
// pgoutput pushes the row as the commit is flushed. Gapless must hear the reply, read the
// table and answer over HTTP, and at this distance reading ahead gains nothing.
func deliveryLatency(ctx context.Context, l *lab) ([]row, error) {
	job := func(ctx context.Context, p *pipeline) (sample, error) { return l.warmLightLoad(ctx, p.deliver) }
	rival := design{name: "`pgoutput`", route: direct, read: pgoutput}
	extras, names := l.extras(job, sidecarStream, design{name: "`NOTIFY`, then `SELECT`", route: direct, read: listenNotify})
	polling := design{name: "a poller", route: direct, read: poller}.running(l, func(ctx context.Context, p *pipeline) (sample, error) {
		return lightLoad(ctx, l.duration(), p.deliverAtRandom)
	})
	r, err := l.compete(ctx, append(extras, polling.asExtra(), sidecarFeed.running(l, job), sidecarSetUp.running(l, job), rival.running(l, job))...)
	names = append(names, polling.name)
	return slices.Concat(
		r.versus("`COMMIT` sent → the subscriber has the row, p50", p50, sidecarFeed.name, rival.name, atMost(1.6), names...),
		r.versus("The same, p99", p99, sidecarFeed.name, rival.name, atMost(2), names...),
		r.versus("The same after `setup`, p50", p50, sidecarSetUp.name, rival.name, target{}),
		r.versus("The same after `setup`, p99", p99, sidecarSetUp.name, rival.name, target{})), err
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

// waitLatency times COMMIT with and without gapless.wait = 'all', for one named subscriber.
func waitLatency(ctx context.Context, l *lab) ([]row, error) {
	commits := func(name, wait string, step func(*pipeline, context.Context) (time.Duration, error)) contender {
		d := design{name: name, route: gapless, read: goClient("cache")}
		return d.running(l, func(ctx context.Context, p *pipeline) (sample, error) {
			if err := p.setWait(ctx, wait); err != nil {
				return nil, err
			}
			return lightLoad(ctx, l.duration(), func(ctx context.Context) (time.Duration, error) { return step(p, ctx) })
		})
	}
	on, off := commits("with the wait", "all", (*pipeline).timeWaitedCommit), commits("without it", "off", (*pipeline).timeCommit)
	r, err := l.compete(ctx, on, off)
	return r.versus("`COMMIT` with the automatic wait, one subscriber, p50", p50, on.name, off.name, atMost(3)), err
}

// setWait sets the writer's gapless.wait, once its sidecar knows of the subscriber's lease.
func (p *pipeline) setWait(ctx context.Context, wait string) error {
	if err := p.via.awaitStatus(ctx, "a lease", hasLease); err != nil {
		return err
	}
	_, err := p.writer.Exec(ctx, "SET gapless.wait = '"+wait+"'")
	return err
}

func (p *pipeline) timeCommit(ctx context.Context) (time.Duration, error) {
	_, sent, err := p.commit(ctx)
	return time.Since(sent), err
}

// timeWaitedCommit fails if the wait did not keep its promise.
func (p *pipeline) timeWaitedCommit(ctx context.Context) (time.Duration, error) {
	id, sent, err := p.commit(ctx)
	took := time.Since(sent)
	if ids, _ := p.tally.received(); err == nil && !ids.Contains(id) {
		err = fmt.Errorf("COMMIT returned before the subscriber had event %d", id)
	}
	return took, err
}
