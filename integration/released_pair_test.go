//go:build integration

package integration

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// serveWith is serve for a given gapless binary.
func (s *site) serveWith(binary string, args ...string) *site {
	s.t.Helper()
	s.Sidecar = rig.ServeCommand(s.t, rig.Command{Binary: binary, Args: append(args, "--upstream", s.db.DSN(), "--feed", "events")})
	s.awaitState(api.StateLive)
	return s
}

// runWith runs a command of a given gapless binary, which must succeed.
func (s *site) runWith(binary string, args ...string) (stdout string) {
	s.t.Helper()
	result := rig.RunCommand(s.t, rig.Command{Binary: binary, Args: append(args, "--upstream", s.db.DSN())})
	if result.Status != 0 {
		s.t.Fatalf("%s %q: %+v", binary, args, result)
	}
	return result.Stdout
}

// inBothOrders runs a test with the released binary first, and with today's first.
func inBothOrders(t *testing.T, test func(t *testing.T, first, second string)) {
	t.Parallel()
	released := rig.RequireReleased(t)
	today, err := rig.Gapless()
	pgtest.Must(t, err)
	t.Run("the release first", func(t *testing.T) { t.Parallel(); test(t, released, today) })
	t.Run("today's first", func(t *testing.T) { t.Parallel(); test(t, today, released) })
}

func mixedPair(t *testing.T, first, second, lease string) (here, there *waitSidecar) {
	t.Helper()
	db, args := registerDatabase(t), []string{"--poll=1h", "--wait-timeout=1m", "--lease=" + lease}
	return &waitSidecar{siteOn(t, db, "").serveWith(first, args...)}, &waitSidecar{siteOn(t, db, "").serveWith(second, args...)}
}

func TestWaitsCoverAMixedPair(t *testing.T) {
	inBothOrders(t, func(t *testing.T, first, second string) {
		here, there := mixedPair(t, first, second, "10m")
		near, far := here.join("near", ""), there.join("far", "")
		here.confirms(`"all"`, "far", "near")
		here.cannotComplete(`["far", "nobody"]`, "nobody")
		here.exec(setRegisterZero, 1)
		here.misses(`"all"`, "far", "near")
		near.catchUp()
		here.misses(`"all"`, "far")
		far.catchUp()
		here.confirms(`"all"`, "far", "near")

		here.call(http.MethodDelete, "/v1/feeds/events/subscribers/near", "")
		there.call(http.MethodDelete, "/v1/feeds/events/subscribers/far", "")
		cache, writer := there.cache("cache"), here.connect(t, waitAllOption)
		cache.pause.Store(int64(10 * time.Millisecond))
		for value := int64(2); value <= 20; value++ {
			writer.set(t, value)
			cache.mustHold(t, value)
		}
	})
}

func TestLeasesHoldAcrossAMixedPair(t *testing.T) {
	for name, fail := range map[string]func(*waitSidecar){
		"a silent subscriber": func(*waitSidecar) {},
		"a killed sidecar":    (*waitSidecar).Kill,
	} {
		t.Run(name, func(t *testing.T) {
			inBothOrders(t, func(t *testing.T, first, second string) {
				here, there := mixedPair(t, first, second, briefLease.String())
				writer, silent := here.connect(t, waitAllOption), there.join("silent", "")
				var ends time.Time
				rig.Eventually(t, "a lease", func() bool {
					sent := time.Now()
					_, batch := silent.fetch()
					ends = sent.Add(time.Duration(batch.LeaseMS) * time.Millisecond)
					return batch.LeaseMS > 0
				})
				fail(there)
				writer.set(t, 1)
				if early := time.Until(ends); early > 0 {
					t.Errorf("the write returned %v before the lease ended", early)
				}
			})
		})
	}
}

func TestEachVersionServesTheOthersSetup(t *testing.T) {
	inBothOrders(t, func(t *testing.T, first, second string) {
		s := newSite(t, variedEvents)
		s.runWith(first, "setup", "--feed", "events")
		if report := s.runWith(second, "check", "--feed", "events"); !strings.Contains(report, "pruning is recorded exactly") {
			t.Errorf("check says:\n%s", report)
		}
		s.serveWith(second).insert(6)
		behind, past := s.at(2), s.at(4)
		s.exec("DELETE FROM events WHERE id = 4") // only its record can show this
		behind.expectReload(api.ReasonPruned)
		past.expect("5-6")

		for _, binary := range []string{second, first} {
			s.runWith(binary, "setup", "--feed", "events")
			s.runWith(binary, "prune", "events", "--through=6")
		}
		pgtest.Exec(t, s.proxied("writer"), "INSERT INTO events DEFAULT VALUES")
		past.expect("7")
		wantAnswer(t, s.db, "SELECT version FROM gapless.version", "1")

		s.runWith(second, "setup", "--feed", "events", "--remove")
		wantAnswer(t, s.db, "SELECT count(*) FROM pg_namespace WHERE nspname = 'gapless'", "0")
	})
}

func TestEachVersionResumesTheOthersCursorFile(t *testing.T) {
	inBothOrders(t, func(t *testing.T, first, second string) {
		s, file := newSite(t, variedEvents), filepath.Join(t.TempDir(), "cursor")
		for i, binary := range []string{first, second} {
			s.serveWith(binary).insert(2)
			tail := rig.Spawn(t, rig.Command{Binary: binary, Args: []string{"tail", "events", "--url", s.URL(), "--from=oldest", "--cursor-file", file}})
			want := []int64{int64(2*i + 1), int64(2*i + 2)}
			if got := (tailed{T: t}).awaitID(tail, want[1]); !slices.Equal(got, want) {
				t.Errorf("tail printed %v, want %v", got, want)
			}
			pgtest.Must(t, tail.Stop())
			pgtest.Must(t, s.Stop())
		}
	})
}

func TestConsumersComeWithAnUpgradeOfTheReleasedSchema(t *testing.T) {
	t.Parallel()
	released := rig.RequireReleased(t)
	s := newSite(t, eventsTable)
	s.runWith(released, "setup", "--feed", "events")
	s.serve().insert(3)
	old := siteOn(t, s.db, "").serveWith(released)
	follower := old.at(1)
	s.refusal(s.tryHold("a"), api.CodeNotSetUp)
	s.setup().leaveJobAt(2)
	follower.expect("2-3")

	s.exec(`CREATE TABLE others (id bigserial PRIMARY KEY)`)
	s.runWith(released, "setup", "--feed", "events", "--feed", "others")
	s.runWith(released, "setup", "--feed", "others", "--remove")
	wantAnswer(t, s.db, `SELECT name FROM gapless.consumers`, "job")
	s.runWith(released, "setup", "--feed", "events", "--remove")
	wantAnswer(t, s.db, `SELECT count(*) FROM pg_namespace WHERE nspname = 'gapless'`, "0")
}
