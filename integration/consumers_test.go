//go:build slow || integration

package integration

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const jobPath = "/v1/feeds/events/consumers/job/"

func (s *site) tryHold(holder string, header ...string) reply {
	return s.call("POST", jobPath+"hold", fmt.Sprintf(`{"holder": %q}`, holder), header...)
}

func (s *site) mustHold(holder string) api.Hold {
	s.t.Helper()
	return decodeReply[api.Hold](s.t, s.tryHold(holder), http.StatusOK)
}

func (s *site) advance(route string, epoch, step int64, cursor string) reply {
	return s.call("POST", jobPath+route, fmt.Sprintf(`{"epoch": %d, "step": %d, "cursor": %q}`, epoch, step, cursor))
}

// leaveJobAt leaves the consumer with a cursor that holds the first n rows.
func (s *site) leaveJobAt(n int) {
	s.t.Helper()
	decodeReply[api.Advanced](s.t, s.advance("release", s.mustHold("a").Epoch, 0, s.at(n).cursor), http.StatusOK)
}

func TestConsumerHasOneHolderAndFencesTheLast(t *testing.T) {
	t.Parallel()
	here := newSite(t, eventsTable).serve(shortLease)
	here.refusal(here.tryHold("a"), api.CodeNotSetUp)
	here.setup().insert(5)
	there := here.another(shortLease)
	one, two, three := there.at(1).cursor, there.at(2).cursor, there.at(3).cursor

	var racing sync.WaitGroup
	answers := make([]reply, 20)
	for i := range answers {
		racing.Go(func() { answers[i] = []*site{here, there}[i%2].tryHold(fmt.Sprint("racer ", i)) })
	}
	racing.Wait()
	var first api.Hold
	for _, answer := range answers {
		if answer.status != http.StatusOK || first.Epoch != 0 {
			here.refusal(answer, api.CodeHeld)
		} else if first = decodeReply[api.Hold](t, answer, http.StatusOK); first.Cursor != "" || first.HoldMS != 2000 {
			t.Fatalf("a new consumer is %+v", first)
		}
	}
	decodeReply[api.Advanced](t, there.advance("advance", first.Epoch, 2, two), http.StatusOK)
	decodeReply[api.Advanced](t, here.advance("advance", first.Epoch, 1, one), http.StatusOK) // it was delayed on its way
	here.refusal(here.advance("advance", first.Epoch, 3, "garbage"), api.CodeBadCursor)

	var taken reply
	rig.Eventually(t, "the hold runs out", func() bool { taken = there.tryHold("b"); return taken.status == http.StatusOK })
	second := decodeReply[api.Hold](t, taken, http.StatusOK)
	if second.Epoch <= first.Epoch || second.Cursor != two {
		t.Fatalf("after %+v came %+v", first, second)
	}
	here.refusal(here.advance("advance", first.Epoch, 9, three), api.CodeDeposed)
	here.refusal(here.advance("release", first.Epoch, 9, ""), api.CodeDeposed)
	decodeReply[api.Advanced](t, here.advance("release", second.Epoch, 0, ""), http.StatusOK)
	here.refusal(here.advance("advance", second.Epoch, 0, three), api.CodeDeposed)

	// The consumer follows its table through a rename, and its epochs rise even through a drop.
	here.exec(`CREATE SCHEMA moved; ALTER TABLE events SET SCHEMA moved`)
	moved := here.another("--config", saveAs(t, "gapless.yaml", "feeds: [{table: moved.events, name: events}]"))
	third := moved.mustHold("c")
	moved.manage("consumers drop job", 0, "still running")
	moved.refusal(moved.advance("advance", third.Epoch, 0, ""), api.CodeDeposed)
	if again := moved.mustHold("c"); third.Cursor != two || again.Cursor != "" || again.Epoch <= third.Epoch {
		t.Fatalf("after the rename it was %+v, and after the drop %+v", third, again)
	}
}

