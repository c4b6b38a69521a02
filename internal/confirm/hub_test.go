package confirm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var everyone = api.Audience{All: true}

// counter is a feed whose events are 1, 2, 3… up to commits.
type counter struct {
	name    string
	commits *atomic.Int64
	wakes   atomic.Int64
}

func (c *counter) Name() string              { return c.name }
func (c *counter) Key() string               { return table }
func (c *counter) OID() uint32               { return 1 }
func (c *counter) Wake()                     { c.wakes.Add(1) }
func (c *counter) Position() cursor.Position { return at(c.commits.Load()).Position }
func (c *counter) Barrier(context.Context, cursor.Instant) (cursor.Position, error) {
	return c.Position(), nil
}

func (c *counter) Lacks(ack cursor.Cursor, target cursor.Position) int64 {
	return max(target.High-ack.High, 0)
}

// running is a Hub on a real database.
type running struct {
	*Hub
	*counter
	tb       testing.TB
	registry *prometheus.Registry
	stop     func()
}

func run(tb testing.TB, dsn, feedName string, lease time.Duration, commits *atomic.Int64) *running {
	r := launch(tb, dsn, &counter{name: feedName, commits: commits}, Options{Lease: lease})
	rig.Eventually(tb, "the hub hears itself", r.listening)
	return r
}

// launch does not wait for the Hub to connect.
func launch(tb testing.TB, dsn string, feed *counter, o Options) *running {
	r := &running{counter: feed, tb: tb, registry: prometheus.NewRegistry()}
	if o.Metrics = r.registry; o.Connect == nil {
		o.Connect = store.NewBudget(store.Server{DSN: dsn}, 6).Connect
	}
	r.Hub = New(o)
	r.SetFeeds([]Feed{r.counter})
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() { r.Run(ctx) })
	r.stop = func() { cancel(); done.Wait() }
	tb.Cleanup(r.stop)
	return r
}

func (r *running) listening() (is bool) {
	r.with(func(n *node, _ time.Time) { is = n.conn != nil && n.conn.heardBack > 0 })
	return is
}

// catchUp acknowledges every commit, until that earns a lease.
func (r *running) catchUp(m Member) {
	rig.Eventually(r.tb, "a lease", func() bool {
		grant, err := r.Renew(r.tb.Context(), r.name, m, at(r.commits.Load()))
		pgtest.Must(r.tb, err)
		return grant.Lease > 0
	})
}

func (r *running) waitFor(timeout time.Duration, audience api.Audience) ([]string, *api.Error) {
	ctx, cancel := context.WithTimeout(r.tb.Context(), timeout)
	defer cancel()
	confirmed, err := r.Wait(ctx, r.name, audience)
	refusal, _ := errors.AsType[*api.Error](err)
	return confirmed, refusal
}

func (r *running) confirms(names ...string) {
	r.tb.Helper()
	if got, err := r.waitFor(rig.Patience, everyone); err != nil || !slices.Equal(got, names) {
		r.tb.Fatalf("confirmed %v, %v; want %v", got, err, names)
	}
}

func (r *running) misses(names ...string) {
	r.tb.Helper()
	rig.Eventually(r.tb, fmt.Sprint("a wait misses ", names), func() bool {
		_, err := r.waitFor(100*time.Millisecond, everyone)
		if err == nil || err.Code != api.CodeWaitTimeout {
			r.tb.Fatalf("want a timeout, got %v", err)
		}
		return slices.Equal(err.Missing, names)
	})
}

// metric sums the series of one name.
func (r *running) metric(name string) (sum float64) {
	families, err := r.registry.Gather()
	pgtest.Must(r.tb, err)
	for _, family := range families {
		if family.GetName() == name {
			for _, m := range family.GetMetric() {
				sum += m.GetGauge().GetValue() + m.GetCounter().GetValue()
			}
		}
	}
	return sum
}

func TestHubsMeetByTableWhateverTheFeedsRoleAndEncoding(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, "CREATE DATABASE "+db.Name+"_latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
	db.Exec(t, "CREATE ROLE "+db.Name+"_plain LOGIN")
	dsn, commits := db.Server.DSNAt(db.Server.Addr(), db.Name+"_latin")+"&user="+db.Name+"_plain", new(atomic.Int64)
	cache := Member{"缓存 'a'", "\x00\xff"}
	a := run(t, dsn, "events", time.Hour, commits)
	a.catchUp(cache)
	b := run(t, dsn, "stock", time.Hour, commits)
	b.confirms(cache.Name)

	commits.Add(3)
	b.misses(cache.Name)
	want := api.SubscriberStatus{Name: cache.Name, Instance: cache.Instance, Leased: true, Remote: true}
	if got := b.Subscribers("stock"); len(got) != 1 || got[0] != want {
		t.Errorf("the other sidecar lists %+v", got)
	}
	if lag, count := a.metric("gapless_subscriber_lag_ids"), a.metric("gapless_subscribers"); lag != 3 || count != 1 {
		t.Errorf("lag %v, subscribers %v", lag, count)
	}
	a.catchUp(cache)
	b.confirms(cache.Name)
}

