package observe

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/pgwire"
	"github.com/gapless-feed/gapless/tracker"
)

const eventsOID = 47110

func encode(messages ...pgproto3.Message) (data []byte) {
	for _, m := range messages {
		data, _ = m.Encode(data)
	}
	return data
}

func tag(text string) pgproto3.Message { return &pgproto3.CommandComplete{CommandTag: []byte(text)} }

func ready(status byte) pgproto3.Message { return &pgproto3.ReadyForQuery{TxStatus: status} }

var (
	idColumn = &pgproto3.RowDescription{Fields: []pgproto3.FieldDescription{
		{Name: []byte("id"), TableOID: eventsOID, TableAttributeNumber: 1, DataTypeOID: 20},
	}}
	idRow                 = &pgproto3.DataRow{Values: [][]byte{[]byte("20")}}
	ourNotice             = &pgproto3.NoticeResponse{Severity: "INFO", Code: noticeCode, Message: "gapless 1 47110 20-22"}
	parsed, bound, synced = &pgproto3.ParseComplete{}, &pgproto3.BindComplete{}, &pgproto3.Sync{}
)

// exchange is what a client sends and what the server replies.
type exchange struct{ requests, replies []byte }

func extended(sql string, replies ...pgproto3.Message) exchange {
	return exchange{
		encode(&pgproto3.Parse{Query: sql}, &pgproto3.Bind{DestinationPortal: "p"}, &pgproto3.Describe{ObjectType: 'P', Name: "p"}, &pgproto3.Execute{Portal: "p"}, synced),
		append(encode(parsed, bound), encode(replies...)...),
	}
}

func simple(sql string, replies ...pgproto3.Message) exchange {
	return exchange{encode(&pgproto3.Query{String: sql}), encode(replies...)}
}

// relayed are exchanges that pass unchanged.
var relayed = map[string]exchange{
	"simple select":   simple("SELECT id FROM events WHERE id = 20", idColumn, idRow, tag("SELECT 1"), ready('I')),
	"extended select": extended("SELECT id FROM events WHERE id = $1", idColumn, idRow, tag("SELECT 1"), ready('I')),
	"extended insert": extended("INSERT INTO events VALUES ($1) RETURNING id", idColumn, idRow, tag("INSERT 0 1"), ready('I')),
	"transaction": simple("BEGIN; SAVEPOINT a; INSERT INTO events VALUES (1); RELEASE a; COMMIT",
		tag("BEGIN"), tag("SAVEPOINT"), tag("INSERT 0 1"), tag("RELEASE"), tag("COMMIT"), ready('I')),
	"delete": simple("WITH x AS (SELECT 1) DELETE FROM events", tag("DELETE 1"), ready('I')),
	"copy": {
		encode(&pgproto3.Query{String: "COPY events FROM STDIN"}, &pgproto3.CopyData{Data: []byte("1\n")}, synced, &pgproto3.CopyDone{}),
		encode(&pgproto3.CopyInResponse{}, tag("COPY 1"), ready('I')),
	},
	"error": extended("INSERT INTO events VALUES (1)", &pgproto3.NoData{}, &pgproto3.ErrorResponse{Code: "23505"}, ready('I')),
}

var edited = []exchange{
	simple("SELECT f()", ourNotice, &pgproto3.NoticeResponse{Code: "01000"}, tag("SELECT 1"), ready('I')),
	simple("SET gapless.wait = 'a,b'; CALL p(); COMMIT; DELETE FROM t", tag("SET"), tag("CALL"), tag("COMMIT"), tag("DELETE 1"), ready('I')),
	simple("SET LOCAL gapless.wait = ','; SAVEPOINT a; ROLLBACK TO a", tag("SET"), tag("SAVEPOINT"), tag("ROLLBACK"), ready('T')),
	simple("PREPARE p AS INSERT INTO events VALUES (1); EXECUTE p; PREPARE TRANSACTION 'x'; DISCARD ALL",
		tag("PREPARE"), idColumn, idRow, tag("INSERT 0 1"), tag("PREPARE TRANSACTION"), tag("DISCARD ALL"), ready('I')),
}

type sinkFunc func(tracker.Observation)

func (f *sinkFunc) Observe(o tracker.Observation) { (*f)(o) }

func loggedIn(wait api.Audience, sink sinkFunc) *Observer {
	shared := &Shared{Wrote: func(*tracker.Session) {}, Exceeded: func(Limit) {}}
	shared.SetTargets([]Target{{Schema: "public", Name: "events", OID: eventsOID, IDColumn: 1, Sink: &sink, Deleted: func() {}}})
	packet := encode(&pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersion30, Parameters: map[string]string{"user": "app"}})
	o := New(Config{Shared: shared, Startup: packet, Wait: wait})
	o.FromServer(nil, encode(&pgproto3.AuthenticationOk{}, ready('I')))
	return o
}

// play hands an exchange over twice, in pieces of one size, and returns what the
// client got and what the sink heard.
func play(t *testing.T, e exchange, size int, wait api.Audience) (output []byte, heard string) {
	var log strings.Builder
	var open tracker.TxnID
	o := loggedIn(wait, func(o tracker.Observation) {
		fmt.Fprintln(&log, o.Kind, o.IDs, o.Rows, o.Outcome)
		isEnd := o.Kind == tracker.Ended || o.Kind == tracker.Abandoned
		if open != o.Txn && (isEnd || open != 0) {
			t.Fatalf("%+v while transaction %d is open", o, open)
		}
		if open = o.Txn; isEnd {
			open = 0
		}
	})
	for range 2 {
		for piece := range slices.Chunk(e.requests, size) {
			o.FromClient(nil, piece)
		}
		for piece := range slices.Chunk(e.replies, size) {
			output = append(output, o.FromServer(nil, piece)...)
			for _, held := o.Held(); held; _, held = o.Held() {
				output = o.Release(output, errors.New("too slow"))
			}
		}
	}
	if o.Close(); open != 0 {
		t.Fatalf("transaction %d was never closed", open)
	}
	return output, log.String()
}

