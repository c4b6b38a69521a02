package proxy_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/pgwire"
	"github.com/gapless-feed/gapless/proxy"
	"github.com/gapless-feed/gapless/tracker"
)

// Each insert writes down what the server takes gapless.wait to be.
const noting = "INSERT INTO events (item) VALUES (current_setting('gapless.wait')) RETURNING id"

var vocabulary = []string{
	noting, noting, noting, noting, "BEGIN", "BEGIN", "BEGIN", "COMMIT", "END", "ROLLBACK", "COMMIT AND CHAIN", "ROLLBACK AND CHAIN",
	"SAVEPOINT a", "SAVEPOINT a", "SAVEPOINT b", "RELEASE a", "ROLLBACK TO a", "/* ; */ ROLLBACK TO SAVEPOINT b",
	"SET gapless.wait = a", "SET gapless.wait = b", "SET LOCAL gapless.wait = c", "RESET gapless.wait", "RESET ALL", "DISCARD ALL",
	"SELECT set_config('gapless.wait', 'd', false)", "SELECT id FROM events ORDER BY id LIMIT 2", "SELECT $$;COMMIT$$", "SELECT 1/0",
	clash, "", "PREPARE x AS " + noting, "EXECUTE x", "DEALLOCATE ALL",
}

// randomRound returns messages that end with exactly one ReadyForQuery.
func randomRound(r *rand.Rand) (messages []message) {
	sql := func() string { return vocabulary[r.IntN(len(vocabulary))] }
	name := func() string { return []string{"", "", "x", "y"}[r.IntN(4)] }
	switch r.IntN(12) {
	case 0, 1, 2, 3:
		return []message{query(sql())}
	case 4, 5:
		return []message{query(sql() + ";" + sql() + ";" + sql())}
	case 6:
		row := []string{"7\n", "nonsense\n"}[r.IntN(2)]
		return []message{
			&pgproto3.Close{ObjectType: 'S', Name: "copy"}, parse("copy", "COPY other (n) FROM STDIN"),
			bind("", "copy"), execute("", 0), copyData(row), copyDone, syncMessage,
		}
	}
	for range 1 + r.IntN(3) {
		statement, portal := name(), name()
		switch r.IntN(6) {
		case 0:
			text := sql()
			if statement == "x" { // EXECUTE of a COMMIT or a SAVEPOINT can end the server's session
				text = []string{noting, "SELECT id FROM events ORDER BY id LIMIT 2"}[r.IntN(2)]
			}
			messages = append(messages, &pgproto3.Close{ObjectType: 'S', Name: statement}, parse(statement, text), describe('S', statement))
		case 1:
			messages = append(messages, bind(portal, statement, int16(r.IntN(2))), execute(portal, uint32(r.IntN(2))), flush)
		default:
			messages = append(messages, extended(sql())...)
		}
	}
	return append(messages, syncMessage)
}

// replies returns the bytes up to ReadyForQuery, less the tables' OIDs, which differ
// between databases.
func (w *wire) replies() (all []string) {
	for {
		raw := w.next()
		if raw == nil {
			w.tb.Fatalf("the connection to %v closed after %q", w.conn.RemoteAddr(), all)
		}
		if raw[0] == pgwire.RowDescription {
			var description pgproto3.RowDescription
			pgtest.Must(w.tb, description.Decode(raw[pgwire.HeaderSize:]))
			for i := range description.Fields {
				description.Fields[i].TableOID = 0
			}
			raw, _ = description.Encode(nil)
		}
		if all = append(all, string(raw)); raw[0] == pgwire.ReadyForQuery {
			return all
		}
	}
}

// witness checks the proxy's claims against the database.
type witness struct {
	open map[tracker.TxnID][]int64
	// decided has the ids whose transactions were said to have ended.
	decided []int64
}

func (w *witness) observe(o tracker.Observation) {
	switch o.Kind {
	case tracker.Returned:
		w.open[o.Txn] = append(w.open[o.Txn], o.IDs.Lo)
	case tracker.Ended:
		w.decided = append(w.decided, w.open[o.Txn]...)
		delete(w.open, o.Txn)
	case tracker.Abandoned:
		delete(w.open, o.Txn)
	case tracker.Noticed, tracker.Counted:
	}
}

func TestRandomSequencesAgreeWithTheServer(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s, twin := newStack(t, e, proxy.Options{}), e.database(t)
		twin.Exec(t, schema)
		claims := witness{open: map[tracker.TxnID][]int64{}}
		s.locked(func() { s.onSight = claims.observe })
		direct, proxied := loginAt(t, twin.Server.Addr(), twin.Name, "gapless.wait", "z"), s.login("gapless.wait", "z")
		outside := s.db.Connect(t)

		r := rand.New(rand.NewPCG(20, uint64(len(e))))
		var ended, committed []int64
		for round := range 1_500 {
			messages := randomRound(r)
			direct.send(messages...)
			for piece := range slices.Chunk(encode(t, messages...), 1+r.IntN(200)) {
				proxied.write(piece)
			}
			want, got := direct.replies(), proxied.replies()
			if !slices.Equal(got, want) {
				t.Fatalf("round %d:\n got %q\nwant %q", round, got, want)
			}
			var decided []int64
			s.locked(func() {
				decided, claims.decided = claims.decided, nil
				if strings.HasSuffix(got[len(got)-1], "I") && len(claims.open) > 0 {
					t.Errorf("round %d: the server is idle, but %v are open", round, claims.open)
				}
			})
			if len(decided) > 0 {
				ended, committed = append(ended, decided...), append(committed, present(t, outside, decided)...)
			}
			if strings.HasSuffix(got[len(got)-1], "I") {
				checkWait(s, proxied, outside, round)
				direct.sql(noting)
			}
		}
		proxied.sql("COMMIT")
		// Had an end been claimed early, a row would have turned up since.
		equal(t, "rows among the decided ids", fmt.Sprint(present(t, outside, ended)), fmt.Sprint(slices.Sorted(slices.Values(committed))))
		if len(committed) < 100 || len(ended)-len(committed) < 20 {
			t.Errorf("only %d ids were decided, %d of them committed", len(ended), len(committed))
		}
		equal(t, "connections that lost track", s.metric("observing_limits_total", "requests_in_flight"), 0)
	})
}

func present(t *testing.T, conn *pgx.Conn, ids []int64) []int64 {
	return pgtest.Column[int64](t, conn, "SELECT id FROM events WHERE id = ANY($1) ORDER BY id", ids)
}

// checkWait commits a row, and compares whom the proxy waited for with the row's
// record of the server's setting.
func checkWait(s *stack, w *wire, outside *pgx.Conn, round int) {
	s.take()
	w.sql(noting)
	var setting string
	pgtest.Must(s.tb, outside.QueryRow(context.Background(), "SELECT item FROM events ORDER BY id DESC LIMIT 1").Scan(&setting))
	if got := s.awaited(); got != setting {
		s.tb.Fatalf("round %d: waited for %q, but the server's setting is %q", round, got, setting)
	}
}
