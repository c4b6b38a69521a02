package relay

import (
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gapless-feed/gapless/proxy/internal/tunnel"
)

// Loops is a set of event loops, started as they are needed. The zero value is
// ready to use.
type Loops struct {
	mu     sync.Mutex
	loops  []*loop
	next   int
	closed bool
}

// Start relays a link: on a loop if both ends are sockets, with or without TLS,
// and otherwise on goroutines.
func (ls *Loops) Start(link Link) Relay {
	clientTunnel, clientConn := tunnel.Of(link.Client)
	serverTunnel, serverConn := tunnel.Of(link.Server)
	if !isPlain(clientConn) || !isPlain(serverConn) {
		return Go(link)
	}
	l := ls.pick()
	client, server := duplicate(clientConn), duplicate(serverConn)
	if l == nil || client < 0 || server < 0 { // out of descriptors
		_, _ = unix.Close(client), unix.Close(server)
		return Go(link)
	}
	// Closing the originals takes the sockets out of the Go runtime's own poller,
	// which every packet would otherwise wake as well.
	_, _ = clientConn.Close(), serverConn.Close()
	return l.adopt(newEnd(client, clientTunnel), newEnd(server, serverTunnel), link)
}

// pick returns the loops in turn.
func (ls *Loops) pick() *loop {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if !ls.closed && len(ls.loops) < loopShare() {
		if l, err := startLoop(); err == nil {
			ls.loops = append(ls.loops, l)
		}
	}
	if len(ls.loops) == 0 {
		return nil
	}
	ls.next = (ls.next + 1) % len(ls.loops)
	return ls.loops[ls.next]
}

// Close ends the loops. All of their relays must have closed.
func (ls *Loops) Close() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.loops {
		l.close()
	}
	ls.loops, ls.closed = nil, true
}

func isPlain(conn net.Conn) bool {
	switch conn.(type) {
	case *net.TCPConn, *net.UnixConn:
		return true
	}
	return false
}

// duplicate returns another descriptor for a plain socket, or -1.
func duplicate(conn net.Conn) int {
	duplicated := -1
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { duplicated, _ = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
		}
	}
	return duplicated
}