func TestPruningWaitsForConsumers(t *testing.T) {
	t.Parallel()
	s := newSite(t, `CREATE TABLE events (id bigserial PRIMARY KEY, item text, created_at timestamptz DEFAULT now() - interval '1 day')`).setup().serve()
	s.insert(20)
	prune := func(flags string, phrases ...string) {
		t.Helper()
		administer(t, s.db.DSN(), strings.Fields("prune events "+flags), 0, phrases...)
	}
	s.mustHold("a")
	prune("--through 20", "deleted 0 rows", "consumer job still needs")
	s.leaveJobAt(4)
	prune("--older-than 1h --dry-run", "would delete 4 rows", "consumer job still needs")
	prune("--through 20 --batch 3", "deleted 4 rows, through id 4", "gapless consumers drop job")

	s.leaveJobAt(4)
	pgtest.Must(t, s.Restart("--retain=2s"))
	rig.Eventually(t, "retain has come up to the consumer", func() bool { return s.tableIDs().Min() >= 9 })
	s.insert(1) // so that there is another round
	s.awaitOpen(21, "")
	s.awaitMetric(`gapless_consumer_idle_seconds{consumer="job",feed="events"}`, func(idle float64) bool { return idle > 3 })
	if ids := s.tableIDs().String(); ids != "9-21" {
		t.Fatalf("retain left %s", ids)
	}
	s.manage("consumers", 0, "job", "none for", "13 ids", "id 9")
	administer(t, s.db.DSN(), []string{"consumers", "list", "--feed", "events"}, 0, "public.events", "id 9")

	prune("--through 12 --force", "deleted 4 rows")
	s.manage("tail events --consumer job", 1, "gapless consumers reset job")
	s.awaitProblem("job", "gapless consumers reset")
	administer(t, s.db.DSN(), []string{"consumers", "drop", "job"}, 0, "dropped")
	rig.Eventually(t, "retain goes on", func() bool { return s.tableIDs().Min() == 21 })
	s.manage("consumers reset job", 1, "no consumer")
}

// replica is a Go consumer that notes what it applies.
type replica struct {
	*client.Subscription
	mu     sync.Mutex
	ids    idset.Set
	epoch  int64
	loads  int
	during func(context.Context) error
}

func startReplica(t *testing.T, url string, loads bool, options client.Options) *replica {
	r := &replica{}
	handler := client.Handler{Apply: func(ctx context.Context, batch client.Batch) error {
		r.mu.Lock()
		during := r.during
		r.mu.Unlock()
		if during != nil && len(batch.Events) > 0 {
			if err := during(ctx); err != nil {
				return err
			}
		}
		r.with(func() {
			for _, event := range batch.Events {
				r.ids, r.epoch = r.ids.Union(idset.Of(event.ID)), batch.Epoch
			}
		})
		return nil
	}}
	if loads {
		handler.LoadSnapshot = func(_ context.Context, rows iter.Seq2[client.Row, error]) error {
			for range rows {
				continue
			}
			r.with(func() { r.loads++ })
			return nil
		}
	}
	options.Consumer = "job"
	var err error
	r.Subscription, err = quietClient(t, url).Subscribe("events", handler, options)
	pgtest.Must(t, err)
	go r.Run(t.Context())
	t.Cleanup(func() { r.Close() })
	return r
}

func (r *replica) with(f func()) { r.mu.Lock(); defer r.mu.Unlock(); f() }

func (r *replica) await(t *testing.T, want string) (epoch int64) {
	t.Helper()
	rig.Eventually(t, "the replica has "+want, func() (has bool) {
		r.with(func() { has, epoch = r.ids.String() == want, r.epoch })
		return has
	})
	return epoch
}

