package observe

import (
	"bytes"
	"context"
	"encoding/binary"
	"log/slog"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/guard"
	"github.com/gapless-feed/gapless/pgwire"
	"github.com/gapless-feed/gapless/tracker"
)

var eventsTable = frontier.Table{Feed: "events", OID: eventsOID, Root: eventsOID, ID: "id", IDColumn: 1}

// stoppedAt18 is a feed whose id 19 is open.
type stoppedAt18 struct{}

var through18 = frontier.History{{Through: 18, At: frontier.Earliest + 1}}

func (stoppedAt18) Latest(string) (frontier.Reading, bool) {
	server := frontier.Server{Database: "app", Started: postgresEpoch}
	return frontier.Reading{Server: server, Root: eventsOID, Run: 1, History: through18, ReadAt: frontier.Now(), Last: 20}, true
}

func (s stoppedAt18) Ask(context.Context, frontier.Question) (frontier.Answer, error) {
	reading, _ := s.Latest("")
	return frontier.Answer{Table: eventsTable, Reading: reading}, nil
}

const pollText = "SELECT id FROM events WHERE id > 0 ORDER BY id"

// guarded returns an observer that has made its inquiry, and where it says why it cut the connection off.
func guarded(tb testing.TB, on bool) (*Observer, *string) {
	shared := &Shared{Wrote: func(*tracker.Session) {}, Exceeded: func(Limit) {}}
	shared.Guard = guard.New(stoppedAt18{}, slog.New(slog.DiscardHandler), prometheus.NewRegistry())
	shared.Guard.SetTables([]guard.Relation{{Table: eventsTable, Schema: "public", Name: "events"}}, nil)
	why := new(string)
	packet := encode(&pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersion30, Parameters: map[string]string{"user": "app"}})
	o := New(Config{Shared: shared, Startup: packet, Guard: on, CutOff: func(message string) { *why = message }})
	o.FromServer(nil, encode(&pgproto3.AuthenticationOk{}, ready('I')))
	if !on {
		return o, why
	}
	o.FromClient(nil, encode(&pgproto3.Query{String: pollText}))
	resume(o)
	closed := &pgproto3.CloseComplete{}
	facts := [][]byte{[]byte("read committed"), []byte("app"), make([]byte, 8), binary.BigEndian.AppendUint32(nil, eventsOID), []byte("public.events"), {0}}
	if shown := o.FromServer(nil, encode(closed, parsed, bound, &pgproto3.DataRow{Values: facts}, tag("SELECT 1"), closed, closed, ready('I'))); len(shown) > 0 {
		tb.Fatalf("the client saw %q", shown)
	}
	resume(o)
	if got, want := o.FromServer(nil, encode(idColumn, idRow, tag("SELECT 1"), ready('I'))), encode(idColumn, tag("SELECT 0"), ready('I')); !bytes.Equal(got, want) {
		tb.Fatalf("the poll got %q", got)
	}
	return o, why
}

// resume does the relay's part, and returns what goes to the server.
func resume(o *Observer) (sent []byte) {
	for {
		if errand := o.Errand(); errand != nil {
			errand(context.Background())
		} else if !o.Answered() {
			return sent
		}
		sent = append(sent, o.Resume(nil)...)
	}
}

func TestOtherStatementsCostAGuardedConnectionNothing(t *testing.T) {
	for name, e := range relayed {
		if bytes.Contains(e.requests, []byte("SELECT id FROM events")) {
			e.requests = bytes.Replace(e.requests, []byte("events"), []byte("others"), 1)
		}
		o, _ := guarded(t, true)
		allocations := testing.AllocsPerRun(100, func() {
			if sent, got := o.FromClient(nil, e.requests), o.FromServer(nil, e.replies); !bytes.Equal(sent, e.requests) || !bytes.Equal(got, e.replies) {
				t.Fatalf("%s became %q and %q", name, sent, got)
			}
		})
		if allocations != 0 {
			t.Errorf("%s: %v allocations", name, allocations)
		}
	}
}

