package observe

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/gapless-feed/gapless/internal/ahead"
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/tracker"
)

const writerPID = 77

var otherFeeds = &pgproto3.NoticeResponse{Severity: "INFO", Code: noticeCode, Message: "gapless 1 47111 5"}

// farFeed is so far away that each read is due at once. It stands for the read and the peers too.
type farFeed struct {
	reads chan uint32
	// ends counts those that it was told of, either way, and covered is the rows of the latest Cover.
	ends    int
	covered string
	// peersTold counts the wakes that follow a reply.
	peersTold int
}

func (*farFeed) RoundTrip() time.Duration                        { return time.Hour }
func (*farFeed) CanPark() bool                                   { return true }
func (*farFeed) Saw(context.Context, idset.Range) cursor.Instant { return cursor.Instant{} }
func (*farFeed) Committing(bool)                                 {}
func (f *farFeed) Wrote()                                        { f.peersTold++ }

func (f *farFeed) ReadAhead(behind uint32) ahead.Read {
	f.reads <- behind
	return f
}

func (f *farFeed) Cover(_ tracker.Observation, rows idset.Range) {
	f.ends, f.covered = f.ends+1, idset.FromRanges(rows).String()
}

func (f *farFeed) Observe(o tracker.Observation) {
	if o.Kind == tracker.Ended || o.Kind == tracker.Abandoned {
		f.ends++
	}
}

// farObserver has already seen a commit of each kind to the feed. Its commits wait.
func farObserver(t *testing.T) (*Observer, *farFeed) {
	feed := &farFeed{reads: make(chan uint32, 8)}
	timer, err := ahead.New(feed)
	pgtest.Must(t, err)
	go timer.Run(t.Context())
	for _, kind := range []ahead.Kind{ahead.Bare, ahead.WithWrites} {
		timer.Follow(ahead.Sent{Feed: feed, Kind: kind}).End(tracker.Observation{}, idset.Range{}, false)
	}
	shared := &Shared{Wrote: func(*tracker.Session) {}, Exceeded: func(Limit) {}, Ahead: timer}
	shared.SetTargets([]Target{{OID: eventsOID, IDColumn: 1, Sink: feed, Name: "events"}, {OID: eventsOID + 1, IDColumn: 1, Sink: &farFeed{}}})
	packet := encode(&pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersion30, Parameters: map[string]string{"user": "app"}})
	o := New(Config{Shared: shared, Startup: packet, Wait: api.Audience{All: true}, Noticed: true})
	o.FromServer(nil, encode(&pgproto3.AuthenticationOk{}, &pgproto3.BackendKeyData{ProcessID: writerPID, SecretKey: make([]byte, 4)}, ready('I')))
	o.forecast.feed = feed
	return o, feed
}

