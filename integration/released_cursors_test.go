//go:build integration

package integration

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// A cursor carries hashes of rows, so these have columns that can be written out in several ways.
const variedEvents = `CREATE TABLE events (id bigserial PRIMARY KEY, item text NOT NULL DEFAULT 'thé',
	at timestamptz DEFAULT now(), price float8 DEFAULT 0.1::float8 + 0.2, detail json DEFAULT '{"b": 1.0,  "a": [2]}')`

// cursorShape is a kind of cursor that the release issues.
type cursorShape struct {
	name string
	// schema follows the CREATE TABLE.
	schema string
	// only is "plain" or "setup" for a shape that needs one of them.
	only string
	// make returns a follower with such a cursor, and what ends the open transactions.
	make func(s *site) (f *follower, finish func())
	// has lists the optional parts that the cursor must have.
	has string
	// due is the ids that follow, with three more rows after finish; empty for a reload.
	due string
}

var cursorShapes = []cursorShape{
	{name: "now in an empty table", due: "1-3", make: func(s *site) (*follower, func()) { return s.follow(api.CursorNow), nil }},
	{name: "oldest in an empty table", due: "1-3", make: func(s *site) (*follower, func()) { return s.at(1), nil }},
	{name: "now", has: "top", due: "6-8", make: func(s *site) (*follower, func()) {
		s.insert(5)
		return s.follow(api.CursorNow), nil
	}},
	{name: "oldest", has: "top ahead", due: "3-8", make: func(s *site) (*follower, func()) {
		s.insert(5)
		return s.at(2), nil
	}},
	{name: "snapshot", has: "top", due: "6-8", make: func(s *site) (*follower, func()) {
		s.insert(5)
		lines := bytes.Split(bytes.TrimSpace(s.get("/v1/feeds/events/snapshot").body), []byte("\n"))
		return s.follow(decodeReply[api.SnapshotLine](s.t, reply{http.StatusOK, lines[len(lines)-1]}, http.StatusOK).Cursor), nil
	}},
	{name: "open ranges", has: "open", due: "2,5,7-9", make: func(s *site) (*follower, func()) {
		s.insert(1)
		two, three := s.holder(), s.holder()
		s.insert(1)
		five := s.holder()
		s.insert(1)
		return s.at(10), func() { five("COMMIT"); three("ROLLBACK"); two("COMMIT") }
	}},
	{name: "stepped runs", schema: "; ALTER SEQUENCE events_id_seq INCREMENT 3", has: "open", due: "4,19,22,25", make: func(s *site) (*follower, func()) {
		s.insert(1)
		four := s.holder()
		s.insert(4)
		return s.at(10), func() { four("COMMIT") }
	}},
	{name: "late row", has: "late newer", due: "4-6", make: func(s *site) (*follower, func()) { return afterLateRow(s), nil }},
	{name: "late row and a higher one", has: "late", due: "5-7", make: func(s *site) (*follower, func()) {
		f := afterLateRow(s)
		s.insert(1)
		f.expect("4")
		return f, nil
	}},
	{name: "rollback above the top row", has: "clear", due: "5-7", make: func(s *site) (*follower, func()) {
		s.insert(3)
		f := s.at(10)
		s.holder()("ROLLBACK")
		rig.Eventually(s.t, "the cursor knows of the rollback", func() bool {
			f.next()
			return slices.Contains(partsOf(s.t, f.cursor), "clear")
		})
		return f, nil
	}},
	{name: "every row pruned", has: "top", due: "4-6", make: func(s *site) (*follower, func()) {
		s.insert(3)
		f := s.at(10)
		s.exec("DELETE FROM events")
		return f, nil
	}},
	{name: "behind a prune", has: "ahead", make: func(s *site) (*follower, func()) {
		s.insert(5)
		f := s.at(2)
		s.exec("DELETE FROM events WHERE id <= 3")
		return f, nil
	}},
	{name: "began after a prune", only: "setup", has: "since", due: "3,6-9", make: func(s *site) (*follower, func()) {
		s.insert(6)
		s.exec("DELETE FROM events WHERE id IN (4, 5)")
		return s.at(2), nil
	}},
	{name: "doubt about an open id", only: "plain", has: "doubt open", make: func(s *site) (*follower, func()) {
		one := s.holder()
		s.insert(1)
		f := s.follow(api.CursorNow)
		s.restart()
		f.next()
		one("ROLLBACK")
		return f, nil
	}},
	{name: "partitions", schema: twoPartitions, only: "setup", has: "partitions", due: "3-8", make: func(s *site) (*follower, func()) {
		s.insert(5)
		return s.at(2), nil
	}},
	{name: "partitions", schema: twoPartitions, only: "plain", has: "top", due: "3-8", make: func(s *site) (*follower, func()) {
		s.insert(5)
		return s.at(2), nil
	}},
}