func TestGoConsumerFailsOver(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).setup().serve(shortLease)
	s.insert(2)
	link := rig.NewLink(t, s.HTTPAddr)
	first := startReplica(t, "http://"+link.Addr(), false, client.Options{FromNow: true})
	pgtest.Must(t, first.Sync(t.Context()))
	second := startReplica(t, s.URL(), false, client.Options{Name: "job"})
	end := s.holder()
	s.insert(1)
	firstEpoch := first.await(t, "4")
	s.awaitCaughtUp("job")
	if !errors.Is(second.Fresh(), client.ErrStale) {
		t.Error("a replica that stands by is fresh")
	}

	// A handler that takes longer than a hold keeps it, until it is cut off.
	entered, lost := make(chan struct{}), make(chan error, 1)
	first.with(func() {
		first.during = func(ctx context.Context) error {
			close(entered)
			<-ctx.Done()
			lost <- context.Cause(ctx)
			return ctx.Err()
		}
	})
	s.insert(1)
	<-entered
	conn := s.db.Connect(t)
	since := pgtest.Value[string](t, conn, `SELECT held_until::text FROM gapless.consumers`)
	rig.Eventually(t, "a whole hold has passed", func() bool {
		return pgtest.Value[bool](t, conn, `SELECT now() > $1::text::timestamptz + '0.5s'`, since)
	})
	if c := s.status().Consumers[0]; c.Epoch != firstEpoch || c.Holder == "" {
		t.Fatalf("a slow handler lost its hold: %+v", c)
	}
	first.with(func() { first.during = nil })
	link.Cut()
	end("COMMIT")
	if epoch := second.await(t, "3,5"); epoch <= firstEpoch || len(lost) == 0 || !errors.Is(<-lost, client.ErrDeposed) {
		t.Fatalf("epoch %d followed %d, or the first handler had not been stopped", epoch, firstEpoch)
	}
	s.awaitWaitable("job")

	link.Heal()
	pgtest.Must(t, second.Close())
	s.insert(1)
	first.await(t, "4,6")
	s.manage("consumers reset job --to oldest", 0)
	first.await(t, "1-6")
}

func TestGoConsumerLoadsOnlyWhenItMust(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).setup().serve()
	for i, step := range []struct {
		before string
		loads  int
	}{{"SELECT", 1}, {"SELECT", 0}, {"DELETE FROM events", 1}} {
		s.insert(1)
		s.exec(step.before)
		r := startReplica(t, s.URL(), true, client.Options{})
		pgtest.Must(t, r.Sync(t.Context()))
		if pgtest.Must(t, r.Close()); r.loads != step.loads || r.ids.Count() != int64(1-step.loads) {
			t.Fatalf("run %d loaded %d times and applied %q", i, r.loads, r.ids)
		}
	}
}

func TestTailExecAdvancesOnSuccess(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).setup().serve(shortLease)
	dir := t.TempDir()
	file := func(name string) string { text, _ := os.ReadFile(filepath.Join(dir, name)); return string(text) }
	tail := func(command string) *rig.Process {
		return rig.Spawn(t, rig.Command{Dir: dir, Args: []string{"tail", "events", "--url", s.URL(), "--consumer", "job", "--exec", command}})
	}
	const lines = `{"id":1,"row":{"id": 1, "item": "$(tea)"}}` + "\n" + `{"id":2,"row":{"id": 2, "item": "jam"}}` + "\n"
	s.exec(`INSERT INTO events (item) VALUES ('$(tea)'), ('jam')`)
	if status := tail("./no-such-program").Status(); status != 1 {
		t.Fatalf("a missing program gave status %d", status)
	}
	first := tail(`cat >> tried; test -e allowed && echo $GAPLESS_EPOCH > epoch`)
	rig.Eventually(t, "the batch comes again", func() bool { return strings.HasPrefix(file("tried"), lines+lines) })
	s.awaitProblem("job", "its handler fails")
	pgtest.Must(t, os.WriteFile(filepath.Join(dir, "allowed"), nil, 0o600))
	if c := s.awaitCaughtUp("job"); file("epoch") != fmt.Sprintln(c.Epoch) {
		t.Fatalf("the command saw epoch %q, and the status has %d", file("epoch"), c.Epoch)
	}

	// One that was paused past its hold runs nothing for what it has missed.
	tried := file("tried")
	first.Signal(syscall.SIGSTOP)
	s.insert(1)
	second := tail(`cat >> done`)
	rig.Eventually(t, "the other takes over", func() bool { return strings.HasPrefix(file("done"), `{"id":3,`) })
	s.awaitCaughtUp("job")
	first.Signal(syscall.SIGCONT)
	rig.Eventually(t, "the first notices", func() bool { return strings.Contains(first.Stderr(), "lost the consumer") })
	pgtest.Must(t, errors.Join(first.Stop(), second.Stop()))
	if file("tried") != tried || strings.Count(file("done"), "\n") != 1 {
		t.Fatalf("the first got %q, and the second %q", file("tried")[len(tried):], file("done"))
	}
	s.manage("consumers reset job --to now", 0)
	s.manage("consumers reset job --to unsent", 1, "only a sink")
}

