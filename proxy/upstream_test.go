package proxy_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/proxy"
)

const openDoor = "let a client in with no password"

func TestUnixSockets(t *testing.T) {
	on(t, plainEngines, func(t *testing.T, e engine) {
		db := pgtest.Database(t)
		s := serve(t, e, proxy.Options{
			Upstream: fmt.Sprintf("host=%s port=%d", db.Server.SocketDir(), db.Server.Port()),
			TLS:      presenting(pgtest.NewCertificate(t)), TLSRequired: true,
		})
		dir, err := os.MkdirTemp("", "s") //nolint:usetesting // a socket's path must be short
		pgtest.Must(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		s.listen("unix", filepath.Join(dir, ".s.PGSQL.6432"))
		for range 2 {
			equal(t, "over a socket", attempt("user=postgres port=6432 host="+dir, "SELECT (inet_client_addr() IS NULL)::text"), "true")
		}
		equal(t, "warnings", strings.Count(s.logged(), openDoor), 1)
	})
}

// afar makes a listener's clients seem to come from another machine.
type afar struct{ net.Listener }

type remoteConn struct{ net.Conn }

func (remoteConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }

func (l afar) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return remoteConn{conn}, err
}

func TestTrustingARemoteClientWarns(t *testing.T) {
	t.Parallel()
	s := newStack(t, eventLoop, proxy.Options{})
	s.login()
	equal(t, "the log after a local client", s.logged(), "")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(t, err)
	go func() { _ = s.proxy.Serve(afar{listener}) }()
	loginAt(t, listener.Addr().String(), s.db.Name)
	contains(t, s.logged(), openDoor)
}

func TestPreferringTLSCostsNoSecondConnection(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	var connections atomic.Int32
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			connections.Add(1)
			server := dialWire(t, db.Server.Addr()).conn
			go func() { _, _ = io.Copy(server, client) }()
			go func() { _, _ = io.Copy(client, server); _ = client.Close() }()
		}
	}()
	s := serve(t, eventLoop, proxy.Options{Upstream: "postgres://" + listener.Addr().String() + "?sslmode=prefer"})
	loginAt(t, s.addr, db.Name).expect(selected, query("SELECT 1"))
	equal(t, "connections", connections.Load(), 1)
}

func TestFollowingThePrimary(t *testing.T) {
	t.Parallel()
	first := pgtest.NewServer(t, pgtest.Options{})
	second := pgtest.NewStandby(t, first)
	s := serve(t, eventLoop, proxy.Options{Upstream: fmt.Sprintf("postgres://postgres@%s,%s/postgres", second.Addr(), first.Addr())})
	port := func() string { return attempt(first.DSNAt(s.addr, "postgres"), "SHOW port") }
	equal(t, "the primary's port", port(), fmt.Sprint(first.Port()))

	// A cancel request goes where the session is, though the primary is elsewhere now.
	w := loginAt(t, s.addr, "postgres")
	w.send(query("SELECT pg_sleep(600)"))
	untilSleeping(t, &pgtest.DB{Server: first, Name: "postgres"}, w)
	pgtest.Must(t, second.Promote())
	w.cancel(s.addr)
	w.expect("T E(57014) Z(I)")

	pgtest.Must(t, first.Stop())
	rig.Eventually(t, "the new primary is found", func() bool { return port() == fmt.Sprint(second.Port()) })

	pgtest.Must(t, second.Stop())
	contains(t, port(), "FATAL: the Gapless proxy cannot reach the database")
	contains(t, port(), "SQLSTATE 57P03")
	contains(t, s.logged(), "connection refused")
	pgtest.Must(t, second.Start())
	equal(t, "the port after a restart", port(), fmt.Sprint(second.Port()))
}
