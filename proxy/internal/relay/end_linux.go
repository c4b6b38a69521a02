package relay

import (
	"golang.org/x/sys/unix"

	"github.com/gapless-feed/gapless/proxy/internal/tunnel"
)

const (
	// tunnelRead is the size of a read if either end has TLS. With a record that was
	// begun before, and sealed again, it still fits in a bulkBuffer.
	tunnelRead = bulkBuffer / 2
	// maxAnswers is how much TLS may say on its own to a peer that does not read.
	maxAnswers = 4 << 10
)

// end is one of a connection's two sockets, with its TLS if it has any. What it
// reads lies in the loop's buffer, and is valid until the loop's next read.
type end struct {
	socket
	conn   *looped
	tunnel *tunnel.Tunnel // nil without TLS
	events uint32         // what the epoll set reports for it
	// answers counts the bytes that TLS has added to pending since that was last empty.
	answers int
	// shut: the peer has been told that nothing more will be written.
	shut bool
}

func newEnd(fd int, t *tunnel.Tunnel) end {
	if t != nil {
		t.Detach()
	}
	return end{socket: socket{fd: fd}, tunnel: t}
}

// begin returns first, and after it what TLS had read ahead, which no event would announce.
func (e *end) begin(first []byte) []byte {
	if e.tunnel == nil {
		return first
	}
	l := e.conn.loop
	return e.opened(e.tunnel.Buffered(append(l.in[:0], first...), l.sealedOut))
}

// read may return bytes and find the end exhausted at once, but only with TLS.
func (e *end) read() []byte {
	l, size := e.conn.loop, e.conn.readSize
	if e.tunnel == nil {
		return e.receive(l.in[:size])
	}
	return e.opened(e.tunnel.Open(l.in[:0], l.sealedOut, e.receive(l.sealedIn[:size])))
}

func (e *end) opened(plain, answer []byte, ended bool) []byte {
	if len(e.pending) == 0 {
		e.answers = 0
	}
	e.put(answer)
	e.answers += len(answer)
	e.exhausted = e.exhausted || ended
	return plain
}

// readable is false for a peer that asks for key updates and leaves the answers
// unread, which would pile up without limit.
func (e *end) readable() bool {
	return !e.exhausted && (e.answers <= maxAnswers || len(e.pending) == 0)
}

func (e *end) write(data []byte) {
	if e.tunnel == nil || len(data) == 0 {
		e.put(data)
	} else if sealed, ok := e.tunnel.Seal(e.conn.loop.sealedOut, data); ok {
		e.put(sealed)
	} else {
		e.deaf = true
	}
}

// closeWrite ends the stream to the peer, after what is pending. It must be called
// again once that has gone.
func (e *end) closeWrite() {
	e.closeTunnel()
	if !e.shut && len(e.pending) == 0 {
		_ = unix.Shutdown(e.fd, unix.SHUT_WR)
		e.shut = true
	}
}

// closeTunnel sends close_notify, without which the peer would report a broken connection.
func (e *end) closeTunnel() {
	if e.tunnel != nil {
		e.put(e.tunnel.CloseWrite(e.conn.loop.sealedOut))
	}
}
