package proxy_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/proxy"
	"github.com/gapless-feed/gapless/tracker"
)

// recorder is a Sink and a Commits that writes down what it is told.
type recorder struct {
	mu    sync.Mutex
	lines []string
	// open has the transactions that are owed an end.
	open map[tracker.TxnID]bool
	// faults lists what no sink should ever hear.
	faults  []string
	ended   map[tracker.TxnID]bool
	session *tracker.Session
	await   func(context.Context) error
	onSight func(tracker.Observation)
	log     strings.Builder
}

func (r *recorder) Observe(o tracker.Observation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.onSight != nil {
		r.onSight(o)
	}
	isEnd := o.Kind == tracker.Ended || o.Kind == tracker.Abandoned
	if r.ended[o.Txn] || isEnd && !r.open[o.Txn] {
		r.faults = append(r.faults, fmt.Sprintf("%+v is of a transaction that is not open", o))
	}
	r.session, r.open[o.Txn], r.ended[o.Txn] = o.Session, !isEnd, isEnd
	ids := idset.FromRanges(o.IDs).String()
	r.lines = append(r.lines, map[tracker.Kind]string{
		tracker.Returned: "returned " + ids, tracker.Noticed: "noticed " + ids, tracker.Counted: fmt.Sprint("counted ", o.Rows),
		tracker.Ended: "ended", tracker.Abandoned: "abandoned",
	}[o.Kind])
}

func (r *recorder) Wrote(*tracker.Session) { r.locked(func() { r.lines = append(r.lines, "wrote") }) }

func (r *recorder) Await(ctx context.Context, _ *tracker.Session, audience api.Audience) error {
	var await func(context.Context) error
	r.locked(func() { r.lines, await = append(r.lines, "await "+audience.String()), r.await })
	if await == nil {
		return nil
	}
	return await(ctx)
}

func (r *recorder) Write(line []byte) (int, error) {
	r.locked(func() { r.log.Write(line) })
	return len(line), nil
}

func (r *recorder) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

// take returns what was heard since the last call.
func (r *recorder) take() (heard string) {
	r.locked(func() { heard, r.lines = strings.Join(r.lines, ", "), nil })
	return heard
}

func (r *recorder) has(line string) (found bool) {
	r.locked(func() { found = slices.Contains(r.lines, line) })
	return found
}

func (r *recorder) logged() (log string) {
	r.locked(func() { log = r.log.String() })
	return log
}

// stack is a proxy in front of a database.
type stack struct {
	*recorder
	tb     testing.TB
	engine engine
	// trust is for clients, if the engine has them use TLS.
	trust   *tls.Config
	db      *pgtest.DB
	proxy   *proxy.Proxy
	addr    string
	metrics *prometheus.Registry
}

// serve starts a proxy that watches nothing.
func serve(tb testing.TB, e engine, options proxy.Options, hooks ...func(*proxy.Proxy)) *stack {
	tb.Helper()
	s := &stack{
		tb: tb, engine: e, metrics: prometheus.NewRegistry(),
		recorder: &recorder{open: map[tracker.TxnID]bool{}, ended: map[tracker.TxnID]bool{}},
	}
	options.Commits, options.Metrics, options.Logger = s.recorder, s.metrics, slog.New(slog.NewTextHandler(s.recorder, nil))
	options.Upstream = requiring(e.serverTLS(), options.Upstream)
	if e.clientTLS() {
		certificate := pgtest.NewCertificate(tb)
		options.TLS, s.trust = presenting(certificate), trusting(certificate)
	}
	var err error
	s.proxy, err = proxy.New(options)
	pgtest.Must(tb, err)
	if e.onGoroutines() {
		s.proxy.UseGoroutines()
	}
	for _, hook := range hooks {
		hook(s.proxy)
	}
	s.addr = s.listen("tcp", "127.0.0.1:0")
	tb.Cleanup(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = s.proxy.Shutdown(ctx)
		s.awaitConnections(0)
		for txn, open := range s.open {
			if open {
				tb.Errorf("transaction %d was never closed", txn)
			}
		}
		if tb.Failed() {
			tb.Log(s.logged())
		}
		for _, fault := range s.faults {
			tb.Error(fault)
		}
	})
	return s
}

func (s *stack) listen(network, address string) string {
	listener, err := net.Listen(network, address)
	pgtest.Must(s.tb, err)
	go func() { _ = s.proxy.Serve(listener) }()
	return listener.Addr().String()
}

const schema = `
	CREATE TABLE events (item text, id bigserial PRIMARY KEY);
	CREATE TABLE other (id serial PRIMARY KEY, n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
	CREATE FUNCTION add_event() RETURNS void LANGUAGE sql AS 'INSERT INTO events DEFAULT VALUES'`

// newStack makes a database with the schema above and watches its table events.
func newStack(tb testing.TB, e engine, options proxy.Options) *stack {
	tb.Helper()
	return stackOn(tb, e.database(tb), e, options)
}

func stackOn(tb testing.TB, db *pgtest.DB, e engine, options proxy.Options) *stack {
	tb.Helper()
	db.Exec(tb, schema)
	options.Upstream = db.DSN()
	s := serve(tb, e, options)
	s.db = db
	s.watch("events", 2)
	return s
}

func (s *stack) watch(table string, idColumn int16) {
	conn := s.db.Connect(s.tb)
	oid := pgtest.Value[uint32](s.tb, conn, "SELECT $1::text::regclass::oid", table)
	pgtest.Must(s.tb, conn.Close(context.Background()))
	s.proxy.SetWatch(proxy.Watch{AskForNotices: true, Tables: []proxy.Table{{
		Database: s.db.Name, Sink: s.recorder,
		Relations: []proxy.Relation{{Schema: "public", Name: table, OID: oid, IDColumn: idColumn}},
	}}})
}

func (s *stack) dsn() string { return requiring(s.engine.clientTLS(), s.db.DSNAt(s.addr)) }

func (s *stack) connect() *pgx.Conn { return pgtest.Connect(s.tb, s.dsn()) }

// heard checks what the recorder was told since the last check.
func (s *stack) heard(want string) {
	s.tb.Helper()
	equal(s.tb, "heard", s.take(), want)
}

// metric returns the value of a gauge or a counter, with a label's value if it has one.
func (s *stack) metric(name, label string) float64 {
	families, err := s.metrics.Gather()
	pgtest.Must(s.tb, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == "gapless_proxy_"+name && (label == "" || m.GetLabel()[0].GetValue() == label) {
				return m.GetGauge().GetValue() + m.GetCounter().GetValue()
			}
		}
	}
	s.tb.Fatalf("no metric %s{%s}", name, label)
	return 0
}

func (s *stack) awaitConnections(n float64) {
	s.tb.Helper()
	rig.Eventually(s.tb, fmt.Sprint(n, " connections"), func() bool { return s.metric("connections", "") == n })
}

func equal[T comparable](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if got != want {
		tb.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func contains(tb testing.TB, text, want string) {
	tb.Helper()
	if !strings.Contains(text, want) {
		tb.Errorf("%q is not in %q", want, text)
	}
}
