package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/proxy"
)

var everyone = proxy.Options{Wait: api.Audience{All: true}, WaitTimeout: rig.Patience}

// awaited returns the audiences of the waits since the last check.
func (s *stack) awaited() string {
	var audiences []string
	for line := range strings.SplitSeq(s.take(), ", ") {
		if audience, ok := strings.CutPrefix(line, "await "); ok {
			audiences = append(audiences, audience)
		}
	}
	return strings.Join(audiences, " ")
}

// blockWaits makes each wait last until it is given a result or its context ends.
func (s *stack) blockWaits() chan<- error {
	results := make(chan error)
	s.locked(func() {
		s.await = func(ctx context.Context) error {
			select {
			case err := <-results:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
	return results
}

func (s *stack) untilWaiting() {
	rig.Eventually(s.tb, "the commit waits", func() bool { return s.has("await all") })
}

func TestWhichCommitsWait(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, everyone)
		w := s.login()
		for sql, want := range map[string]string{
			"SELECT max(id), now() FROM events":                      "",
			"BEGIN; SHOW work_mem; SET work_mem = '1MB'; COMMIT":     "",
			"BEGIN; " + insert + "; ROLLBACK":                        "",
			insert + "; " + clash:                                    "",
			insert:                                                   "all",
			"SELECT add_event()":                                     "all",
			"WITH x AS (" + returning + ") SELECT 1":                 "all",
			"BEGIN; " + insert + "; COMMIT; SELECT 1/0":              "all",
			"DO $$ BEGIN " + insert + "; COMMIT; RAISE 'no'; END $$": "all",
		} {
			w.sql(sql)
			equal(t, sql, s.awaited(), want)
		}
	})
}

func TestWaitFollowsTheRulesForSettings(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, everyone)
		const set = "SET gapless.wait = "
		for _, c := range []struct{ options, script, want string }{
			{"", "", "all"},
			{"-c gapless.wait=off", "", ""},
			{"--gapless.wait=b,a", set + "off|RESET gapless.wait", "a,b"},
			{"-c gapless.wait=a", set + "b|" + set + "DEFAULT", "a"},
			{"", set + "a|RESET ALL", "all"},
			{"", set + "a|DISCARD ALL", "all"},
			{"", set + "a|BEGIN|DISCARD ALL|ROLLBACK", "a"},
			{"", "BEGIN|" + set + "a|ROLLBACK", "all"},
			{"", set + "a; SELECT 1/0", "all"},
			{"", set + "a, b", "all"},
			{"", "BEGIN|" + set + "a|SET LOCAL gapless.wait = b|" + insert + "|COMMIT", "b a"},
			{"", "SET LOCAL gapless.wait = a", "all"},
			{"", "BEGIN|" + set + "a|SAVEPOINT x|" + set + "b|SAVEPOINT y|SELECT 1/0|ROLLBACK TO x|COMMIT", "a"},
			{"", "BEGIN|SAVEPOINT x|" + set + "a|SAVEPOINT x|" + set + "b|RELEASE x|ROLLBACK TO x|COMMIT", "all"},
			{"", "SELECT set_config('gapless.wait', 'a', false)", "a"},
			{"", "SELECT set_config('gapless.wait', 'a', false) WHERE false", "all"},
		} {
			for _, send := range []func(string) []message{
				func(sql string) []message { return []message{query(sql)} },
				func(sql string) []message { return pipeline(strings.Split(sql, ";")...) },
			} {
				w := s.login("options", c.options)
				for sql := range strings.SplitSeq(c.script+"|"+insert, "|") {
					w.do(send(sql)...)
				}
				equal(t, c.options+" "+c.script, s.awaited(), c.want)
				pgtest.Must(t, w.conn.Close())
			}
		}
	})
}

func TestAnInvalidWaitWarns(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		w := s.dial()
		contains(t, w.do(startup(s.db.Name, "gapless.wait", "a,,b")), "N(01000) Z(I)")
		w.expect("C(INSERT 0 1) N(01000) Z(I)", query(insert))
		w.expect("C(SET) Z(I)", query("SET gapless.wait = off"))
		w.expect("C(INSERT 0 1) Z(I)", query(insert))
		w.expect("N(01000) C(SET) Z(I)", query("SET gapless.wait = 'a,all'"))
		w.expect("T D N(01000) C(SELECT 1) Z(I)", query("SELECT set_config('gapless.wait', lower('ALL'), false)"))
		equal(t, "waits", s.awaited(), "")
	})
}

func TestTheReplyIsHeld(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, everyone)
		results := s.blockWaits()
		w, direct := s.login(), s.db.Connect(t)
		w.sql("BEGIN; " + insert)
		w.send(query("COMMIT"))
		s.untilWaiting()

		// The server goes on to the next request, but no reply overtakes the held one.
		w.send(query("BEGIN; SELECT pg_advisory_xact_lock(1)"))
		rig.Eventually(t, "the next request has run", func() bool {
			return !pgtest.Value[bool](t, direct, "SELECT pg_try_advisory_xact_lock(1)")
		})
		pgtest.Must(t, w.conn.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
		if _, err := w.in.Peek(1); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("a reply came during the wait: %v", err)
		}

		results <- nil
		w.expect("C(COMMIT) Z(I)")
		w.expect("C(BEGIN) T D C(SELECT 1) Z(T)")
	})
}

func TestAFailedWaitIsAWarning(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{Wait: everyone.Wait, WaitTimeout: time.Millisecond})
		s.locked(func() {
			s.await = func(ctx context.Context) error {
				<-ctx.Done()
				return errors.New("b is missing")
			}
		})
		w := s.login()
		w.send(query(insert))
		w.until('C')
		warning := string(w.next())
		for _, field := range []string{"SWARNING", "C01000", "Mb is missing"} {
			contains(t, warning, field+"\x00")
		}
		w.expect("Z(I)")

		// Both replies leave the server together, so one wait serves and both warn.
		s.take()
		contains(t, w.do(pipeline(insert, "COMMIT", insert)...), "N(01000) C(COMMIT) 1 2 n C(INSERT 0 1) N(01000) Z(I)")
	})
}

func TestCancelEndsTheWait(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, everyone)
		s.blockWaits()
		w := s.login()
		w.send(query(insert))
		s.untilWaiting()
		w.cancel(s.addr)
		w.until('C')
		contains(t, string(w.next()), "the transaction committed, but subscribers may not have seen it yet: a cancel request ended the wait")
		w.expect("Z(I)")
	})
}

func TestWaitsInALongPipeline(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, everyone)
		w := s.login()
		var messages []message
		for i := range 200 {
			messages = append(messages, pipeline(fmt.Sprintf("SET LOCAL gapless.wait = 'n%d'", i), insert)...)
		}
		w.send(messages...)
		for i := range 200 {
			contains(t, w.until('Z'), "C(INSERT 0 1) Z(I)")
			equal(t, "the wait came first", s.has(fmt.Sprint("await n", i)), true)
		}
	})
}
