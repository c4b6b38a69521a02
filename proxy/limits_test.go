package proxy_test

import (
	"bufio"
	"context"
	"errors"
	"net"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"go.uber.org/goleak"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/proxy"
)

func TestTheLimitOnConnections(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{MaxConnections: 1})
		w := s.login()
		contains(t, attempt(s.dsn(), ""), "the Gapless proxy allows 1; close some, or raise its max_connections (SQLSTATE 53300)")

		w.send(query("SELECT pg_sleep(600)"))
		untilSleeping(t, s.db, w)
		w.cancel(s.addr)
		w.expect("T E(57014) Z(I)")
		pgtest.Must(t, w.conn.Close())
		s.awaitConnections(0)
		s.login()
	})
}

func TestBadStartUps(t *testing.T) {
	t.Parallel()
	s := newStack(t, eventLoop, proxy.Options{})
	for _, packet := range []string{"\x00\x00\x00\x04", "\x00\x01\x00\x00", "GET "} {
		w := dialWire(t, s.addr)
		w.write([]byte(packet))
		equal(t, "replies", w.until(0), "E(08P01)")
	}
	w := dialWire(t, s.addr)
	w.answer(&pgproto3.SSLRequest{})
	w.send(&pgproto3.SSLRequest{})
	equal(t, "replies to a second SSLRequest", w.until(0), "E(08P01)")
	equal(t, "refusals", s.metric("refused_total", "bad_startup"), 4)

	unknown := dialWire(t, s.addr)
	unknown.send(startup("no such database"))
	equal(t, "the server's own refusal", unknown.until(0), "R E(3D000)")
}

func TestTheLoginTimeout(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtest.Options{HBA: []string{"host all slow all password"}, TLS: pgtest.NewCertificate(t)})
	silent := rig.NewLink(t, server.Addr())
	silent.Silence()
	for _, e := range []engine{eventLoop, loopTLSBoth, goroutines} {
		s := serve(t, e, proxy.Options{Upstream: server.DSN(), LoginTimeout: time.Second})
		var in *wire
		rig.Eventually(t, "a login in time", func() bool {
			in = s.dial()
			in.send(startup("postgres"))
			for raw := in.next(); raw != nil; raw = in.next() {
				if raw[0] == 'Z' {
					return true
				}
			}
			return false
		})
		mute, noPassword := dialWire(t, s.addr), s.dial()
		noPassword.send(startup("postgres", "user", "slow"))
		noServer := dialWire(t, serve(t, e, proxy.Options{Upstream: server.DSNAt(silent.Addr(), "postgres"), LoginTimeout: time.Second}).addr)
		noServer.send(startup("postgres"))
		for _, w := range []*wire{mute, noPassword, noServer} {
			contains(t, w.until(0), "E(08006)")
		}
		in.expect(selected, query("SELECT 1"))
	}
}

func (s *stack) shutdown(ctx context.Context) <-chan error {
	done := make(chan error, 1)
	go func() { done <- s.proxy.Shutdown(ctx) }()
	return done
}

func TestDrain(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		idle, explicit, implicit, connecting := s.login(), s.login(), s.login(), dialWire(t, s.addr)
		connecting.answer(&pgproto3.GSSEncRequest{})
		explicit.sql("BEGIN")
		implicit.send(append(extended(insert), flush)...)
		implicit.until('C')

		done := s.shutdown(context.Background())
		equal(t, "an idle session", idle.until(0), "E(57P01)")
		equal(t, "one that has not logged in", connecting.until(0), "E(57P03)")
		explicit.expect("C(INSERT 0 1) Z(T)", query(insert))
		explicit.send(query("COMMIT"))
		equal(t, "an explicit transaction", explicit.until(0), "C(COMMIT) Z(I) E(57P01)")
		implicit.send(syncMessage)
		equal(t, "an implicit one", implicit.until(0), "Z(I) E(57P01)")
		pgtest.Must(t, <-done)
		equal(t, "rows", pgtest.Value[int](t, s.db.Connect(t), "SELECT count(*) FROM events"), 2)
	})
}

func TestDrainHasADeadline(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, everyone)
		s.blockWaits()
		idle, open, waiting, stalled := s.login(), s.login(), s.login(), s.login()
		stalled.send(query("COPY (SELECT repeat('x', 1 << 20) FROM generate_series(1, 100)) TO STDOUT"))
		stalled.until('d')
		waiting.send(query(insert))
		s.untilWaiting()
		s.take()
		open.sql("BEGIN; " + insert)

		ctx, deadline := context.WithCancel(context.Background())
		done := s.shutdown(ctx)
		idle.until(0)
		deadline()
		equal(t, "the result", errors.Is(<-done, context.Canceled), true)
		equal(t, "an open transaction", open.until(0), "E(57P01)")
		equal(t, "a commit that waited", waiting.until(0), "C(INSERT 0 1) N(01000) Z(I) E(57P01)")
		s.awaitConnections(0)
		s.heard("counted 1, abandoned, wrote")
	})
}

func descriptors(tb testing.TB) int {
	entries, err := os.ReadDir("/dev/fd")
	pgtest.Must(tb, err)
	return len(entries)
}

// Not parallel: it counts the whole process's goroutines and descriptors.
func TestAbruptDisconnectsLeakNothing(t *testing.T) {
	db := loopTLSBoth.database(t)
	db.Exec(t, schema)
	// Most end before the start-up packet does, since each login costs a server process.
	greeting, transaction := encode(t, startup(db.Name)), encode(t, query("BEGIN; "+returning), query("COMMIT; SELECT repeat('x', 100000)"))
	runtime.GC()
	running, open := goleak.IgnoreCurrent(), descriptors(t)
	for _, e := range []engine{eventLoop, loopTLSBoth, goroutines} {
		options := everyone
		options.Upstream = db.DSN()
		s := serve(t, e, options)
		for i := range 5_000 {
			conn, err := net.Dial("tcp", s.addr)
			pgtest.Must(t, err)
			if i%51 != 0 {
				_, _ = conn.Write(greeting[:i%len(greeting)])
			} else {
				w := (&wire{tb: t, conn: conn, in: bufio.NewReader(conn)}).negotiate(s.trust)
				_, _ = w.conn.Write(slices.Concat(greeting, transaction[:i/51%(len(transaction)+1)]))
				_, _ = w.conn.Read(make([]byte, 1))
			}
			pgtest.Must(t, conn.(*net.TCPConn).SetLinger(i%2-1)) // a reset, or a plain close
			pgtest.Must(t, conn.Close())
		}
		s.awaitConnections(0)
		pgtest.Must(t, s.proxy.Shutdown(context.Background()))
	}
	goleak.VerifyNone(t, running)
	if now := descriptors(t); now > open {
		t.Errorf("%d descriptors are open; there were %d", now, open)
	}
}