const twoPartitions = ` PARTITION BY RANGE (id);
	CREATE TABLE low PARTITION OF events FOR VALUES FROM (1) TO (4); CREATE TABLE high PARTITION OF events DEFAULT`

// afterLateRow returns a follower that was given 1 and 3, and then 2.
func afterLateRow(s *site) *follower {
	s.insert(1)
	two := s.holder()
	s.insert(1)
	f := s.at(10)
	two("COMMIT")
	f.expect("2")
	return f
}

// eachCursorShape runs test on each shape, as the release issues it with and without setup.
func eachCursorShape(t *testing.T, test func(t *testing.T, shape cursorShape, f *follower, finish func())) {
	for _, shape := range cursorShapes {
		for _, mode := range []string{"plain", "setup"} {
			if shape.only != "" && shape.only != mode {
				continue
			}
			t.Run(mode+"/"+shape.name, func(t *testing.T) {
				t.Parallel()
				s := newSite(t, variedEvents+shape.schema)
				if mode == "setup" {
					s.runWith(rig.RequireReleased(t), "setup", "--feed", "events")
				}
				f, finish := shape.make(s.serveWith(rig.RequireReleased(t)))
				parts := partsOf(t, f.cursor)
				for part := range strings.FieldsSeq(shape.has) {
					if !slices.Contains(parts, part) {
						t.Fatalf("the cursor has %q and no %s", parts, part)
					}
				}
				test(t, shape, f, finish)
			})
		}
	}
}

func TestLiveCursorsMoveBetweenTheReleaseAndToday(t *testing.T) {
	t.Parallel()
	eachCursorShape(t, func(t *testing.T, shape cursorShape, f *follower, finish func()) {
		released, today := f.site, siteOn(t, f.site.db, "").serve()
		if shape.due == "" {
			f.copyOn(today).expectReload(api.ReasonPruned)
			return
		}
		// One event a request, and each request to the other sidecar.
		f.got = idset.Set{}
		drain := func() {
			for more := true; more; {
				f.site = today
				f.next("limit=1")
				f.site = released
				more = f.next("limit=1").More
			}
		}
		drain()
		if finish != nil {
			finish()
		}
		today.insert(3)
		drain()
		if got := f.got.String(); got != shape.due {
			t.Errorf("got ids %q, want %q", got, shape.due)
		}
	})
}

// partsOf names the optional parts of a cursor in format 1. It reads the bytes
// itself, so that it goes on seeing parts that today's code no longer uses.
func partsOf(t *testing.T, text string) (parts []string) {
	t.Helper()
	data, err := base64.RawURLEncoding.DecodeString(text)
	pgtest.Must(t, err)
	r := bytes.NewBuffer(data[:len(data)-4]) // less the checksum
	numbers := func(n int) (last uint64) {
		for range n {
			last, err = binary.ReadUvarint(r)
			pgtest.Must(t, err)
		}
		return last
	}
	note := func(part string, present bool) bool {
		if present {
			parts = append(parts, part)
		}
		return present
	}
	mark := func(part string) {
		if note(part, numbers(1) != 0) {
			numbers(1)
			r.Next(8)
			numbers(1)
		}
	}
	r.Next(1 + 8) // the format and the generation
	numbers(2)
	r.Next(8) // the connection
	note("setup", numbers(1) != 0)
	note("partitions", numbers(2) != 0)
	aboveHigh := numbers(3) // zigzag: even if positive
	note("clear", aboveHigh > 0 && aboveHigh%2 == 0)
	mark("top")
	mark("late")
	note("newer", numbers(1) != 0)
	mark("ahead")
	if since := r.Next(int(numbers(1))); note("since", len(since) > 0) {
		numbers(1)
	}
	if note("doubt", numbers(1) != 0) {
		numbers(2)
	}
	note("open", r.Len() > 0)
	return parts
}
