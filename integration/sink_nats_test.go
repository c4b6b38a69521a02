//go:build slow || integration

package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// testStream is the stream EVENTS.
type testStream struct {
	t *testing.T
	*rig.Server
	api jetstream.JetStream
}

func streamOn(t *testing.T, server *rig.Server, options ...nats.Option) testStream {
	t.Helper()
	conn, err := nats.Connect(server.Addr, append(options, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))...)
	pgtest.Must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	pgtest.Must(t, err)
	return testStream{t, server, js}
}

func newTestStream(t *testing.T) testStream { return streamOn(t, rig.NewNATS(t, 1)[0]) }

func busAt(addr, feed, subject, more string) string {
	return fmt.Sprintf("--sinks={name: bus, feed: %s, nats: {url: 'nats://%s', stream: EVENTS, subject: '%s'}, %s}", feed, addr, subject, more)
}

// read returns the events in the stream, and their subjects. It fails the test if one is there twice.
func (s testStream) read() (ids idset.Set, subjects []string) {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Second)
	defer cancel()
	consumer, err := s.api.CreateConsumer(ctx, "EVENTS", jetstream.ConsumerConfig{FilterSubject: "events.>", AckPolicy: jetstream.AckNonePolicy})
	if err != nil || consumer.CachedInfo().NumPending == 0 {
		return ids, nil
	}
	batch, err := consumer.Fetch(int(consumer.CachedInfo().NumPending), jetstream.FetchMaxWait(10*time.Second))
	if err != nil {
		return ids, nil
	}
	for message := range batch.Messages() {
		var event api.Event
		if pgtest.Must(s.t, json.Unmarshal(message.Data(), &event)); ids.Contains(event.ID) {
			s.t.Fatalf("event %d is in the stream twice", event.ID)
		}
		ids, subjects = ids.Union(idset.Of(event.ID)), append(subjects, message.Subject())
	}
	return ids, subjects
}

func (s testStream) await(want string) (subjects []string) {
	s.t.Helper()
	var got idset.Set
	defer func() {
		if s.t.Failed() {
			s.t.Logf("the stream has %s", got)
		}
	}()
	rig.Eventually(s.t, "the stream has "+want, func() bool { got, subjects = s.read(); return got.String() == want })
	return subjects
}

func TestJetStreamGetsEachEventOnce(t *testing.T) {
	t.Parallel()
	stream := newTestStream(t)
	// No deduplication could help with so short a window.
	_, err := stream.api.CreateStream(t.Context(), jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"events.>"}, Duplicates: 100 * time.Millisecond})
	pgtest.Must(t, err)
	s := newSite(t, eventsTable).setup()
	s.insert(2500)
	end := s.holder()
	s.insert(1)
	s.serve(shortLease, busAt(stream.Addr, "events", "events.rows", ""))
	stream.await("1-2500,2502")
	end("COMMIT")
	stream.await("1-2502")

	// The sidecar dies with the database's cursor far behind the stream's.
	s.Kill()
	s.exec(`UPDATE gapless.consumers SET cursor = 'oldest'`)
	s.insert(10)
	s.restart()
	stream.await("1-2512")

	stream.Kill()
	s.insert(10)
	s.awaitProblem("bus", "NATS")
	pgtest.Must(t, stream.Restart())
	stream.await("1-2522")

	s.awaitWaitable("bus")
	conn := s.waiting("bus")
	pgtest.Exec(t, conn.Conn, `INSERT INTO events DEFAULT VALUES`)
	if ids, _ := stream.read(); !ids.Contains(2523) || conn.warned() != "" {
		t.Fatalf("after a commit that waited, the stream has %s", ids)
	}
}

func TestJetStreamFencesABatchThatArrivesLate(t *testing.T) {
	t.Parallel()
	stream := newTestStream(t)
	link := rig.NewLink(t, stream.Addr)
	first := newSite(t, eventsTable).setup().serve(shortLease, busAt(link.Addr(), "events", "events.rows", ""))
	first.insert(1)
	stream.await("1")
	first.awaitWaitable("bus")
	second := first.another(shortLease, busAt(stream.Addr, "events", "events.rows", ""))

	link.Stall()
	first.insert(3)
	first.refusal(first.call("POST", "/v1/feeds/events/wait", `{"for": ["bus"], "timeout": "500ms"}`), api.CodeWaitTimeout)
	first.Kill()
	stream.await("1-4")
	arrived := make(chan *nats.Msg, 10)
	_, err := stream.api.Conn().ChanSubscribe("gapless.cursor.>", arrived)
	pgtest.Must(t, err)
	pgtest.Must(t, stream.api.Conn().Flush())
	link.Heal()
	rig.Eventually(t, "the old batch has arrived", func() bool { return len(arrived) > 0 })
	second.insert(1)
	stream.await("1-5")
}

