package proxy_test

import (
	"crypto/tls"
	"io"
	"runtime"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/proxy"
)

// BenchmarkRoundTrip runs a prepared SELECT. The client allocates nothing, or once
// with TLS, so the other allocations are the proxy's.
func BenchmarkRoundTrip(b *testing.B) {
	for _, e := range engines {
		b.Run(string(e), func(b *testing.B) {
			w := newStack(b, e, proxy.Options{}).login()
			w.do(parse("s", "SELECT 1"), syncMessage)
			request := encode(b, bind("", "s"), describe('P', ""), execute("", 0), syncMessage)
			w.write(request)
			var reply []byte
			for raw := []byte{0}; raw[0] != 'Z'; reply = append(reply, raw...) {
				raw = w.next()
			}
			pgtest.Must(b, w.conn.SetDeadline(time.Time{}))
			b.ReportAllocs()
			for b.Loop() {
				_, _ = w.conn.Write(request)
				if _, err := io.ReadFull(w.in, reply); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkIdleConnection reports the heap and stacks that a connection keeps
// after a transaction, less what the client keeps when it connects directly.
func BenchmarkIdleConnection(b *testing.B) {
	const connections = 100
	certificate := pgtest.NewCertificate(b)
	server := pgtest.NewServer(b, pgtest.Options{Settings: map[string]string{"max_connections": "400"}, TLS: certificate})
	inUse := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc + stats.StackInuse)
	}
	cost := func(b *testing.B, addr, database string, trust *tls.Config) float64 {
		before := inUse()
		wires := make([]*wire, connections)
		for i := range wires {
			wires[i] = dialWire(b, addr).negotiate(trust).login(database)
			wires[i].do(append([]message{parse("s", returning)}, pipeline("BEGIN", returning, "COMMIT")...)...)
		}
		after := inUse()
		for _, w := range wires {
			pgtest.Must(b, w.conn.Close())
		}
		return (after - before) / connections
	}
	for _, e := range engines {
		b.Run(string(e), func(b *testing.B) {
			s := stackOn(b, server.Database(b), e, proxy.Options{})
			s.login() // starts the loop, whose buffers all connections share
			var direct *tls.Config
			if e.clientTLS() {
				direct = trusting(certificate)
			}
			for b.Loop() {
				s.awaitConnections(1)
				b.ReportMetric(cost(b, s.addr, s.db.Name, s.trust)-cost(b, server.Addr(), s.db.Name, direct), "B/connection")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
