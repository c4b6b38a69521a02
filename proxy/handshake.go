package proxy

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/gapless-feed/gapless/pgwire"
	"github.com/gapless-feed/gapless/proxy/internal/tunnel"
)

const alpnProtocol = "postgresql"

func forPostgreSQL(config *tls.Config) *tls.Config {
	if config == nil {
		return nil
	}
	config = config.Clone()
	config.NextProtos = []string{alpnProtocol}
	// As in PostgreSQL: a resumed session shows no certificate to bind a login to.
	config.SessionTicketsDisabled = true
	return config
}

// handshake negotiates encryption with a client. It never reads ahead, so
// plaintext sent after an SSLRequest fails the TLS handshake instead of being
// taken for what came through the tunnel.
type handshake struct {
	// conn is the client's connection, with TLS once that has begun.
	conn      net.Conn
	config    *tls.Config
	encrypted bool
}

// run returns the packet that says what the client wants.
func (h *handshake) run() (pgwire.Startup, error) {
	var first [1]byte
	if _, err := io.ReadFull(h.conn, first[:]); err != nil {
		return nil, err
	}
	next := io.MultiReader(bytes.NewReader(first[:]), h.conn)
	if first[0] == tunnel.Handshake { // as a packet's first byte it would mean 369 MB
		if err := h.directTLS(first[:]); err != nil {
			return nil, err
		}
		next = h.conn
	}
	for asked := map[pgwire.Code]bool{}; ; next = h.conn {
		packet, err := pgwire.ReadStartup(next)
		if errors.Is(err, pgwire.ErrStartupSize) {
			return nil, refuse(badStartup, pgwire.ProtocolViolation, "%v", err)
		} else if err != nil {
			return nil, err
		}
		code := packet.Code()
		if code != pgwire.SSLRequest && code != pgwire.GSSENCRequest {
			return packet, nil
		}
		if asked[code] || h.encrypted {
			return nil, refuse(badStartup, pgwire.ProtocolViolation, "encryption was already negotiated")
		}
		asked[code] = true
		if err := h.answer(code); err != nil {
			return nil, err
		}
	}
}

// answer always declines GSS encryption, which would hide the connection from us.
func (h *handshake) answer(request pgwire.Code) error {
	if request != pgwire.SSLRequest || h.config == nil {
		_, err := h.conn.Write([]byte{'N'})
		return err
	}
	if _, err := h.conn.Write([]byte{'S'}); err != nil {
		return err
	}
	_, err := h.startTLS(nil)
	return err
}

func (h *handshake) directTLS(ahead []byte) error {
	if h.config == nil {
		return &refusal{reason: badTLS, message: "a client began TLS, but the proxy has no certificate; set tls_cert and tls_key"}
	}
	state, err := h.startTLS(ahead)
	if err == nil && state.NegotiatedProtocol != alpnProtocol {
		return refuse(badTLS, pgwire.ProtocolViolation, "received direct SSL connection request without ALPN protocol negotiation extension")
	}
	return err
}

// startTLS begins with the bytes in ahead, which have been read already.
func (h *handshake) startTLS(ahead []byte) (tls.ConnectionState, error) {
	secured := tls.Server(tunnel.NewSocket(h.conn, ahead), h.config)
	if err := secured.Handshake(); err != nil {
		return tls.ConnectionState{}, &refusal{reason: badTLS, message: fmt.Sprintf("TLS handshake failed: %v", err)}
	}
	h.conn, h.encrypted = secured, true
	return secured.ConnectionState(), nil
}