func TestSubjectsKeepTextInOneToken(t *testing.T) {
	t.Parallel()
	stream := newTestStream(t)
	s := newTrackedSite(t, shopSchema, "users --scope tenant_id", busAt(stream.Addr, changesFeed, "events.{table}.{op}.{tenant_id}.n-{name}", ""))
	s.write(`INSERT INTO users VALUES (4, 1, E'a.b *>\r\n'), (5, NULL, ''), (6, 2, 'é%')`, `DELETE FROM users WHERE id = 4`)
	want := []string{
		"events.users.insert.1.n-a%2Eb%20%2A%3E%0D%0A", "events.users.insert.%null.n-%empty", "events.users.insert.2.n-é%25", "events.users.delete.1.n-%null",
	}
	if got := stream.await("1-4"); !slices.Equal(got, want) {
		t.Fatalf("got subjects %q, want %q", got, want)
	}

	// A migration is no reason to go on in silence.
	s.write(`ALTER TABLE users ADD age int`, `DELETE FROM users WHERE id = 5`)
	s.obey(s.awaitProblem("bus", "The sink has stopped").Problem)
	stream.await("1-5")
}

func TestASinkThatHasStoppedDoesNotPassOverIdsThatWereUsedAgain(t *testing.T) {
	t.Parallel()
	stream := newTestStream(t)
	s := newTrackedSite(t, shopSchema+eventsTable, "users", shortLease, busAt(stream.Addr, changesFeed, "events.rows", ""))
	s.setup() // so that the schema outlasts the change table
	s.write(`UPDATE users SET name = 'before'`)
	stream.await("1-3")
	s.track("users --remove")
	s.track("users")
	s.write(`DELETE FROM users WHERE id = 1`)
	stopped := s.awaitProblem("bus", "The sink has stopped")
	s.manage("consumers reset bus --to unsent", 1, "may be another event's")
	events, err := stream.api.Stream(t.Context(), "EVENTS")
	pgtest.Must(t, err)
	pgtest.Must(t, events.Purge(t.Context(), jetstream.WithPurgeSubject("events.rows")))
	s.obey(stopped.Problem)
	stream.await("1")
}

func TestJetStreamWorksThroughASmallQueue(t *testing.T) {
	t.Parallel()
	stream := newTestStream(t)
	queue, err := stream.api.CreateStream(t.Context(), jetstream.StreamConfig{
		Name: "EVENTS", Subjects: []string{"events.tea"}, Retention: jetstream.WorkQueuePolicy, MaxMsgs: 10, Discard: jetstream.DiscardNew,
	})
	pgtest.Must(t, err)
	s := newSite(t, eventsTable).setup()
	s.insert(30)
	s.serve(busAt(stream.Addr, "events", "events.{item}", ""))
	s.awaitProblem("bus", "takes no more")
	worker, err := queue.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "worker", FilterSubject: "events.>"})
	pgtest.Must(t, err)
	for want := int64(1); want <= 30; want++ {
		message, err := worker.Next(jetstream.FetchMaxWait(rig.Patience))
		pgtest.Must(t, err)
		var event api.Event
		if pgtest.Must(t, json.Unmarshal(message.Data(), &event)); event.ID != want || message.Ack() != nil {
			t.Fatalf("got event %d, want %d", event.ID, want)
		}
	}
	for settings, phrase := range map[string]string{
		"stream: OTHER, subject: events.tea":     "stream EVENTS already takes",
		"stream: NEW, subject: new, replicas: 3": "remove replicas",
	} {
		sink := fmt.Sprintf("--sinks={name: bus, feed: events, nats: {url: 'nats://%s', %s}}", stream.Addr, settings)
		administer(t, s.db.DSN(), []string{"check", "--feed", "events", sink}, 1, phrase)
	}
}

