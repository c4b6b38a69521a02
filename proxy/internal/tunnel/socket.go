package tunnel

import "net"

// Socket goes between crypto/tls and the network, from before the handshake. It
// passes everything on until its Tunnel is detached, and then uses buffers.
type Socket struct {
	net.Conn
	records  records
	detached bool
	// in is read before anything else. out has what was written while detached.
	in, out []byte
}

// NewSocket wraps conn, from which the bytes in ahead have already been read.
func NewSocket(conn net.Conn, ahead []byte) *Socket { return &Socket{Conn: conn, in: ahead} }

// self finds the Socket in a type that embeds it.
func (s *Socket) self() *Socket { return s }

// Read takes no more than one record from a buffer. That keeps the buffer in
// crypto/tls, which never shrinks, to the size of one.
func (s *Socket) Read(p []byte) (int, error) {
	if len(s.in) > 0 {
		n := copy(p, s.in[:s.records.next(s.in[:min(len(p), len(s.in))])])
		s.in = s.in[n:]
		return n, nil
	}
	if s.detached {
		return 0, starvedError{}
	}
	n, err := s.Conn.Read(p)
	for at := 0; at < n; {
		at += s.records.next(p[at:n])
	}
	return n, err
}

func (s *Socket) Write(p []byte) (int, error) {
	if !s.detached {
		return s.Conn.Write(p)
	}
	s.out = append(s.out, p...)
	return len(p), nil
}

// written gives out back to the caller, whose memory it is.
func (s *Socket) written() []byte {
	out := s.out
	s.out = nil
	return out
}

// starvedError is temporary, so crypto/tls can go on when more has arrived.
type starvedError struct{}

func (starvedError) Error() string   { return "no more has arrived" }
func (starvedError) Timeout() bool   { return false }
func (starvedError) Temporary() bool { return true }