func TestConsumersKeepToTheirTokens(t *testing.T) {
	t.Parallel()
	args := []string{shortLease}
	for name, can := range map[string]string{"own": "read, wait", "other": "read, wait", "reader": "read", "admin": "admin"} {
		args = append(args, fmt.Sprintf("--tokens={name: %s, file: %s, can: [%s]}", name, saveAs(t, name, name), can))
	}
	s := newSite(t, eventsTable).setup().launch(append(args, newReceiver(t).sink(""))...)
	as := func(token string) []string { return []string{"Authorization", "Bearer " + token} }
	s.awaitLog("holding the sink")
	held := decodeReply[api.Hold](t, s.tryHold("a", as("own")...), http.StatusOK)
	release := fmt.Sprintf(`{"epoch": %d}`, held.Epoch)
	s.refusal(s.tryHold("a", as("reader")...), api.CodeForbidden)
	s.refusal(s.tryHold("a", as("other")...), api.CodeForbidden)
	s.refusal(s.call("POST", jobPath+"release", release, as("other")...), api.CodeDeposed)
	s.refusal(s.call("POST", jobPath+"reset", "", as("own")...), api.CodeForbidden)
	s.refusal(s.call("DELETE", strings.TrimSuffix(jobPath, "/"), "", as("own")...), api.CodeForbidden)
	s.refusal(s.call("POST", "/v1/feeds/events/consumers/hook/hold", `{"holder": "a"}`, as("admin")...), api.CodeForbidden)

	follower := launchFollower(t, s.db, s.URL(), append(args, "--follow-token=admin")...)
	rig.Eventually(t, "the token is the same through a follower", func() bool {
		return follower.call("POST", jobPath+"release", release, as("own")...).status == http.StatusOK
	})
	follower.manage("consumers reset job --token admin", 0)
	decodeReply[api.Hold](t, s.tryHold("b", as("other")...), http.StatusOK)
}

func TestConsumersNeedTheReadersGrant(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable)
	role := s.db.Name + "_sidecar"
	s.exec(fmt.Sprintf(`CREATE ROLE %s LOGIN PASSWORD 'p'; GRANT SELECT ON events, events_id_seq TO %[1]s; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC`, role))
	s.setup().serve("--upstream", s.db.DSN()+"&password=p&user="+role)
	if refusal := s.refusal(s.tryHold("a"), api.CodeNotSetUp); !strings.Contains(refusal.Message, "--reader") {
		t.Fatal(refusal)
	}
	administer(t, s.db.DSN(), []string{"setup", "--feed", "events", "--reader", role}, 0)
	s.mustHold("a")
	administer(t, s.db.DSN(), []string{"setup", "--feed", "events", "--remove"}, 0)
	wantAnswer(t, s.db, `SELECT (to_regnamespace('gapless') IS NULL)::text`, "true")
}
