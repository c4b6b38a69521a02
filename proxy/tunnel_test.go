package proxy_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/guard"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/proxy"
)

var (
	clientTLSEngines = []engine{loopTLSClient, loopTLSBoth, goroutinesTLS}
	serverTLSEngines = []engine{loopTLSServer, loopTLSBoth, goroutinesTLS}
)

// tap goes beneath a client's TLS. It can hold back what is written, and keeps what is read.
type tap struct {
	net.Conn
	corked     bool
	held, read []byte
}

func (c *tap) Write(p []byte) (int, error) {
	if !c.corked {
		return c.Conn.Write(p)
	}
	c.held = append(c.held, p...)
	return len(p), nil
}

func (c *tap) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.read = append(c.read, p[:n]...)
	return n, err
}

// SetWriteDeadline does nothing: crypto/tls would forbid writes after close_notify, even of those held.
func (*tap) SetWriteDeadline(time.Time) error { return nil }

// cut returns the bytes that write sends, which do not go out.
func (c *tap) cut(write func()) []byte {
	c.corked, c.held = true, nil
	write()
	c.corked = false
	return c.held
}

// dialTapped returns a client that has finished its handshake.
func (s *stack) dialTapped(config *tls.Config) (*wire, *tap) {
	w := dialWire(s.tb, s.addr)
	beneath := &tap{Conn: w.conn}
	w.conn = beneath
	pgtest.Must(s.tb, w.negotiate(config).conn.(*tls.Conn).Handshake())
	return w, beneath
}

func TestEachEngineIsTheOneThatItIsCalled(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		db := e.database(t)
		relays := make(chan string, 2)
		s := serve(t, e, proxy.Options{Upstream: db.DSN()}, func(p *proxy.Proxy) { p.OnStart(func(r string) { relays <- r }) })
		want := "*relay.looped"
		if e.onGoroutines() || runtime.GOOS != "linux" {
			want = "*relay.pumps"
		}
		for _, negotiation := range []string{"postgres", "direct"} {
			if negotiation == "direct" && !e.clientTLS() {
				continue
			}
			conn := pgtest.Connect(t, requiring(e.clientTLS(), db.DSNAt(s.addr))+"&sslnegotiation="+negotiation)
			equal(t, "the relay", <-relays, want)
			equal(t, "TLS to the server", pgtest.Value[bool](t, conn, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"), e.serverTLS())
		}
	})
}

// The requests are in crypto/tls by the time that the start-up packet has been read.
func TestRequestsThatComeWithTheStartUpPacket(t *testing.T) {
	on(t, clientTLSEngines, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		w, beneath := s.dialTapped(s.trust)
		records := beneath.cut(func() {
			w.send(startup(s.db.Name), query("SELECT 1"))
			w.send(query("SELECT 2"))
			w.send(query("SELECT 3"))
		})
		last := len(records) - 1
		beneath.Write(records[:last])
		w.until('Z')
		w.expect(selected)
		w.expect(selected)
		beneath.Write(records[last:])
		w.expect(selected)
	})
}

func TestRecordsCutAnywhere(t *testing.T) {
	on(t, clientTLSEngines, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			config := s.trust.Clone()
			config.MaxVersion = version
			w, beneath := s.dialTapped(config)
			w.login(s.db.Name)
			for at := 0; ; at++ {
				// The reply to the whole record shows that the part after it has been read too.
				whole, split := beneath.cut(func() { w.send(query("SELECT 1")) }), beneath.cut(func() { w.send(query("SELECT 2")) })
				if at == len(split) {
					break
				}
				beneath.Write(slices.Concat(whole, split[:at]))
				w.expect(selected)
				beneath.Write(split[at:])
				w.expect(selected)
			}
		}
	})
}

func TestABrokenRecordEndsTheConnection(t *testing.T) {
	on(t, clientTLSEngines, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		w, beneath := s.dialTapped(s.trust)
		w.login(s.db.Name).sql("BEGIN; " + returning)
		record := beneath.cut(func() { w.send(query("COMMIT")) })
		record[len(record)-1]++
		beneath.Write(record)
		_, err := w.in.ReadByte()
		contains(t, fmt.Sprint(err), "bad record MAC")
		s.awaitConnections(0)
		s.heard("returned 1, counted 1, abandoned, wrote")
		equal(t, "faults", s.metric("faults_total", ""), 0)
	})
}

// TLS 1.2 shows the type of each record.
func TestTheClientGetsCloseNotify(t *testing.T) {
	on(t, clientTLSEngines, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		config := s.trust.Clone()
		config.MaxVersion = tls.VersionTLS12
		w, beneath := s.dialTapped(config)
		w.login(s.db.Name)
		beneath.read = nil
		w.send(&pgproto3.Terminate{})
		equal(t, "replies", w.until(0), "")
		const alert = 21
		equal(t, "an alert came", bytes.HasPrefix(beneath.read, []byte{alert}), true)
	})
}

// noFeeds knows of no table that is a feed's.
type noFeeds struct{}

func (noFeeds) Latest(string) (frontier.Reading, bool) { return frontier.Reading{}, false }

func (noFeeds) Ask(context.Context, frontier.Question) (frontier.Answer, error) {
	return frontier.Answer{}, nil
}

func TestCloseNotifyDoesNotOvertakeAHeldPoll(t *testing.T) {
	on(t, clientTLSEngines, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{Guard: guard.New(noFeeds{}, slog.New(slog.DiscardHandler), prometheus.NewRegistry()), GuardByDefault: true})
		w, beneath := s.dialTapped(s.trust)
		w.login(s.db.Name)
		beneath.Write(beneath.cut(func() {
			w.send(query("SELECT id FROM events WHERE id > 0 ORDER BY id"))
			w.closeWrite()
		}))
		equal(t, "replies", w.until(0), "T C(SELECT 0) Z(I)")
	})
}

// lastWords stands in front of a server. Once gather is set, it keeps what the
// server sends until the server closes, and then passes it on in one write.
func lastWords(t *testing.T, server string, gather *atomic.Bool) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	upstream := dialWire(t, server).conn
	go func() {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		defer client.Close()
		go io.Copy(upstream, client)
		var kept []byte
		for buffer := make([]byte, 4096); err == nil; {
			var n int
			n, err = upstream.Read(buffer)
			if kept = append(kept, buffer[:n]...); err != nil || !gather.Load() {
				client.Write(kept)
				kept = nil
			}
		}
	}()
	return listener.Addr().String()
}

func TestCloseNotifyDoesNotOvertakeAHeldCommit(t *testing.T) {
	on(t, serverTLSEngines, func(t *testing.T, e engine) {
		db := e.database(t)
		db.Exec(t, schema)
		var gather atomic.Bool
		options := everyone
		options.Upstream = db.DSNAt(lastWords(t, db.Server.Addr(), &gather))
		s := serve(t, e, options)
		results := s.blockWaits()
		w := s.dial().login(db.Name)
		gather.Store(true)
		w.send(query(insert), &pgproto3.Terminate{})
		s.untilWaiting()
		select {
		case results <- nil:
		case <-time.After(rig.Patience):
		}
		equal(t, "replies", w.until(0), "C(INSERT 0 1) Z(I)")
	})
}