func TestWakeUpsArriveAndAreCoalesced(t *testing.T) {
	t.Parallel()
	db, commits := pgtest.Database(t), new(atomic.Int64)
	a, b := run(t, db.DSN(), "events", time.Hour, commits), run(t, db.DSN(), "events", time.Hour, commits)
	rig.Eventually(t, "a knows b", a.hasPeers.Load)
	for range 20 {
		before := b.wakes.Load()
		a.Wrote()
		rig.Eventually(t, "a wake-up", func() bool { return b.wakes.Load() > before })
	}
	began, before := time.Now(), a.metric("gapless_peer_messages_sent_total")
	for range 2000 {
		a.Wrote()
		time.Sleep(10 * time.Microsecond)
	}
	if sent := a.metric("gapless_peer_messages_sent_total") - before; sent > 5+2*float64(time.Since(began)/wakeEvery) {
		t.Errorf("%v messages in %v", sent, time.Since(began))
	}
}

func TestStartIsTrustedOnlyIfNoLeaseCanBeLeft(t *testing.T) {
	t.Parallel()
	db, commits := pgtest.NewServer(t, pgtest.Options{}).Database(t), new(atomic.Int64)
	if pgtest.Value[int](t, db.Connect(t), "SELECT current_setting('server_version_num')::int") < 150000 {
		t.Skip("before PostgreSQL 15 no start is trusted")
	}
	start := func() *running { return run(t, db.DSN(), "events", time.Hour, commits) }
	first := start()
	first.confirms()
	first.catchUp(alice)
	first.Leave("events", alice)
	first.stop()

	second := start()
	second.confirms()
	second.catchUp(alice)
	second.stop()

	third := start()
	if _, err := third.waitFor(300*time.Millisecond, everyone); err == nil || !strings.Contains(err.Message, "may hold a lease from before") {
		t.Fatalf("with a lease left over: %v", err)
	}
	third.stop()

	pgtest.Must(t, db.Server.Crash()) // which zeroes the count of lost sessions
	pgtest.Must(t, db.Server.Start())
	if start().metric("gapless_leases_known") != 0 {
		t.Fatal("trusted a start after a crash")
	}
}

func TestHubRecoversFromASilentLinkAndGarbage(t *testing.T) {
	t.Parallel()
	db, commits := pgtest.Database(t), new(atomic.Int64)
	link := rig.NewLink(t, db.Server.Addr())
	a, b := run(t, db.DSNAt(link.Addr()), "events", time.Second, commits), run(t, db.DSN(), "events", time.Second, commits)
	db.Exec(t, "NOTIFY "+store.PeerChannel+"; NOTIFY "+store.PeerChannel+", 'gapless 1 what'")
	rig.Eventually(t, "garbage is counted", func() bool { return b.metric("gapless_peer_messages_unreadable_total") == 2 })

	link.Silence()
	rig.Eventually(t, "the silence is noticed", func() bool { return !a.listening() })
	if grant, err := a.Renew(t.Context(), "events", alice, at(0)); err != nil || grant.Lease != 0 {
		t.Fatalf("cut off, it granted %+v, %v", grant, err)
	}
	if _, err := a.waitFor(50*time.Millisecond, everyone); err == nil || !strings.Contains(err.Message, "cannot hear") {
		t.Fatalf("cut off, a wait gave %v", err)
	}
	b.confirms()
	link.Heal()
	link.DropSilent()
	a.catchUp(alice)
	a.Leave("events", alice)
	a.confirms()
}

func TestBadMembersAndFeedsAreRefused(t *testing.T) {
	hub := New(Options{Lease: lease})
	hub.SetFeeds([]Feed{&counter{name: "events"}})
	for _, c := range []struct {
		feed string
		m    Member
		want api.Code
	}{
		{"events", Member{Name: "a,b"}, api.CodeBadRequest},
		{"events", Member{"a", strings.Repeat("x", 256)}, api.CodeBadRequest},
		{"other", alice, api.CodeUnknownFeed},
	} {
		_, err := hub.Renew(t.Context(), c.feed, c.m, at(0))
		if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Code != c.want {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

// BenchmarkWait is the Hub's share of a commit: one wait and an acknowledgement
// from each subscriber.
func BenchmarkWait(b *testing.B) {
	for _, count := range []int{1, 100, 1000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			w := newWorld(b)
			a := w.start(time.Hour)
			members := make([]Member, count)
			for i := range members {
				members[i].Name = fmt.Sprint(i)
				a.request(members[i], 0)
			}
			for b.Loop() {
				waiting := a.write()
				for _, m := range members {
					a.request(m, w.commits)
				}
				if !waiting.done {
					b.Fatal("the wait did not pass")
				}
			}
		})
	}
}