func TestWithTheGuardOffAPollIsNotTouched(t *testing.T) {
	o, _ := guarded(t, false)
	for _, e := range []exchange{
		simple(pollText, idColumn, idRow, tag("SELECT 1"), ready('I')), extended(pollText, idColumn, idRow, tag("SELECT 1"), ready('I')),
		simple("SET gapless.guard = off; SELECT max(id) FROM events", tag("SET"), idColumn, idRow, tag("SELECT 1"), ready('I')),
	} {
		if sent, got := o.FromClient(nil, e.requests), o.FromServer(nil, e.replies); !bytes.Equal(sent, e.requests) || !bytes.Equal(got, e.replies) {
			t.Errorf("it became %q and %q", sent, got)
		}
	}
}

func TestPastALimitNoPollPassesUnguarded(t *testing.T) {
	flood := bytes.Repeat(encode(&pgproto3.Bind{PreparedStatement: "insert"}, &pgproto3.Execute{}), pgwire.MaxInFlight)
	prepare := encode(&pgproto3.Parse{Name: "poll", Query: pollText}, &pgproto3.Parse{Name: "insert", Query: "INSERT INTO events VALUES (1)"}, synced)
	poll := encode(&pgproto3.Bind{PreparedStatement: "poll"}, &pgproto3.Execute{})
	for name, c := range map[string]struct {
		sent   []byte
		cutOff bool
	}{"no poll": {flood, false}, "a poll after": {slices.Concat(flood, poll), true}, "a poll before": {slices.Concat(poll, flood), true}} {
		o, why := guarded(t, true)
		o.FromClient(nil, prepare)
		o.FromServer(nil, encode(parsed, parsed, ready('I')))
		if sent := o.FromClient(nil, c.sent); (*why != "") != c.cutOff || (len(sent) == 0) != c.cutOff {
			t.Errorf("%s: %d bytes were sent; cut off: %q", name, len(sent), *why)
		}
	}
}

// Whatever both sides send, and wherever it is split, the client gets the same.
func FuzzGuard(f *testing.F) {
	f.Add(encode(&pgproto3.Query{String: pollText + "; SELECT 1"}), encode(idColumn, idRow, idRow, tag("SELECT 2"), tag("SELECT 0"), ready('I')), uint8(3))
	e := extended(pollText, idColumn, idRow, &pgproto3.PortalSuspended{}, ready('T'))
	f.Add(e.requests, e.replies, uint8(0))
	f.Add(encode(&pgproto3.Parse{Query: "SELECT * FROM events"}, &pgproto3.Bind{}, &pgproto3.Execute{MaxRows: 1}, synced),
		encode(parsed, bound, idColumn, idRow, &pgproto3.PortalSuspended{}), uint8(9))
	f.Fuzz(func(t *testing.T, requests, replies []byte, size uint8) {
		var got [2][]byte
		for i, size := range []int{len(replies) + 1, int(size) + 1} {
			o, _ := guarded(t, true)
			o.FromClient(nil, requests)
			resume(o)
			for piece := range slices.Chunk(replies, size) {
				got[i] = append(got[i], o.FromServer(nil, piece)...)
				for _, held := o.Held(); held; _, held = o.Held() {
					got[i] = o.Release(got[i], nil)
				}
			}
			resume(o)
			o.Close()
		}
		if !bytes.Equal(withoutNotices(got[0]), withoutNotices(got[1])) {
			t.Errorf("whole: %q\nsplit: %q", got[0], got[1])
		}
	})
}

func BenchmarkGuardedPoll(b *testing.B) {
	for name, e := range map[string]exchange{
		"simple": simple(pollText, idColumn, idRow, tag("SELECT 1"), ready('I')), "extended": extended(pollText, idColumn, idRow, tag("SELECT 1"), ready('I')),
		"other": relayed["extended select"],
	} {
		b.Run(name, func(b *testing.B) {
			o, _ := guarded(b, true)
			room := make([]byte, 0, 1024)
			b.ReportAllocs()
			for b.Loop() {
				o.FromClient(room, e.requests)
				o.FromServer(room, e.replies)
			}
		})
	}
}
