package store

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// socket holds its place in a Budget until the server has closed it too.
type socket struct {
	net.Conn
	place    *place
	loggedIn atomic.Bool
	closing  sync.Once
}

// halfCloser is a TCP or a Unix socket.
type halfCloser interface {
	CloseWrite() error
	File() (*os.File, error)
}

func (p *place) watch(conn net.Conn) *socket {
	p.budget.mu.Lock()
	defer p.budget.mu.Unlock()
	p.holders++
	return &socket{Conn: conn, place: p}
}

// Close does not wait. A copy of the descriptor does, so that reads in progress end at once.
func (s *socket) Close() error {
	s.closing.Do(func() {
		var rest *os.File
		if conn, ok := s.Conn.(halfCloser); ok && conn.CloseWrite() == nil {
			rest, _ = conn.File() // with none, the place is given up at once
		}
		go s.awaitEnd(rest)
	})
	return s.Conn.Close()
}

func (s *socket) awaitEnd(rest *os.File) {
	defer s.place.letGo()
	if rest == nil {
		return
	}
	go func() {
		<-s.place.givenUp
		_ = rest.Close() // which ends the wait for a stray
	}()
	if s.loggedIn.Load() {
		s.place.markClosed()
	} else {
		_ = rest.SetReadDeadline(time.Now().Add(exitPatience)) // it has no backend that could be ended
	}
	_, _ = io.Copy(io.Discard, rest) // an error is an end too
}

// CloseWrite lets Peers.Close half-close a connection that is in a Budget.
func (s *socket) CloseWrite() error {
	if conn, ok := s.Conn.(halfCloser); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}
