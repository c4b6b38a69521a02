package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// tally records what one subscriber has received.
type tally struct {
	mu  sync.Mutex
	ids idset.Set
	// count exceeds ids.Count() if an event came twice.
	count int64
	// latest is when the last event came.
	latest time.Time
	// failure is why the subscriber has stopped.
	failure error
	changed chan struct{}
	// arrivals is nil until keepArrivals.
	arrivals []arrival
}

// arrival is some events that came together.
type arrival struct {
	ids idset.Set
	at  time.Time
}

func newTally() *tally { return &tally{changed: make(chan struct{}, 1)} }

// add records count events that have just arrived, with these ids.
func (t *tally) add(ids idset.Set, count int) {
	if count == 0 {
		return
	}
	now := time.Now()
	t.update(func() {
		t.ids, t.count, t.latest = t.ids.Union(ids), t.count+int64(count), now
		if t.arrivals != nil {
			t.arrivals = append(t.arrivals, arrival{ids, now})
		}
	})
}

func (t *tally) keepArrivals() { t.update(func() { t.arrivals = []arrival{} }) }

// arrivalTimes returns when each event since keepArrivals came.
func (t *tally) arrivalTimes() map[int64]time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	times := map[int64]time.Time{}
	for _, a := range t.arrivals {
		for _, r := range a.ids.Ranges() {
			for id := r.Lo; id <= r.Hi; id++ {
				times[id] = a.at
			}
		}
	}
	return times
}

func (t *tally) addIDs(ids []int64) { t.add(idset.Of(ids...), len(ids)) }

func (t *tally) clear() { t.update(func() { t.ids, t.count = idset.Set{}, 0 }) }

func (t *tally) fail(err error) { t.update(func() { t.failure = err }) }

func (t *tally) update(change func()) {
	t.mu.Lock()
	change()
	t.mu.Unlock()
	select {
	case t.changed <- struct{}{}:
	default:
	}
}

func (t *tally) received() (ids idset.Set, count int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ids, t.count
}

// await returns, once the ids received are enough, when the last of them came.
// Only one goroutine may wait at a time.
func (t *tally) await(ctx context.Context, enough func(idset.Set) bool) (time.Time, error) {
	for {
		t.mu.Lock()
		ids, latest, failure := t.ids, t.latest, t.failure
		t.mu.Unlock()
		if enough(ids) {
			return latest, nil
		}
		if failure != nil {
			return latest, fmt.Errorf("the subscriber stopped: %w", failure)
		}
		select {
		case <-t.changed:
		case <-time.After(rig.Patience):
			return latest, fmt.Errorf("events were lost: the subscriber has %d, and no more come", ids.Count())
		case <-ctx.Done():
			return latest, ctx.Err()
		}
	}
}

func (t *tally) awaitID(ctx context.Context, id int64) (time.Time, error) {
	return t.await(ctx, func(ids idset.Set) bool { return ids.Contains(id) })
}

// awaitExactly fails unless the subscriber ends up with these ids, each once.
func (t *tally) awaitExactly(ctx context.Context, want idset.Set) (time.Time, error) {
	latest, err := t.await(ctx, func(ids idset.Set) bool { return want.Minus(ids).Empty() })
	if _, count := t.received(); err == nil && count != want.Count() {
		err = fmt.Errorf("the subscriber got %d events for %d rows", count, want.Count())
	}
	return latest, err
}
