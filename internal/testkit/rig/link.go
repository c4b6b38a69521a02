package rig

import (
	"bytes"
	"net"
	"sync"
)

type linkState int

const (
	healthy linkState = iota
	stalled
	silent
	cut
)

// Link is a TCP relay on loopback that can misbehave as a network does.
type Link struct {
	listener net.Listener
	running  sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond // on mu
	target  string
	state   linkState
	flows   map[*flow]struct{}
	// trigger is the text that StallAt waits for.
	trigger []byte
}

// flow is one relayed connection. Link.mu guards its fields.
type flow struct {
	ends   []net.Conn
	silent bool
	closed bool
}

// OpenLink listens on a free port and relays to target.
func OpenLink(target string) (*Link, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &Link{listener: listener, target: target, flows: map[*flow]struct{}{}}
	l.changed.L = &l.mu
	l.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.running.Go(func() { l.relay(client) })
		}
	})
	return l, nil
}

// Addr returns the host:port to connect to.
func (l *Link) Addr() string { return l.listener.Addr().String() }

// Stall holds back all bytes and closes until Heal. Nothing is lost.
func (l *Link) Stall() { l.update(func() { l.state = stalled }) }

// StallAt makes the link stall once it reads text, which it holds back too. The text must come in one read.
func (l *Link) StallAt(text string) { l.update(func() { l.trigger = []byte(text) }) }

// Stalled reports whether the link holds bytes back.
func (l *Link) Stalled() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state == stalled
}

// Silence makes the open connections, and those opened before Heal, carry nothing
// ever again. Neither end sees a reset or the other's close.
func (l *Link) Silence() {
	l.update(func() {
		l.state = silent
		for f := range l.flows {
			f.silent = true
		}
	})
}

// Cut closes the open connections, and new ones at once until Heal.
func (l *Link) Cut() {
	l.update(func() {
		l.state = cut
		for f := range l.flows {
			l.end(f)
		}
	})
}

// Heal lets stalled and new connections through.
func (l *Link) Heal() { l.update(func() { l.state = healthy }) }

// DropSilent closes the silenced connections, as keep-alives would in the end.
func (l *Link) DropSilent() {
	l.update(func() {
		for f := range l.flows {
			if f.silent {
				l.end(f)
			}
		}
	})
}

// Retarget sends new connections to another address.
func (l *Link) Retarget(target string) { l.update(func() { l.target = target }) }

// Close ends the link and its goroutines.
func (l *Link) Close() {
	_ = l.listener.Close()
	l.Cut()
	l.running.Wait()
}

func (l *Link) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.changed.Broadcast()
}

// end needs l.mu.
func (l *Link) end(f *flow) {
	f.closed = true
	delete(l.flows, f)
	for _, conn := range f.ends {
		_ = conn.Close()
	}
}

// attach adds conn to f, or closes it if f may not go on.
func (l *Link) attach(f *flow, conn net.Conn) {
	l.update(func() {
		f.ends = append(f.ends, conn)
		f.silent = f.silent || l.state == silent
		l.flows[f] = struct{}{}
		if f.closed || l.state == cut {
			l.end(f)
		}
	})
}

// pass blocks while f may carry nothing, and reports whether it is still open.
func (l *Link) pass(f *flow, data []byte) (target string, open bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.trigger != nil && bytes.Contains(data, l.trigger) {
		l.state, l.trigger = stalled, nil
	}
	for !f.closed && (f.silent || l.state == stalled) {
		l.changed.Wait()
	}
	return l.target, !f.closed
}

func (l *Link) relay(client net.Conn) {
	f := &flow{}
	l.attach(f, client)
	defer l.update(func() { l.end(f) })
	target, open := l.pass(f, nil)
	if !open {
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	l.attach(f, server)
	var directions sync.WaitGroup
	directions.Go(func() { l.pump(f, server, client) })
	l.pump(f, client, server)
	directions.Wait()
}

func (l *Link) pump(f *flow, to, from net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buffer)
		if _, open := l.pass(f, buffer[:n]); !open {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
		if readErr != nil {
			_ = to.(*net.TCPConn).CloseWrite()
			return
		}
	}
}
