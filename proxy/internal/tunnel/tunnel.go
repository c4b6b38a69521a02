// Package tunnel runs an established TLS connection over buffers, for an event
// loop that does the reading and writing itself.
//
// It relies on two things in crypto/tls. After the handshake, a temporary read
// error is not fatal, and the part of a record that has come is kept. A write
// error is fatal, so a detached Socket takes all that is written.
package tunnel

import (
	"crypto/tls"
	"net"
	"slices"
)

// maxPlaintext is the most that one record carries.
const maxPlaintext = 16 << 10

// Tunnel is a TLS connection over a Socket. It is not safe for concurrent use.
type Tunnel struct {
	conn   *tls.Conn
	socket *Socket
}

// Of returns conn's tunnel and the connection beneath it. Unless conn is TLS
// over a Socket, that is nil and conn itself.
func Of(conn net.Conn) (*Tunnel, net.Conn) {
	if secured, ok := conn.(*tls.Conn); ok {
		if beneath, ok := secured.NetConn().(interface{ self() *Socket }); ok {
			return &Tunnel{conn: secured, socket: beneath.self()}, beneath.self().Conn
		}
	}
	return nil, conn
}

// Detach ends the tunnel's use of the connection beneath it, which is the
// caller's from then on. It must come before the other methods.
func (t *Tunnel) Detach() { t.socket.detached = true }

// Buffered is Open for what crypto/tls had read ahead. It must come before Open.
func (t *Tunnel) Buffered(plain, answer []byte) (_, _ []byte, ended bool) {
	return t.decrypt(plain, answer, true)
}

// Open appends to plain all that sealed completes, so nothing more can be read
// until more bytes arrive. Sealed may be cut anywhere, and is not kept.
//
// What TLS itself has to say to the peer, such as a key update or an alert, is
// appended to answer, and must be sent ahead of anything sealed later. Ended
// says that the peer has closed the tunnel or broken it.
func (t *Tunnel) Open(plain, answer, sealed []byte) (_, _ []byte, ended bool) {
	t.socket.in = sealed
	return t.decrypt(plain, answer, false)
}

// decrypt reads a record at a time. A detached Socket lets crypto/tls read no
// further than that, so unless it read ahead before, no read is needed only to
// learn that there is no more.
func (t *Tunnel) decrypt(plain, answer []byte, readAhead bool) (_, _ []byte, ended bool) {
	s := t.socket
	s.out = answer
	var err error
	for err == nil && (readAhead || len(s.in) > 0) {
		var n int
		plain = slices.Grow(plain, maxPlaintext)
		n, err = t.conn.Read(plain[len(plain):cap(plain)])
		plain = plain[:len(plain)+n]
	}
	s.in = nil
	_, starved := err.(starvedError) //nolint:errorlint // wrapped, it would have been made permanent
	return plain, s.written(), err != nil && !starved
}

// Seal appends plain to dst as records. It fails once the tunnel is closed or broken.
func (t *Tunnel) Seal(dst, plain []byte) (_ []byte, ok bool) {
	t.socket.out = dst
	_, err := t.conn.Write(plain)
	return t.socket.written(), err == nil
}

// CloseWrite appends close_notify to dst, the first time that it is called.
func (t *Tunnel) CloseWrite(dst []byte) []byte {
	t.socket.out = dst
	_ = t.conn.CloseWrite()
	return t.socket.written()
}