// withoutNotices returns the whole messages at the start of a stream but for notices.
func withoutNotices(stream []byte) (rest []byte) {
	var framer pgwire.Framer
	for len(stream) > 0 {
		_, n, done := framer.Next(stream, false)
		if !done {
			break
		}
		if stream[0] != pgwire.NoticeResponse {
			rest = append(rest, stream[:n]...)
		}
		stream = stream[n:]
	}
	return rest
}

func FuzzObserver(f *testing.F) {
	for _, e := range relayed {
		f.Add(e.requests, e.replies, uint8(0), true)
	}
	for _, e := range edited {
		f.Add(e.requests, e.replies, uint8(6), false)
	}
	f.Fuzz(func(t *testing.T, requests, replies []byte, size uint8, wait bool) {
		e, audience := exchange{requests, replies}, api.Audience{All: wait}
		output, heard := play(t, e, len(requests)+len(replies)+1, audience)
		if !bytes.Equal(withoutNotices(output), withoutNotices(slices.Concat(replies, replies))) {
			t.Fatalf("more than notices changed: %q", output)
		}
		splitOutput, splitHeard := play(t, e, int(size)+1, audience)
		if !bytes.Equal(splitOutput, output) || splitHeard != heard {
			t.Fatalf("whole: %q, %q\nsplit: %q, %q", output, heard, splitOutput, splitHeard)
		}
	})
}

func TestRelayedMessagesAreNotCopiedAndAllocateNothing(t *testing.T) {
	for name, e := range relayed {
		o := loggedIn(api.Audience{}, func(tracker.Observation) {})
		allocations := testing.AllocsPerRun(100, func() {
			o.FromClient(nil, e.requests)
			if out := o.FromServer(nil, e.replies); len(out) != len(e.replies) || &out[0] != &e.replies[0] {
				t.Fatalf("%s: the replies became %q", name, out)
			}
		})
		if allocations != 0 || !o.Idle() {
			t.Errorf("%s: %v allocations; idle: %v", name, allocations, o.Idle())
		}
	}
}

func TestPastTheLimitOnRequestsInFlight(t *testing.T) {
	var heard []tracker.Kind
	o := loggedIn(api.Audience{All: true}, func(o tracker.Observation) { heard = append(heard, o.Kind) })
	run := func(e exchange, times int) (output []byte) {
		o.FromClient(nil, bytes.Repeat(e.requests, times))
		output = o.FromServer(nil, bytes.Repeat(e.replies, times))
		if _, held := o.Held(); held {
			heard = append(heard, 0)
			return o.Release(output, nil)
		}
		return output
	}
	check := func(want ...tracker.Kind) {
		t.Helper()
		if !slices.Equal(heard, want) {
			t.Errorf("heard %v, want %v (0 is a wait)", heard, want)
		}
		heard = nil
	}
	run(simple("BEGIN; INSERT INTO events VALUES (1)", tag("BEGIN"), tag("INSERT 0 1"), ready('T')), 1)
	run(simple("COMMIT", tag("COMMIT"), ready('I')), pgwire.MaxInFlight)
	check(tracker.Counted, tracker.Abandoned, 0)

	run(relayed["extended insert"], 1)
	check(tracker.Returned, tracker.Counted, tracker.Ended, 0)

	run(simple("SET gapless.wait = off", tag("SET"), ready('I')), pgwire.MaxInFlight)
	if output := run(relayed["extended insert"], 1); !bytes.Contains(output, []byte("set it again")) {
		t.Errorf("a commit says nothing of the setting that was missed: %q", output)
	}
}

// A cancel request that comes during a commit is reported after it, and a pooler
// that loses the server reports an error of its own. Neither can be timed on a real server.
func TestAnErrorThatMayFollowTheCommitProvesNothing(t *testing.T) {
	for code, want := range map[string]tracker.Outcome{"23505": tracker.RolledBack, "57014": tracker.OutcomeUnknown, "08006": tracker.OutcomeUnknown} {
		var last tracker.Observation
		o := loggedIn(api.Audience{}, func(o tracker.Observation) { last = o })
		e := extended("INSERT INTO events VALUES ($1) RETURNING id", idColumn, idRow, tag("INSERT 0 1"), &pgproto3.ErrorResponse{Code: code}, ready('I'))
		o.FromClient(nil, e.requests)
		if o.FromServer(nil, e.replies); last.Kind != tracker.Ended || last.Outcome != want {
			t.Errorf("after %s: %+v, want outcome %v", code, last, want)
		}
	}
}

func BenchmarkObserver(b *testing.B) {
	for name, e := range relayed {
		b.Run(name, func(b *testing.B) {
			o := loggedIn(api.Audience{}, func(tracker.Observation) {})
			b.ReportAllocs()
			for b.Loop() {
				o.FromClient(nil, e.requests)
				o.FromServer(nil, e.replies)
			}
		})
	}
}

func BenchmarkCopyOut(b *testing.B) {
	rows := bytes.Repeat(encode(&pgproto3.CopyData{Data: make([]byte, 100)}), 2_000)
	o := loggedIn(api.Audience{}, nil)
	b.SetBytes(int64(len(rows)))
	b.ReportAllocs()
	for b.Loop() {
		o.FromServer(nil, rows[:8192])
		o.FromServer(nil, rows[8192:])
	}
}
