package confirm

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// tenant is a feed of a table of its own. It counts what the Hub asks of it.
type tenant struct {
	counter
	oid    uint32
	calls  *atomic.Int64
	locked atomic.Bool
	// blocked counts the Barriers that wait for the lock.
	blocked atomic.Int64
}

func newTenant(i int, commits, calls *atomic.Int64) *tenant {
	return &tenant{counter: counter{name: fmt.Sprint("tenant_", i), commits: commits}, oid: uint32(100 + i), calls: calls}
}

func (f *tenant) Name() string { f.calls.Add(1); return f.name }
func (f *tenant) Key() string  { f.calls.Add(1); return f.name + ".events" }
func (f *tenant) OID() uint32  { f.calls.Add(1); return f.oid }
func (f *tenant) Wake()        { f.calls.Add(1) }

func (f *tenant) Barrier(ctx context.Context, _ cursor.Instant) (cursor.Position, error) {
	if f.calls.Add(1); f.locked.Load() {
		f.blocked.Add(1)
		defer f.blocked.Add(-1)
		<-ctx.Done()
	}
	return f.Position(), ctx.Err()
}

func (r *running) lease(feed *tenant, m Member) (ends time.Time) {
	rig.Eventually(r.tb, "a lease", func() bool {
		sent := time.Now()
		grant, err := r.Renew(r.tb.Context(), feed.name, m, at(r.commits.Load()))
		pgtest.Must(r.tb, err)
		ends = sent.Add(grant.Lease)
		return grant.Lease > 0
	})
	return ends
}

func TestWaitLeavesAStuckReadWhenItsLeasesEnd(t *testing.T) {
	t.Parallel()
	db, commits := pgtest.Database(t), new(atomic.Int64)
	here, there := run(t, db.DSN(), "events", time.Second, commits), run(t, db.DSN(), "events", time.Second, commits)
	for name, waiter := range map[string]*running{"its own sidecar": here, "another sidecar": there} {
		feed := newTenant(0, commits, new(atomic.Int64))
		here.SetFeeds([]Feed{feed})
		ends := here.lease(feed, alice)
		feed.locked.Store(true)
		ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
		err := waiter.WaitEverywhere(ctx, everyone)
		if early := time.Until(ends); err != nil || ctx.Err() != nil || early > 0 {
			t.Fatalf("on %s a wait gave %v, %v before the lease ended, and its context %v", name, err, early, ctx.Err())
		}
		rig.Eventually(t, "no read is left", func() bool { return feed.blocked.Load() == 0 })
		cancel()
	}
}

func TestAcknowledgementConfirmsButRenewsNothing(t *testing.T) {
	w, a, b := pair(t)
	who := subscriberID{table, alice}
	a.request(alice, 0)
	waiting := b.write()
	a.advance(w.now, a, who, at(1))
	w.settle()
	passed(t, waiting, "alice")

	named, all := a.write("alice"), b.write()
	tookAbout(t, w.delay(all, func() { a.advance(w.now, a, who, at(1)) }), lease)
	failed(t, named, "alice")
}

func TestFeedsWithNoSubscriberCostNothing(t *testing.T) {
	t.Parallel()
	db, commits, calls := pgtest.Database(t), new(atomic.Int64), new(atomic.Int64)
	here, there := run(t, db.DSN(), "events", time.Hour, commits), run(t, db.DSN(), "events", time.Hour, commits)
	var feeds []Feed
	for i := range 5000 {
		feeds = append(feeds, newTenant(i, commits, calls))
	}
	busy := newTenant(len(feeds), commits, new(atomic.Int64))
	var wakes atomic.Int64
	here.SetWake(func() { wakes.Add(1) })
	here.SetFeeds(append(feeds, busy))
	rig.Eventually(t, "the keys are known", func() (known bool) {
		here.with(func(n *node, _ time.Time) { known = len(n.renames.keys) > len(feeds) })
		return known && there.hasPeers.Load()
	})

	calls.Store(0)
	for range 10 {
		before := wakes.Load()
		commits.Add(1)
		there.Wrote()
		rig.Eventually(t, "a wake-up", func() bool { return wakes.Load() > before })
		here.lease(busy, alice)
		pgtest.Must(t, here.WaitEverywhere(t.Context(), everyone))
		pgtest.Must(t, there.WaitEverywhere(t.Context(), everyone))
		time.Sleep(tickEvery)
	}
	if calls.Load() != 0 {
		t.Errorf("the other feeds were called %d times", calls.Load())
	}
}

func TestStatusLooksOnlyAtTheTablesOwnSubscribers(t *testing.T) {
	_, a, b := pair(t)
	b.follows("public.other", 2)
	b.request(bob, 0)
	own := scope{table: table, oid: 1}
	if got := a.candidates(own); len(got) != 0 {
		t.Fatalf("looks at %v", got)
	}
	b.follows("public.former", 1)
	b.request(alice, 0)
	if got := fmt.Sprint(a.candidates(own)); !strings.Contains(got, "alice") || strings.Contains(got, "bob") {
		t.Fatalf("looks at %v", got)
	}
}

func TestFiftyCachesSendNoMoreMessagesThanOne(t *testing.T) {
	sent := func(caches int) int {
		w := newWorld(t)
		a := w.start(lease)
		renew := func() {
			for i := range caches {
				a.request(Member{Name: fmt.Sprint(i)}, 0)
			}
		}
		renew()
		before := len(w.log)
		for range 18 {
			w.pass(lease / 3)
			renew()
		}
		return len(w.log) - before
	}
	if one, fifty := sent(1), sent(50); fifty > one+1 || one > 2*60+1 {
		t.Errorf("in a minute, one cache costs %d messages and fifty cost %d", one, fifty)
	}
}
