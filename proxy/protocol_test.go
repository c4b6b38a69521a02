package proxy_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/pgwire"
	"github.com/gapless-feed/gapless/proxy"
)

const selected = "T D C(SELECT 1) Z(I)"

func (w *wire) answer(request message) string {
	w.tb.Helper()
	w.send(request)
	answer, err := w.in.ReadByte()
	pgtest.Must(w.tb, err)
	return string(answer)
}

func (w *wire) pid() int { return int(binary.BigEndian.Uint32(w.key)) }

// untilSleeping returns once w's backend is in pg_sleep.
func untilSleeping(tb testing.TB, db *pgtest.DB, w *wire) {
	direct := db.Connect(tb)
	rig.Eventually(tb, "the query runs", func() bool {
		return pgtest.Value[bool](tb, direct, "SELECT count(*) = 1 FROM pg_stat_activity WHERE pid = $1 AND wait_event = 'PgSleep'", w.pid())
	})
}

func TestEncryptionIsDeclined(t *testing.T) {
	on(t, plainEngines, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		w := dialWire(t, s.addr)
		equal(t, "answers", w.answer(&pgproto3.GSSEncRequest{})+w.answer(&pgproto3.SSLRequest{}), "NN")
		w.do(startup(s.db.Name))
		w.expect(selected, query("SELECT 1"))
	})
}

func TestTheServersNegotiationReachesTheClient(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		for _, version := range []uint32{3 << 16, 3<<16 | 2, 3<<16 | 9999, 4 << 16} {
			packet := startup(s.db.Name, "_pq_.future", "on")
			packet.ProtocolVersion = version
			direct, proxied := dialWire(t, s.db.Server.Addr()), s.dial()
			direct.send(packet)
			proxied.send(packet)
			equal(t, fmt.Sprintf("first reply to version %x", version), string(proxied.next()), string(direct.next()))
			if version>>16 == 3 {
				proxied.until('Z')
				proxied.sql(insert)
				s.heard("counted 1, ended, wrote")
			}
		}
	})
}

func TestCancel(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		// The second session is as one of another sidecar's would be.
		for _, w := range []*wire{s.login(), loginAt(t, s.db.Server.Addr(), s.db.Name)} {
			w.send(query("SELECT pg_sleep(600)"))
			untilSleeping(t, s.db, w)
			w.cancel(s.addr)
			w.expect("T E(57014) Z(I)")
		}
	})
}

// lengthenKeys stands in front of a server and gives it the 32-byte cancel keys
// that PostgreSQL has only from version 18.
func lengthenKeys(t *testing.T, server string) string {
	padding := bytes.Repeat([]byte{7}, 28)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(client net.Conn) {
		defer func() { _ = client.Close() }()
		packet, _ := pgwire.ReadStartup(client)
		if short, ok := bytes.CutSuffix(packet, padding); ok {
			packet = short
			binary.BigEndian.PutUint32(packet, uint32(len(short)))
		}
		w := dialWire(t, server)
		w.write(packet)
		go func() { _, _ = io.Copy(w.conn, client); _ = w.conn.Close() }()
		for raw := w.next(); raw != nil; raw = w.next() {
			if raw[0] == pgwire.BackendKeyData {
				raw = append(raw, padding...)
				binary.BigEndian.PutUint32(raw[1:], uint32(len(raw)-1))
			}
			_, _ = client.Write(raw)
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return listener.Addr().String()
}

func TestCancelWithALongKey(t *testing.T) {
	on(t, []engine{eventLoop, loopTLSClient, goroutines}, func(t *testing.T, e engine) {
		db := pgtest.Database(t)
		s := serve(t, e, proxy.Options{Upstream: db.DSNAt(lengthenKeys(t, db.Server.Addr()))})
		w := s.dial().login(db.Name)
		equal(t, "bytes in the key", len(w.key)-4, 32)
		w.send(query("SELECT pg_sleep(600)"))
		untilSleeping(t, db, w)
		w.cancel(s.addr)
		w.expect("T E(57014) Z(I)")
	})
}

func TestFlushIsAnsweredAtOnce(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		w := newStack(t, e, proxy.Options{}).login()
		w.send(parse("", "SELECT generate_series(1, 3)"), bind("", ""), execute("", 2), flush)
		equal(t, "replies", w.until('s'), "1 2 D D s")
		w.send(execute("", 2), flush)
		equal(t, "replies", w.until('C'), "D C(SELECT 1)")
	})
}

func TestMessagesWhileIdle(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		w := s.login()
		w.sql("LISTEN news")
		s.db.Exec(t, "NOTIFY news")
		equal(t, "while idle", w.until('A'), "A")
		w.expect("C(SET) S Z(I)", query("SET application_name = 'renamed'"))
		w.send(query("DO 'BEGIN RAISE NOTICE ''soon''; PERFORM pg_sleep(600); END'"))
		equal(t, "amid a statement", w.until('N'), "N(00000)")
		w.cancel(s.addr)
	})
}

