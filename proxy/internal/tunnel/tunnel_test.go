package tunnel

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// pair returns a client's tunnel and its server's, detached right after the handshake.
func pair(t *testing.T, version uint16, sessions tls.ClientSessionCache) (client, server *Tunnel, unread []byte) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	pgtest.Must(t, err)
	defer near.Close()
	far, err := listener.Accept()
	pgtest.Must(t, err)

	certificate := pgtest.NewCertificate(t)
	// Asking for a certificate makes the server send its ticket after the client's handshake has ended.
	accepting := tls.Server(NewSocket(far, nil), &tls.Config{Certificates: []tls.Certificate{certificate.Pair}, ClientAuth: tls.RequestClientCert})
	failure := make(chan error, 1)
	go func() {
		defer far.Close()
		far.Write([]byte{'S'})
		failure <- accepting.Handshake()
	}()
	socket := NewSocket(near, nil)
	_, err = socket.Read(make([]byte, 1))
	pgtest.Must(t, err)
	dialing := tls.Client(socket, &tls.Config{RootCAs: certificate.Roots, ServerName: "localhost", MaxVersion: version, ClientSessionCache: sessions})
	pgtest.Must(t, dialing.Handshake())
	pgtest.Must(t, <-failure)
	unread, err = io.ReadAll(near)
	pgtest.Must(t, err)

	client, _ = Of(dialing)
	server, _ = Of(accepting)
	for _, tunnel := range []*Tunnel{client, server} {
		tunnel.Detach()
		if plain, _, ended := tunnel.Buffered(nil, nil); len(plain) > 0 || ended {
			t.Fatalf("after the handshake: %q, ended %v", plain, ended)
		}
	}
	return client, server, unread
}

func TestAllThatHasArrivedIsOpened(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		for _, size := range []int{1, 2, 3, 4, 5, 6, 7, 27, 1000, maxPlaintext, maxPlaintext + 22, 1 << 20} {
			sessions := tls.NewLRUClientSessionCache(1)
			client, server, stream := pair(t, version, sessions)
			var sent, got []byte
			// whole has, by the length of the stream, how much can be read from that.
			whole := map[int]int{}
			for _, length := range []int{1, 100, 5_000, 200_000, 1, 1, maxPlaintext, 3} {
				message := make([]byte, length)
				rand.Read(message)
				stream, _ = server.Seal(stream, message)
				sent = append(sent, message...)
				whole[len(stream)] = len(sent)
			}
			stream = server.CloseWrite(stream)

			arrived, due := 0, 0
			for piece := range slices.Chunk(stream, size) {
				for range piece {
					arrived++
					due = max(due, whole[arrived])
				}
				var ended bool
				if got, _, ended = client.Open(got, nil, piece); len(got) < due || ended != (arrived == len(stream)) {
					t.Fatalf("version %x in pieces of %d, at %d of %d: read %d of %d, ended %v", version, size, arrived, len(stream), len(got), due, ended)
				}
			}
			if _, ticket := sessions.Get("localhost"); !ticket || !bytes.Equal(got, sent) {
				t.Errorf("version %x in pieces of %d: the ticket came: %v; the data is right: %v", version, size, ticket, bytes.Equal(got, sent))
			}
		}
	}
}

// The one allocation is in crypto/tls, for each read of its connection.
func TestARecordCostsOneAllocation(t *testing.T) {
	client, server, _ := pair(t, tls.VersionTLS13, nil)
	const runs = 100
	var records [][]byte
	for range 1 + runs {
		record, _ := client.Seal(nil, []byte("a request"))
		records = append(records, record)
	}
	plain := make([]byte, 0, 2*maxPlaintext)
	allocations := testing.AllocsPerRun(runs, func() {
		server.Open(plain, nil, records[0])
		records = records[1:]
	})
	if allocations > 1 {
		t.Errorf("%v allocations", allocations)
	}
}
