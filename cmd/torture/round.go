package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// spells is how many quiet spells a round has, and how many under load.
const spells = 4

// round is one cluster's life: quiet spells and spells under load take turns, and
// every history is checked after each staged fault and each spell under load.
type round struct {
	options options
	number  int
	setup   bool
	counts  *counts
	out     io.Writer

	// seeds gives each actor a stream of its own, so that its choices do not depend on timing.
	seeds       *rand.Rand
	cluster     cluster
	record      record
	subscribers []*subscriber
	mirrors     mirrors
	outbox      outbox
	// readByAll is the ids of rows that were there when every sidecar read the table.
	// Under load, cluster.history guards it.
	readByAll idset.Set
	// faultCount counts the faults met so far, staged or not.
	faultCount int
	// found is the violations so far. The first check that finds any ends the round.
	found []violation
}

func mode(setup bool) string {
	if setup {
		return "with setup"
	}
	return "without setup"
}

func (r *round) run(ctx context.Context) (err error) {
	started := time.Now()
	r.seeds = rand.New(rand.NewPCG(r.options.seed, uint64(r.number)))
	defer func() { err = errors.Join(err, r.cluster.close()) }()
	if err = r.cluster.start(ctx, r.setup); err == nil {
		err = r.play(ctx)
	}
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	r.tally()
	r.countReadsAhead(ctx)
	verdict := "ok"
	if err = errors.Join(err, r.cluster.sidecarFault()); err != nil {
		verdict = "FAILED"
		err = errors.Join(err, r.reportFailure(ctx))
	}
	fmt.Fprintf(r.out, "round %d, %s, %d faults in %s: %s\n", r.number, mode(r.setup), r.faultCount, time.Since(started).Round(time.Second), verdict)
	return err
}

func (r *round) stream() *rand.Rand {
	return rand.New(rand.NewPCG(r.seeds.Uint64(), r.seeds.Uint64()))
}

func (r *round) met(s section, fault string) {
	r.faultCount++
	r.counts.add(s, fault, 1)
}

func (r *round) play(ctx context.Context) error {
	for number := range r.options.subscribers {
		r.subscribers = append(r.subscribers, newSubscriber(number, r.cluster.entrances(), r.stream()))
	}
	defer r.stopMirrors()
	if err := r.startMirrors(ctx); err != nil {
		return err
	}
	staged := deal(r.stream(), scenes, func(s scene) bool { return r.options.deals(s.name) })
	possible := faults
	if r.cluster.fleet {
		possible = slices.Concat(faults, followerFaults, sinkFaults)
	}
	injected := deal(r.stream(), possible, func(f fault) bool { return r.options.deals(f.name) })
	if err := r.checkpoint(ctx); err != nil {
		return err
	}
	for spell := range spells {
		for _, s := range staged[spell] {
			if err := r.stage(ctx, s); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
		}
		if err := r.underLoad(ctx, injected[spell]); err != nil {
			return err
		}
	}
	return nil
}

// deal shuffles the wanted cards, and shares them out among the spells.
func deal[T any](random *rand.Rand, cards []T, wanted func(T) bool) (hands [spells][]T) {
	cards = slices.DeleteFunc(slices.Clone(cards), func(card T) bool { return !wanted(card) })
	for i, card := range random.Perm(len(cards)) {
		hands[i%spells] = append(hands[i%spells], cards[card])
	}
	return hands
}

// actor does as it likes until the context is done.
type actor func(context.Context, *rand.Rand)

// underLoad injects faults while the writers, the pruner and the subscribers do as they like.
func (r *round) underLoad(ctx context.Context, faults []fault) error {
	if len(faults) == 0 {
		return nil
	}
	r.record.note("load begins")
	spell, stop := context.WithCancel(ctx)
	var actors sync.WaitGroup
	for _, s := range r.subscribers {
		actors.Go(func() { s.follow(spell) })
	}
	var pollers []*poller
	var polling []actor
	if r.cluster.fleet {
		pollers = newPollers()
	}
	for _, p := range pollers {
		polling = append(polling, r.pollAs(p))
	}
	for _, act := range slices.Concat(
		slices.Repeat([]actor{r.write}, r.options.writers),
		slices.Repeat([]actor{r.writeAndWait}, waitingWriters),
		[]actor{r.coordinate, r.prune, r.idle, r.writeSpares, r.lockSpares, r.writeAndReadMirror},
		slices.Repeat([]actor{r.writeTracked}, trackedWriters), polling,
		[]actor{r.readWholeRedis, r.writeAndReadRedis("redis"), r.writeAndReadRedis("all"), r.writeAndWaitForStream}, slices.Repeat([]actor{r.writeOutbox}, outboxWriters),
	) {
		random := r.stream()
		actors.Go(func() { act(spell, random) })
	}
	err := nemesis{r, r.stream()}.run(ctx, faults)
	stop()
	actors.Wait()
	r.record.note("load ends")
	if err == nil {
		err = r.endTransactions(ctx)
	}
	if err != nil {
		return err
	}
	return errors.Join(r.checkpoint(ctx), r.checkSpares(ctx), r.checkSinks(ctx), r.checkMirrors(ctx), r.checkPollers(ctx, pollers))
}

// endTransactions ends what the writers left behind.
func (r *round) endTransactions(ctx context.Context) error {
	random := r.stream()
	err := retry(ctx, "the writers' transactions to end", func() error {
		var left int64
		err := r.cluster.scan(ctx, `SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
			WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid()`, &left)
		if err != nil || left > 0 {
			return errors.Join(err, fmt.Errorf("%d backends are left", left))
		}
		return r.resolvePrepared(ctx, random)
	})
	r.record.endCommits()
	return err
}

// checkpoint has every subscriber read to the end, and checks all that it was told.
// No transaction may be open.
func (r *round) checkpoint(ctx context.Context) error {
	if err := errors.Join(r.catchUp(ctx), r.record.read(ctx, r.cluster.primary.Addr())); err != nil {
		return err
	}
	return r.judge()
}

// catchUp has every subscriber read to the end. No transaction may be open.
func (r *round) catchUp(ctx context.Context) error {
	if err := r.awaitNoGaps(ctx); err != nil {
		return err
	}
	return together(r.subscribers, func(s *subscriber) error {
		err := s.catchUp(ctx)
		if err == nil {
			s.lastAnswer().complete = true // with no gap to wait at, even in id order
		}
		return err
	})
}

// together runs do for all the items at once, and returns one of its errors.
func together[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}

func (r *round) awaitSidecars(ctx context.Context) error {
	for i, sidecar := range r.cluster.sidecars {
		if err := retry(ctx, fmt.Sprintf("sidecar %d to recover", i), func() error { return readFresh(ctx, sidecar) }); err != nil {
			return err
		}
	}
	return nil
}

func (r *round) awaitNoGaps(ctx context.Context) error {
	if err := r.awaitSidecars(ctx); err != nil {
		return err
	}
	for i, sidecar := range r.cluster.sidecars {
		if err := await(ctx, fmt.Sprintf("sidecar %d to close every gap", i), func() bool {
			status, err := feedStatus(ctx, sidecar)
			return err == nil && status.State == api.StateLive && status.Open.Empty()
		}); err != nil {
			return err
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

// retry is await for an attempt that says why it failed.
func retry(ctx context.Context, what string, attempt func() error) error {
	var last error
	err := await(ctx, what, func() bool {
		last = attempt()
		return last == nil
	})
	return errors.Join(err, last)
}