func TestHalfClose(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, everyone)
		w := s.login()
		w.send(query("SELECT pg_sleep(0.05)"), query(returning))
		w.closeWrite()
		equal(t, "replies", w.until(0), selected+" T D C(INSERT 0 1) Z(I)")
		s.heard("returned 1, counted 1, ended, wrote, await all")
	})
}

func TestTerminatedBackend(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		w := s.login()
		w.sql("BEGIN; " + returning)
		s.db.Exec(t, "SELECT pg_terminate_backend($1)", w.pid())
		equal(t, "replies", w.until(0), "E(57P01)")
		s.awaitConnections(0)
		s.heard("returned 1, counted 1, abandoned, wrote")
	})
}

func TestNonsenseIsTheServersToRefuse(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		for _, nonsense := range []string{"?\x00\x00\x00\x04", "Q\x00\x00\x00\x01", "Q\xff\xff\xff\xff"} {
			direct, proxied := loginAt(t, s.db.Server.Addr(), s.db.Name), s.login()
			direct.write([]byte(nonsense))
			proxied.write([]byte(nonsense))
			equal(t, fmt.Sprintf("replies to %q", nonsense), proxied.until(0), direct.until(0))
		}
	})
}

func TestReplicationIsRelayedUntouched(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, everyone)
		w := s.login("replication", "database")
		w.expect("T D C(IDENTIFY_SYSTEM) Z(I)", query("IDENTIFY_SYSTEM"))
		w.expect("E(42704) Z(I)", query("SHOW gapless.notices"))
		w.sql(returning)

		physical := s.login("replication", "true")
		lsn := pgtest.Value[string](t, s.db.Connect(t), "SELECT pg_current_wal_flush_lsn()::text")
		physical.send(query("START_REPLICATION " + lsn))
		s.db.Exec(t, insert)
		equal(t, "the stream", physical.until('d'), "W d")
		s.heard("")
	})
}

func TestBigMessages(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		big := strings.Repeat("0123456789abcdef", 4<<20)
		var id int64
		var back string
		pgtest.Must(t, s.connect().QueryRow(context.Background(),
			"INSERT INTO events (item) VALUES (left($1, 1)) RETURNING id, $1", big).Scan(&id, &back))
		equal(t, "the 64 MiB came back", back == big, true)
		contains(t, s.take(), "counted 1, ended, wrote")
	})
}

// A client that reads nothing must stall the server, and not fill the proxy.
func TestAStalledReaderHoldsTheServerBack(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		w, direct := s.login(), s.db.Connect(t)
		w.send(query("COPY (SELECT repeat('x', 1 << 20), nextval('events_id_seq') FROM generate_series(1, 100)) TO STDOUT"))
		var rows, still int64
		rig.Eventually(t, "the server stays blocked", func() bool {
			now := pgtest.Value[int64](t, direct, "SELECT last_value FROM events_id_seq")
			if still++; now != rows || now == 1 {
				rows, still = now, 0
			}
			return still > 10
		})
		if rows > 50 {
			t.Errorf("%d MiB left the server", rows)
		}
		s.login().expect(selected, query("SELECT 1"))
		contains(t, w.until('Z'), "C(COPY 100)")
	})
}

// A server that reads nothing must stall the client, and not fill the proxy.
func TestAStalledServerHoldsTheClientBack(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		w, direct := s.login(), s.db.Connect(t)
		pgtest.Exec(t, direct, "BEGIN; LOCK events")
		w.send(query("COPY events (item) FROM STDIN WHERE false"))
		const rows = 100
		row := encode(t, copyData(strings.Repeat("x", 1<<20)+"\n"))
		sent, done := w.writeAside(slices.Repeat([][]byte{row}, rows))
		if sent > rows/2 {
			t.Errorf("%d MiB left the client", sent)
		}
		s.login().expect(selected, query("SELECT 1"))
		pgtest.Exec(t, direct, "COMMIT")
		pgtest.Must(t, <-done)
		w.expect("G C(COPY 0) Z(I)", copyDone)
	})
}

// writeAside writes pieces in the background, and returns how many have gone when no more will.
func (w *wire) writeAside(pieces [][]byte) (sent int64, done <-chan error) {
	var written atomic.Int64
	result := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < len(pieces) && err == nil; i++ {
			_, err = w.conn.Write(pieces[i])
			written.Add(1)
		}
		result <- err
	}()
	still := 0
	rig.Eventually(w.tb, "the writer stays blocked", func() bool {
		if still++; written.Load() != sent || sent == 0 {
			sent, still = written.Load(), 0
		}
		return still > 10
	})
	return sent, result
}

func TestAPipelineOfAMillionStatements(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		w := s.login()
		const statements = 1_000_000
		w.do(parse("s", ""), syncMessage)
		requests := append(encode(t, bind("", "s")), bytes.Repeat(encode(t, execute("", 0)), statements)...)
		go func() { _, _ = w.conn.Write(append(requests, encode(t, syncMessage)...)) }()
		_, err := w.in.Discard((1 + statements) * pgwire.HeaderSize)
		pgtest.Must(t, err)
		w.expect("Z(I)")

		w.sql(returning)
		s.heard("returned 1, counted 1, ended, wrote")
	})
}
