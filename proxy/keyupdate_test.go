package proxy_test

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/proxy"
)

// sealer writes a client's TLS 1.3 records, since crypto/tls answers key updates
// but never asks for one. See RFC 8446, sections 5.2 and 7.2.
type sealer struct {
	tb       testing.TB
	secret   []byte
	sequence uint64
}

const handshakeRecord, dataRecord = 22, 23

// sealing does w's handshake. From then on w reads through TLS, and writes beneath it.
func sealing(w *wire, trust *tls.Config) *sealer {
	var log strings.Builder
	config := trust.Clone()
	config.KeyLogWriter = &log
	conn := w.negotiate(config).conn.(*tls.Conn)
	pgtest.Must(w.tb, conn.Handshake())
	if conn.ConnectionState().CipherSuite != tls.TLS_AES_128_GCM_SHA256 {
		w.tb.Skip("this processor has no AES instructions")
	}
	secret, err := hex.DecodeString(regexp.MustCompile(`CLIENT_TRAFFIC_SECRET_0 \w+ (\w+)`).FindStringSubmatch(log.String())[1])
	pgtest.Must(w.tb, err)
	w.conn = conn.NetConn()
	return &sealer{tb: w.tb, secret: secret}
}

func (s *sealer) derive(label string, size byte) []byte {
	label = "tls13 " + label
	key, err := hkdf.Expand(sha256.New, s.secret, string([]byte{0, size, byte(len(label))})+label+"\x00", int(size))
	pgtest.Must(s.tb, err)
	return key
}

func (s *sealer) record(kind byte, content []byte) []byte {
	block, err := aes.NewCipher(s.derive("key", 16))
	pgtest.Must(s.tb, err)
	aead, err := cipher.NewGCM(block)
	pgtest.Must(s.tb, err)
	nonce := s.derive("iv", 12)
	binary.BigEndian.PutUint64(nonce[4:], binary.BigEndian.Uint64(nonce[4:])^s.sequence)
	s.sequence++
	header := binary.BigEndian.AppendUint16([]byte{dataRecord, 3, 3}, uint16(len(content)+1+aead.Overhead()))
	return aead.Seal(slices.Clone(header), nonce, append(slices.Clone(content), kind), header)
}

func (s *sealer) data(messages ...message) []byte {
	return s.record(dataRecord, encode(s.tb, messages...))
}

// update changes the key and asks the peer to do so too, in records of at most size bytes.
func (s *sealer) update(size int) (records [][]byte) {
	const keyUpdate, requested = 24, 1
	for part := range slices.Chunk([]byte{keyUpdate, 0, 0, 1, requested}, size) {
		records = append(records, s.record(handshakeRecord, part))
	}
	s.secret, s.sequence = s.derive("traffic upd", sha256.Size), 0
	return records
}

func TestKeyUpdates(t *testing.T) {
	on(t, clientTLSEngines, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		w := dialWire(t, s.addr)
		keys := sealing(w, s.trust)
		w.write(slices.Concat(keys.data(startup(s.db.Name)), keys.update(5)[0]))
		w.until('Z')
		for size := 1; size <= 5; size++ {
			// The reply shows that the first part of the update has been read without the rest.
			request, update := keys.data(query("SELECT 1")), keys.update(size)
			w.write(slices.Concat(request, update[0]))
			w.expect(selected)
			w.write(append(slices.Concat(update[1:]...), keys.data(query("SELECT 2"))...))
			w.expect(selected)
		}
	})
}

// A client that leaves the answers to its key updates unread must be held back, and
// not fill the proxy. A Unix socket has little room of its own for them.
func TestUnreadKeyUpdatesHoldTheClientBack(t *testing.T) {
	on(t, []engine{loopTLSClient, goroutinesTLS}, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		dir, err := os.MkdirTemp("", "s") //nolint:usetesting // a socket's path must be short
		pgtest.Must(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		w := dialOn(t, "unix", s.listen("unix", filepath.Join(dir, "proxy")))
		keys := sealing(w, s.trust)
		w.write(keys.data(startup(s.db.Name)))
		w.until('Z')

		// The server ignores Flush, which is there since crypto/tls allows only so many updates in a row.
		pieces := make([][]byte, 2_500)
		for i := range pieces {
			for range 10 {
				pieces[i] = append(pieces[i], keys.update(5)[0]...)
			}
			pieces[i] = append(pieces[i], keys.data(flush)...)
		}
		sent, done := w.writeAside(pieces)
		if sent == int64(len(pieces)) {
			t.Error("the proxy took every update")
		}
		go io.Copy(io.Discard, w.conn)
		pgtest.Must(t, <-done)
	})
}
