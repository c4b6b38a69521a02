package conformance_test

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/internal/testkit/sdks"
	suite "github.com/gapless-feed/gapless/sdk/conformance"
)

const (
	changes = "gapless.changes"
	schema  = `
		CREATE TABLE users (id bigint PRIMARY KEY, tenant_id int NOT NULL, name text NOT NULL, balance numeric NOT NULL);
		CREATE TABLE teams (LIKE users INCLUDING ALL);
		INSERT INTO users VALUES (1, 1, 'ann', 10), (2, 2, 'bob', 20);
		INSERT INTO teams VALUES (1, 1, 'red', 30)`
)

var bothTables = []string{"users", "teams"}

// stage is a database with two tracked tables, and a way to start sidecars and one client's drivers.
type stage struct {
	t       *testing.T
	db      *pgtest.DB
	conn    *pgx.Conn
	command []string
}

func newStage(t *testing.T, command []string) *stage {
	s := &stage{t: t, db: pgtest.Database(t), command: command}
	s.conn = s.db.Connect(t)
	s.exec(schema)
	rig.Administer(t, s.db.DSN(), "track", "users", "teams", "--scope", "tenant_id")
	return s
}

// serve has a short lease, since scenarios wait for it to run out, and never gives up on a wait.
func (s *stage) serve(args ...string) *rig.Sidecar {
	s.t.Helper()
	return rig.Serve(s.t, append([]string{"--upstream", s.db.DSN(), "--feed", changes, "--lease", "2s", "--wait-timeout", "1m"}, args...)...)
}

// exec writes straight to PostgreSQL.
func (s *stage) exec(sql string, args ...any) {
	s.t.Helper()
	pgtest.Exec(s.t, s.conn, sql, args...)
}

// waitingWriter connects through the sidecar. Each of its commits returns once every named client has it or has no lease.
func (s *stage) waitingWriter(sidecar *rig.Sidecar) *pgx.Conn {
	s.t.Helper()
	config, err := pgx.ParseConfig(s.db.DSNAt(sidecar.ProxyAddr) + "&options=-cgapless.wait%3Dall")
	pgtest.Must(s.t, err)
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { s.t.Errorf("the wait did not pass: %s", n.Message) }
	conn, err := pgx.ConnectConfig(s.t.Context(), config)
	pgtest.Must(s.t, err)
	s.t.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	return conn
}

type tables = map[string][]suite.Row

// rows reads the database's own answer.
func (s *stage) rows(table, where string) []suite.Row {
	s.t.Helper()
	rows, _ := s.conn.Query(s.t.Context(), fmt.Sprintf(`SELECT id::text, name, balance::text FROM %s WHERE %s`, table, where))
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[suite.Row])
	pgtest.Must(s.t, err)
	return all
}

func (s *stage) tables() tables {
	s.t.Helper()
	return tables{"users": s.rows("users", "true"), "teams": s.rows("teams", "true")}
}

func byID(a, b suite.Row) int { return cmp.Compare(a.ID, b.ID) }

// difference ignores the order of rows and of changes.
func difference[T any](want, got T) string {
	rowOf := func(c suite.Change) suite.Row { return *cmp.Or(c.New, c.Old) }
	return gocmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.SortSlices(byID),
		cmpopts.SortSlices(func(a, b suite.Change) int { return cmp.Or(cmp.Compare(a.Table, b.Table), byID(rowOf(a), rowOf(b))) }))
}

func expect[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := difference(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%.4000s", what, diff)
	}
}

// player is a driver that fails the test if it does not answer.
type player struct {
	*sdks.Driver
	*stage
}

func (s *stage) start() player {
	s.t.Helper()
	driver, err := sdks.StartDriver(s.command)
	pgtest.Must(s.t, err)
	s.t.Cleanup(func() {
		driver.Kill()
		if err := rig.Fault(driver.Log()); err != nil {
			s.t.Error(err)
		}
		if s.t.Failed() {
			s.t.Logf("the driver's standard error:\n%.8000s", driver.Log())
		}
	})
	return player{driver, s}
}

// mirrorOf asks for a mirror of both tables, with an index and a change callback.
func mirrorOf(url, name string) suite.Request {
	return suite.Request{Do: suite.Mirror, URL: url, Feed: changes, Name: name, Tables: bothTables, Watch: true}
}

func (s *stage) open(request suite.Request) player {
	s.t.Helper()
	p := s.start()
	p.must(request)
	return p
}

// try returns the answer, even one that reports a failure.
func (p player) try(request suite.Request) suite.Answer {
	p.t.Helper()
	answer, err := p.Ask(request)
	pgtest.Must(p.t, err)
	return answer
}

func (p player) must(request suite.Request) suite.Answer {
	p.t.Helper()
	answer, err := p.Do(request)
	pgtest.Must(p.t, err)
	return answer
}

func (p player) do(verb suite.Verb) suite.Answer {
	p.t.Helper()
	return p.must(suite.Request{Do: verb})
}

func (p player) expectFailure(request suite.Request, want suite.Failure) {
	p.t.Helper()
	if answer := p.try(request); answer.Error != want {
		p.t.Fatalf("%s: want the failure %q, got %.2000s", request.Do, want, fmt.Sprintf("%+v", answer))
	}
}

var read = suite.Request{Do: suite.Read}

// fresh asks until the read is not refused: on a busy machine, a short lease can run out at any time.
func (p player) fresh(request suite.Request) (answer suite.Answer) {
	p.t.Helper()
	rig.Eventually(p.t, "a read that is not stale", func() bool {
		answer = p.try(request)
		return answer.Error != suite.Stale
	})
	expect(p.t, "the read's failure: "+answer.Message, "", answer.Error)
	return answer
}

// expectSynced checks that one sync makes the mirror equal to the database.
func (p player) expectSynced() {
	p.t.Helper()
	p.do(suite.Sync)
	expect(p.t, "the mirror after a sync", p.tables(), p.fresh(read).Tables)
}

// awaitEqual does not sync, so the mirror must follow by itself.
func (p player) awaitEqual() {
	p.t.Helper()
	want := p.tables()
	rig.Eventually(p.t, "the mirror to equal the database", func() bool { return difference(want, p.fresh(read).Tables) == "" })
}

// expectEvents checks every id that the handler has got, in order, once the last has come.
func (p player) expectEvents(want ...string) (answer suite.Answer) {
	p.t.Helper()
	rig.Eventually(p.t, fmt.Sprint("the events ", want), func() bool {
		answer = p.do(suite.Events)
		return len(answer.IDs) >= len(want) || slices.Contains(answer.IDs, want[len(want)-1])
	})
	expect(p.t, "the events", want, answer.IDs)
	return answer
}
