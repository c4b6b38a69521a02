package reader

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

type firstEpoch struct{}

func (firstEpoch) Epoch(uint64) uint32   { return 0 }
func (firstEpoch) Breach(uint64, uint32) {}

// laggard is a subscriber that begins at the oldest of 5,000 rows, and takes 500 at a time.
type laggard struct {
	*Lookahead

	t   *testing.T
	db  *pgtest.DB
	req feed.Request
}

func newLaggard(t *testing.T) *laggard {
	t.Helper()
	db := pgtest.Database(t)
	db.Exec(t, "CREATE TABLE events (id bigserial PRIMARY KEY); INSERT INTO events SELECT FROM generate_series(1, 5000)")
	r := New(t.Context(), Options{
		Server: store.Server{DSN: db.DSN()}, Connections: 5, Poll: 100 * time.Millisecond, Epochs: firstEpoch{}, Logger: slog.New(slog.DiscardHandler),
		Metrics: NewMetrics(prometheus.NewRegistry()), Changed: func() {},
	}, config.Feed{Name: "events", Table: "events"})
	t.Cleanup(r.Start(t.Context()))
	l := &laggard{Lookahead: r.Feeds()[0].Lookahead(), t: t, db: db, req: feed.Request{Start: feed.AtOldest, Limit: 500}}
	t.Cleanup(l.Close)
	rig.Eventually(t, "a complete read", func() bool {
		_, err := l.feed.Barrier(t.Context(), cursor.Instant{})
		return err == nil
	})
	return l
}

// want takes the next batch, which must have the rows from first to last.
func (l *laggard) want(first, last int64) *Answer {
	l.t.Helper()
	answer, err := l.Batch(l.t.Context(), &l.req, false)
	pgtest.Must(l.t, err)
	defer answer.Rows.Close()
	var rows idset.Set
	answer.Rows.Look(func(events []feed.Event) { rows = feed.IDsOf(events) })
	if want := idset.Between(first, last); !answer.IDs.Equal(want) || !rows.Equal(want) {
		l.t.Fatalf("got the ids %s and the rows %s, want %s", answer.IDs, rows, want)
	}
	l.req.Start, l.req.Cursor = feed.AtCursor, answer.Cursor
	return answer
}

// stall takes the first batch, and returns once all that will be is read ahead.
func (l *laggard) stall() {
	l.t.Helper()
	// On a busy machine the feed's read may be too old by then for a stretch to begin.
	rig.Eventually(l.t, "a stretch", func() bool {
		l.req.Start = feed.AtOldest
		l.want(1, int64(l.req.Limit))
		return l.stretch != nil
	})
	rig.Eventually(l.t, "batches that wait, with no connection in use", func() bool {
		return len(l.stretch.ready) > 0 && l.feed.reader.pool.load().inUse == 0
	})
}

func TestLookaheadDeliversEachRowOnceAndThenALateOne(t *testing.T) {
	l := newLaggard(t)
	slow := l.db.Connect(t)
	pgtest.Exec(t, slow, "BEGIN; INSERT INTO events DEFAULT VALUES")
	for first := int64(1); first < 5000; first += 500 {
		if answer := l.want(first, first+499); answer.More != (first < 4501) {
			t.Fatalf("after %s, More is %t", answer.IDs, answer.More)
		}
	}
	pgtest.Exec(t, slow, "COMMIT")
	_, err := l.feed.refresh(t.Context(), completeRead)
	pgtest.Must(t, err)
	l.want(5001, 5001)
	wantMemory(t, &l.feed.reader.memory, 0, 0)
}

func TestAStalledLookaheadHoldsNoSnapshotAndOnlyCountedMemory(t *testing.T) {
	l := newLaggard(t)
	l.stall()
	if n := pgtest.Value[int](t, l.db.Connect(t), `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'`); n > 0 {
		t.Errorf("%d transactions are open", n)
	}
	if bytes, _ := l.feed.reader.memory.load(); bytes < 500*feed.EventOverhead {
		t.Errorf("only %d bytes are counted", bytes)
	}
	if answer := l.take(t.Context(), &l.req); answer == nil {
		t.Error("the next batch was not ready")
	} else {
		answer.Rows.Close()
	}
	l.Close()
	wantMemory(t, &l.feed.reader.memory, 0, 0)
}

func TestLookaheadGivesItsMemoryToAnyoneWhoAsks(t *testing.T) {
	l := newLaggard(t)
	l.stall()
	m := &l.feed.reader.memory
	all := []*claim{settled(m, largeBytes), m.newClaim()}
	if rest := m.limit(&m.ordinary) - largeBytes - 2*PieceBytes; !all[1].fits(rest) || all[1].lane != &m.ordinary {
		t.Fatal("rows that were read ahead kept their room")
	}
	l.want(501, 1000)
	if l.stretch != nil {
		t.Error("it reads ahead with no memory to spare")
	}
	for _, c := range all {
		c.release()
	}
	wantMemory(t, m, 0, 0)
}

func TestLookaheadAnswersOnlyTheCursorThatItReadFor(t *testing.T) {
	l := newLaggard(t)
	l.want(1, 500)
	earlier := l.req.Cursor
	l.want(501, 1000)
	l.req.Cursor = earlier
	l.want(501, 1000)
}

func TestLookaheadForgetsRowsOfAHistoryThatHasEnded(t *testing.T) {
	l := newLaggard(t)
	l.stall()
	l.db.Exec(t, "TRUNCATE events RESTART IDENTITY")
	rig.Eventually(t, "a new run", func() bool {
		v := l.feed.view.Load()
		return v.Serving && v.Tail.Issuer != l.req.Cursor.Issuer
	})
	if answer, err := l.Batch(t.Context(), &l.req, false); err == nil {
		t.Errorf("got %s", answer.IDs)
	}
}

func TestLookaheadSaysUpToDateOnlyAfterARecentRead(t *testing.T) {
	l := newLaggard(t)
	l.req.Limit = 4000
	l.stall()
	read := time.Now()
	l.db.Exec(t, "INSERT INTO events DEFAULT VALUES")
	rig.Eventually(t, "it to be out of date", func() bool { return time.Since(read) > RecentRead && l.feed.Position().High == 5001 })
	l.want(4001, 5001)
}

func TestLookaheadDoesNotJoinAQueueForConnections(t *testing.T) {
	l := newLaggard(t)
	l.stall()
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	pool := l.feed.reader.pool
	for range pool.size + 1 {
		go l.feed.reader.Borrow(ctx, func(*pgx.Conn) error {
			<-ctx.Done()
			return nil
		})
	}
	rig.Eventually(t, "a queue", func() bool { return pool.load().waiting > 0 })
	if room := l.feed.roomAhead(l.feed.view.Load(), &l.req, 0); room != nil {
		t.Error("it would read ahead")
	}
}