func TestJetStreamRefusesALargeEventUntilItIsSkipped(t *testing.T) {
	t.Parallel()
	stream := newTestStream(t)
	s := newSite(t, eventsTable).setup()
	s.exec(`INSERT INTO events (item) SELECT CASE WHEN n IN (40, 42) THEN repeat('x', 1100000) ELSE 'tea' END FROM generate_series(1, 100) n`)
	s.serve(shortLease, busAt(stream.Addr, "events", "events.rows", ""))
	stuck := s.awaitProblem("bus", "event 40 is refused: it has 11")
	stream.await("1-39")
	s.manage("consumers skip bus 41", 1, "held up by event 40")
	s.restart()
	s.obey(stuck.Problem)
	s.obey(s.awaitProblem("bus", "event 42 is refused").Problem)
	stream.await("1-39,41,43-100")
	s.awaitCaughtUp("bus")
}

func TestFromNowHoldsItsPlaceWhileTheDestinationIsDown(t *testing.T) {
	t.Parallel()
	stream, hook := newTestStream(t), newReceiver(t)
	stream.Kill()
	s := newSite(t, eventsTable).setup()
	s.insert(5)
	s.serve(shortLease, "--wait-timeout=1m", busAt(stream.Addr, "events", "events.rows", "from: now"), hook.sink(""))
	s.awaitProblem("bus", "cannot connect to NATS")
	s.awaitWaitable("hook")
	conn := s.waiting("all")
	if pgtest.Exec(t, conn.Conn, `INSERT INTO events DEFAULT VALUES`); conn.warned() != "" || hook.ids().String() != "1-6" {
		t.Fatalf("the webhook has %s", hook.ids())
	}
	administer(t, s.db.DSN(), []string{"prune", "events", "--through", "6"}, 0, "still needs lower ids")
	s.restart()
	pgtest.Must(t, stream.Restart())
	stream.await("6")
}

func TestJetStreamOutlivesANode(t *testing.T) {
	t.Parallel()
	nodes := rig.NewNATS(t, 3)
	s := newSite(t, eventsTable).setup().serve(shortLease, busAt(nodes[0].Addr, "events", "events.rows", ""))
	s.insert(5)
	stream := streamOn(t, nodes[1])
	stream.await("1-5")
	nodes[0].Kill() // the only one that the sink was told of
	s.insert(5)
	stream.await("1-10")
}

func TestJetStreamWithTLSAndALogin(t *testing.T) {
	t.Parallel()
	cert := pgtest.NewCertificate(t)
	server := rig.NewNATS(t, 1, "--config", saveAs(t, "nats.conf", fmt.Sprintf(`
		tls {cert_file: %q, key_file: %q, ca_file: %q, verify: true}
		authorization {users: [{user: sink, password: hunter2, permissions: {publish: ["events.tea", "gapless.cursor.>", "$JS.API.>"]}}]}`,
		cert.CertFile, cert.KeyFile, cert.CAFile)))[0]
	sink := func(password string) string {
		return fmt.Sprintf("--sinks={name: bus, feed: events, nats: {url: 'tls://sink:%s@%s', stream: EVENTS, subject: 'events.{item}', ca_file: %s, cert_file: %s, key_file: %s}}",
			password, server.Addr, cert.CAFile, cert.CertFile, cert.KeyFile)
	}
	s := newSite(t, eventsTable).setup().serve(sink("hunter2"))
	s.exec(`INSERT INTO events DEFAULT VALUES`)
	s.awaitCaughtUp("bus")
	s.exec(`INSERT INTO events (item) VALUES ('private')`)
	s.awaitProblem("bus", "lacks a permission")
	administer(t, s.db.DSN(), []string{"check", "--feed", "events", sink("hunter2")}, 0, "sink bus: ok")
	wrong := administer(t, s.db.DSN(), []string{"check", "--feed", "events", sink("hunter3")}, 1, "sink bus: refused", "Authorization")
	if shown := s.Log() + wrong.Stdout + wrong.Stderr; strings.Contains(shown, "hunter") || strings.Contains(shown, "private") {
		t.Errorf("a password or a row was shown:\n%s", shown)
	}
}
