package integration

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestWaitCoversSubscribersOnEverySidecar(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	here, there := serveWaits(t, db), serveWaits(t, db)
	here.confirms(`"all"`)
	a, b, c := here.join("a", ""), there.join("b", ""), there.join("c", "")
	here.confirms(`"all"`, "a", "b", "c")
	here.cannotComplete(`["b", "nobody"]`, "nobody")

	db.Exec(t, setRegisterZero, 1) // behind the proxy's back
	here.misses(`"all"`, "a", "b", "c")
	b.catchUp()
	here.misses(`"all"`, "a", "c")
	here.confirms(`["b"]`, "b")
	there.misses(`["a", "b"]`, "a")

	_, batch := a.fetch()
	here.misses(`["a"]`, "a") // delivered is not applied
	if got := decodeReply[api.AckResponse](t, a.ack(batch.Cursor), http.StatusOK); got.LeaseMS == 0 {
		t.Fatal("/ack granted no lease")
	}
	there.confirms(`["a", "b"]`, "a", "b")

	_, batch = c.fetch()
	seen := c.cursor
	c.cursor = batch.Cursor
	c.fetch("ack=" + seen)
	here.misses(`"all"`, "c")
	if status := here.call(http.MethodDelete, "/v1/feeds/events/subscribers/c", "").status; status != http.StatusNoContent {
		t.Fatalf("leaving answered %d", status)
	}
	here.confirms(`"all"`, "a", "b")
	there.cannotComplete(`["c"]`, "c")
}

func TestWaitCommandReportsWhoIsMissing(t *testing.T) {
	t.Parallel()
	s := serveWaits(t, registerDatabase(t))
	laggard := s.join("laggard", "")
	s.db.Exec(t, setRegisterZero, 1)
	if got := rig.Run(t, "wait", "events", "--url", s.URL(), "--timeout", "100ms"); got.Status != 1 || !strings.Contains(got.Stderr, "laggard") {
		t.Errorf("with a laggard: %+v", got)
	}
	laggard.catchUp()
	if got := rig.Run(t, "wait", "events", "--url", s.URL(), "--for", "laggard", "--timeout", "1m"); got.Status != 0 {
		t.Errorf("once it has caught up: %+v", got)
	}
}

func TestWaitNeedsEveryInstanceOfAName(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	here, there := serveWaits(t, db), serveWaits(t, db)
	instances := []*handSubscriber{here.join("api", "1"), here.join("api", "2"), there.join("api", "3")}
	for last := range instances {
		db.Exec(t, setRegisterZero, last)
		for i, instance := range instances {
			if i != last {
				instance.catchUp()
			}
		}
		here.misses(`["api"]`, "api")
		instances[last].catchUp()
		here.confirms(`["api"]`, "api")
	}
}

func TestWaitForAReloadingSubscriberFailsAtOnce(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	here, there := serveWaits(t, db), serveWaits(t, db)
	db.Exec(t, setRegisterZero, 1)
	a := there.join("a", "")
	db.Exec(t, "DROP TABLE events;"+registerSchema)
	rig.Eventually(t, "a is told to reload", func() bool {
		status, _ := a.fetch()
		return status == http.StatusGone
	})
	there.cannotComplete(`["a"]`, "a")
	here.cannotComplete(`["a"]`, "a")
	here.misses(`"all"`, "a") // it may not have heard, and its lease runs on
	a.cursor = api.CursorNow
	a.catchUp()
	here.confirms(`["a"]`, "a")
}

func TestWaitIsNotConfirmedByACursorFromLostHistory(t *testing.T) {
	t.Parallel()
	db := pgtest.NewServer(t, pgtest.Options{}).Database(t)
	db.Exec(t, registerSchema+"; INSERT INTO events (value) VALUES (1)")
	backup, err := db.Server.Backup()
	pgtest.Must(t, err)
	s := serveWaits(t, db, "--lease", "1s", "--poll", "100ms")
	db.Exec(t, "INSERT INTO events (value) SELECT generate_series(2, 100)")
	a := s.join("a", "")

	pgtest.Must(t, db.Server.Restore(backup))
	db.Exec(t, setRegisterZero, -1)
	rig.Eventually(t, "a wait passes without it", func() bool {
		body := a.ack(a.cursor).body
		got := s.wait(`"all"`, 100*time.Millisecond)
		if len(got.Confirmed) > 0 {
			t.Fatalf("confirmed %v after /ack answered %s", got.Confirmed, body)
		}
		return got.status == http.StatusOK
	})
}

