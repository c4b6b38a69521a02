package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// round is one cluster's life: start it, load it, break it, and check the outcome.
type round struct {
	options options
	number  int
	setup   bool
	binary  string
	counts  *counts
	out     io.Writer

	cluster     cluster
	record      record
	subscribers []*subscriber
	// timeline lists the faults, to be shown if the round fails.
	timeline []string
}

func (r *round) run(ctx context.Context, length time.Duration) (err error) {
	started := time.Now()
	r.cluster.binary = r.binary
	defer func() { err = errors.Join(err, r.cluster.close()) }()
	if err = r.cluster.start(ctx, r.setup); err == nil {
		err = r.play(ctx, started.Add(length))
	}
	if err = errors.Join(err, r.cluster.sidecarFault()); err == nil {
		err = r.judge()
	}
	mode, verdict := "without setup", "ok"
	if r.setup {
		mode = "with setup"
	}
	if err != nil {
		verdict = "FAILED"
		for _, line := range r.timeline {
			fmt.Fprintln(r.out, " ", line)
		}
		if r.options.logs != "" {
			err = errors.Join(err, r.cluster.saveLogs(r.options.logs))
		}
	}
	fmt.Fprintf(r.out, "round %d, %s, %d faults in %s: %s\n", r.number, mode, len(r.timeline), time.Since(started).Round(time.Second), verdict)
	return err
}

func (r *round) play(ctx context.Context, deadline time.Time) error {
	// Each actor has a stream of its own, so its choices do not depend on timing.
	seeds := rand.New(rand.NewPCG(r.options.seed, uint64(r.number)))
	stream := func() *rand.Rand { return rand.New(rand.NewPCG(seeds.Uint64(), seeds.Uint64())) }
	chaos := nemesis{r, stream()}

	acting, stop := context.WithCancel(ctx)
	var actors sync.WaitGroup
	launch := func(act func(context.Context, *rand.Rand)) {
		random := stream()
		actors.Go(func() { act(acting, random) })
	}
	for number := range r.options.subscribers {
		s := newSubscriber(number, r.cluster.sidecars, stream())
		r.subscribers = append(r.subscribers, s)
		actors.Go(func() { s.follow(acting) })
	}
	for range r.options.writers {
		launch(r.write)
	}
	launch(r.coordinate)
	launch(r.prune)

	err := chaos.run(ctx, deadline)
	stop()
	actors.Wait()
	if err != nil {
		return err
	}
	return r.settle(ctx, stream())
}

// settle ends every transaction, and has every subscriber read to the end.
func (r *round) settle(ctx context.Context, random *rand.Rand) error {
	// A restart is the sure way to be rid of the statements that writers abandoned.
	if err := r.cluster.primary.Restart(); err != nil {
		return err
	}
	if err := errors.Join(r.resolvePrepared(ctx, random), r.awaitSidecars(ctx)); err != nil {
		return err
	}
	for i, sidecar := range r.cluster.sidecars {
		if err := await(ctx, fmt.Sprintf("sidecar %d to close every gap", i), func() bool {
			var status api.Status
			return get(ctx, sidecar.URL()+"/v1/status", &status) == nil && status.Feeds[0].Open.Empty()
		}); err != nil {
			return err
		}
	}
	for i, s := range r.subscribers {
		if err := await(ctx, s.name+" to catch up", func() bool { return s.finish(ctx, r.cluster.sidecars[i%sidecarCount]) }); err != nil {
			return err
		}
	}
	return r.record.endEra(ctx, r.cluster.primary.Addr())
}

func (r *round) judge() error {
	var found []violation
	for _, s := range r.subscribers {
		found = append(found, s.strange...)
		for _, l := range s.lives {
			for _, v := range r.record.check(l) {
				switch {
				case v.breaksPromise():
					found = append(found, v)
				case r.setup:
					found = append(found, violation{lost, v.detail})
				default:
					r.counts.add(totals, string(v.kind), 1)
				}
			}
			r.counts.add(totals, "deliveries checked", len(l.received))
			r.counts.add(totals, "loads", 1)
			if l.refusal == nil {
				continue
			}
			if why := r.record.explain(l, r.setup); why != unexplained {
				r.counts.add(reloadsGiven, string(why), 1)
			} else {
				found = append(found, l.violation(needless, "at %v, %s %s: %s (cursor %s)", l.refused, l.refusal.Code, l.refusal.Reason, l.refusal.Message, l.cursor))
			}
		}
	}
	r.tally()
	const shownOfEachKind = 5
	seen := map[violationKind]int{}
	for _, v := range found {
		r.counts.add(violations, string(v.kind), 1)
		if seen[v.kind]++; seen[v.kind] <= shownOfEachKind {
			fmt.Fprintf(r.out, "%s: %s\n", v.kind, v.detail)
		}
	}
	if len(found) > 0 {
		return errViolated
	}
	return nil
}

func (r *round) tally() {
	type identity struct {
		id  int64
		txn txnID
	}
	ever := map[identity]bool{}
	for _, era := range r.record.eras {
		for _, e := range era.events {
			ever[identity{e.id, e.txn}] = true
		}
	}
	kept := r.record.eras[len(r.record.eras)-1].events
	for _, e := range kept {
		if e.pruned != never {
			r.counts.add(totals, "events pruned", 1)
		}
	}
	r.counts.add(totals, "events committed", len(ever))
	r.counts.add(totals, "events undone by a restore or failover", len(ever)-len(kept))
	r.counts.add(totals, string(toldLate), 0)
	r.counts.add(totals, "rounds", 1)
}

func (r *round) awaitSidecars(ctx context.Context) error {
	for i, sidecar := range r.cluster.sidecars {
		var last error
		if err := await(ctx, fmt.Sprintf("sidecar %d to recover", i), func() bool {
			last = readFresh(ctx, sidecar)
			return last == nil
		}); err != nil {
			return errors.Join(err, last)
		}
	}
	return nil
}

func await(ctx context.Context, what string, holds func() bool) error {
	for deadline := time.Now().Add(rig.Patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("gave up waiting for %s", what)
		}
	}
	return nil
}