func TestWhichCommitsAReadGoesAheadOf(t *testing.T) {
	const returning = "INSERT INTO events VALUES (1) RETURNING id"
	var (
		begin   = simple("BEGIN", tag("BEGIN"), ready('T'))
		insert  = simple(returning, idColumn, idRow, tag("INSERT 0 1"), ready('T'))
		commit  = simple("COMMIT", tag("COMMIT"), ready('I'))
		prepare = exchange{
			encode(&pgproto3.Parse{Name: "s", Query: returning}, &pgproto3.Describe{ObjectType: 'S', Name: "s"}, synced),
			encode(parsed, &pgproto3.ParameterDescription{}, idColumn, ready('I')),
		}
		execute = exchange{encode(&pgproto3.Bind{PreparedStatement: "s"}, &pgproto3.Execute{}, synced), encode(bound, idRow, tag("INSERT 0 1"), ready('I'))}
	)
	inBlock := func(sql string, replies ...pgproto3.Message) []exchange {
		return []exchange{begin, simple(sql, append(replies, ready('T'))...), insert, commit}
	}
	for name, c := range map[string]struct {
		exchanges []exchange
		// read says that one goes with the last exchange, and behind is what that is parked behind.
		read   bool
		behind uint32
		// covered is the rows that it must find to count, and serves says that the wait may then use it.
		covered string
		serves  bool
	}{
		"COMMIT":          {[]exchange{begin, insert, commit}, true, writerPID, "20", true},
		"extended COMMIT": {[]exchange{begin, insert, extended("COMMIT", &pgproto3.NoData{}, tag("COMMIT"), ready('I'))}, true, writerPID, "20", true},
		"autocommit":      {[]exchange{relayed["extended insert"]}, true, 0, "20", true},
		"a notice":        {[]exchange{simple("UPDATE users SET a = 1", ourNotice, tag("UPDATE 3"), ready('I'))}, true, 0, "20-22", true},
		"one query": {
			[]exchange{simple("BEGIN; "+returning+"; COMMIT", tag("BEGIN"), idColumn, idRow, tag("INSERT 0 1"), tag("COMMIT"), ready('I'))}, true, 0, "20", true,
		},
		"another commit follows": {
			[]exchange{begin, insert, simple("COMMIT; DELETE FROM t", tag("COMMIT"), tag("DELETE 1"), ready('I'))}, true, writerPID, "20", false,
		},
		"no ids":           {[]exchange{simple("INSERT INTO events VALUES (1)", tag("INSERT 0 1"), ready('I'))}, true, 0, "", false},
		"rolled back":      {[]exchange{begin, insert, simple("COMMIT", tag("ROLLBACK"), ready('I'))}, true, writerPID, "", false},
		"a procedure":      {[]exchange{simple("DELETE FROM t; CALL p()", tag("DELETE 1"), ourNotice, tag("CALL"), ready('I'))}, true, 0, "", false},
		"an upsert":        {inBlock("INSERT INTO events VALUES (1) ON CONFLICT (id) DO UPDATE SET a = 1 RETURNING id", idColumn, idRow, tag("INSERT 0 1")), true, writerPID, "", false},
		"ids start again":  {inBlock("TRUNCATE events RESTART IDENTITY", tag("TRUNCATE TABLE")), true, writerPID, "", false},
		"two feeds":        {inBlock("UPDATE users SET a = 1", otherFeeds, tag("UPDATE 1")), true, writerPID, "", false},
		"DDL":              {inBlock("ALTER TABLE events RENAME TO old", tag("ALTER TABLE")), true, writerPID, "", false},
		"EXECUTE":          {[]exchange{simple("DELETE FROM t; EXECUTE p", tag("DELETE 1"), ourNotice, tag("CALL"), ready('I'))}, true, 0, "", false},
		"a stale plan":     {[]exchange{prepare, simple("DROP TABLE events", tag("DROP TABLE"), ready('I')), relayed["extended insert"], execute}, true, 0, "", false},
		"a query":          {[]exchange{relayed["extended select"]}, false, 0, "", false},
		"a write in BEGIN": {[]exchange{begin, insert}, false, 0, "", false},
		"BEGIN and a write": {
			[]exchange{simple("BEGIN; "+returning, tag("BEGIN"), idColumn, idRow, tag("INSERT 0 1"), ready('T'))}, false, 0, "", false,
		},
		"COMMIT of no write": {[]exchange{begin, commit}, false, 0, "", false},
		"the last write went elsewhere": {
			append([]exchange{begin, simple("DELETE FROM t", tag("DELETE 1"), ready('T')), commit}, relayed["extended insert"]), false, 0, "", false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			o, feed := farObserver(t)
			var read, serves bool
			var behind uint32
			for e := range slices.Values(c.exchanges) {
				feed.ends, feed.covered, feed.peersTold = 0, "", 0
				o.FromClient(nil, e.requests)
				if read = o.forecast.commit != nil; read {
					behind = <-feed.reads
				}
				o.FromServer(nil, e.replies)
				serves = o.Covered() != nil
				for _, held := o.Held(); held; _, held = o.Held() {
					o.Release(nil, nil)
				}
			}
			if read != c.read || behind != c.behind || feed.covered != c.covered || serves != c.serves {
				t.Errorf("read %v behind %d, covering %q, serving the wait %v", read, behind, feed.covered, serves)
			}
			if c.covered != "" && feed.peersTold != 1 {
				t.Errorf("after the reply, the peers were told %d times", feed.peersTold)
			}
			if c.read && feed.ends != 1 {
				t.Errorf("the feed heard of %d ends", feed.ends)
			}
		})
	}
}

func TestAReadOfOneFeedCoversNoCommitToAnother(t *testing.T) {
	o, feed := farObserver(t)
	e := simple("UPDATE users SET a = 1", otherFeeds, tag("UPDATE 1"), ready('I'))
	o.FromClient(nil, e.requests)
	<-feed.reads
	if o.FromServer(nil, e.replies); feed.ends != 0 || o.Covered() != nil {
		t.Errorf("the feed heard of %d ends, covering %q", feed.ends, feed.covered)
	}
}