func TestWaitPassesWhileAStrangerHoldsALowerID(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	here, there := serveWaits(t, db), serveWaits(t, db)
	near, far := here.cache("near"), there.cache("far")
	stranger := db.Connect(t)
	pgtest.Exec(t, stranger, "BEGIN; INSERT INTO events (value) VALUES (2)")

	here.connect(t, waitAllOption).set(t, 1)
	near.mustHold(t, 1)
	far.mustHold(t, 1)
	here.confirms(`"all"`, "far", "near")

	pgtest.Exec(t, stranger, "COMMIT") // a late row is waited for like any other
	far.pause.Store(int64(50 * time.Millisecond))
	here.confirms(`"all"`, "far", "near")
	far.mustHold(t, 2)
}

func TestCommitWakesEverySidecarAndCursorsArePortable(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	sidecars := []*waitSidecar{serveWaits(t, db), serveWaits(t, db), serveWaits(t, db)}
	var caches []*registerCache
	for _, s := range sidecars {
		caches = append(caches, s.cache(""))
	}
	nomad := sidecars[0].join("nomad", "")
	for i, s := range sidecars {
		value, began := int64(i+1), time.Now()
		s.connect(t, "").set(t, value)
		for _, c := range caches {
			rig.Eventually(t, "the write arrives", func() bool { return c.registers[0].Load() == value })
		}
		if took := time.Since(began); took > 3*time.Second {
			t.Errorf("the write took %v to arrive, as if a long poll had to end first", took)
		}

		nomad.at = sidecars[(i+1)%len(sidecars)]
		if _, batch := nomad.fetch(); len(batch.Events) != 1 || batch.Events[0].ID != value {
			t.Fatalf("on another sidecar the cursor gave %+v", batch)
		}
		nomad.catchUp()
		s.confirms(`"all"`, "nomad") // its lease at the sidecar that it left has minutes to run
	}
}

func TestSyncToMakesTheReaderWait(t *testing.T) {
	t.Parallel()
	db := registerDatabase(t)
	here, there := serveWaits(t, db), serveWaits(t, db)
	cache, writer, own := there.cache("reader"), db.Connect(t), quietClient(t, here.URL())
	for value := range int64(20) {
		pgtest.Exec(t, writer, setRegisterZero, value)
		if value%2 == 0 {
			written, err := own.Now(t.Context(), "events")
			pgtest.Must(t, err)
			pgtest.Must(t, cache.SyncTo(t.Context(), written))
		} else {
			pgtest.Must(t, cache.Sync(t.Context()))
		}
		cache.mustHold(t, value)
	}
}

func TestWaitOnAFeedThatIsNotServedSaysSo(t *testing.T) {
	t.Parallel()
	s := serveWaits(t, registerDatabase(t), "--poll", "100ms")
	s.join("a", "")
	s.exec("DROP TABLE events")
	s.awaitState(api.StateWaiting)
	if got := s.wait(`"all"`, rig.Patience); got.Error.Code != api.CodeUnavailable {
		t.Fatalf("the wait gave %+v", got)
	}
}

// The other routes look again before they refuse, and so must a wait.
func TestWaitOutlastsAFeedThatIsAboutToBeServed(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		schema string
		before api.State
		repair string
	}{
		"table just made":  {"", api.StateWaiting, registerSchema},
		"premise just met": {registerSchema + "; ALTER SEQUENCE events_id_seq CACHE 10", api.StateRefused, "ALTER SEQUENCE events_id_seq CACHE 1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &waitSidecar{newSite(t, test.schema).launch("--lease", "1s")}
			s.awaitLog("feed is not served")
			s.awaitState(test.before)
			s.exec(test.repair)
			s.confirms(`"all"`)
		})
	}
	t.Run("still starting", func(t *testing.T) {
		t.Parallel()
		s := &waitSidecar{newSite(t, eventsTable)}
		s.holder() // below a committed row, it draws the start out
		s.insert(1)
		s.launch("--lease", "1s")
		s.confirms(`"all"`)
	})
}
