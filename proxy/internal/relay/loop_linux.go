package relay

import (
	"encoding/binary"
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// loop is one goroutine that relays many connections through one epoll set, with
// buffers that they share. The set is level-triggered, so a message costs one
// read and one write, and no read is made only to learn that there is no more.
type loop struct {
	waiter
	bell       int
	ends       []*end // by descriptor
	in, edited []byte
	// sealedIn and sealedOut are for TLS records.
	sealedIn, sealedOut []byte
	done                chan struct{}

	mu     sync.Mutex
	tasks  []task
	closed bool
}

// task is work for a connection, handed to its loop by another goroutine.
type task struct {
	conn *looped
	do   func()
}

func startLoop() (*loop, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err == nil {
		err = unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, bell, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(bell)})
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(epoll), unix.Close(bell))
	}
	l := &loop{
		waiter: waiter{epoll: epoll}, bell: bell, done: make(chan struct{}),
		in: make([]byte, bulkBuffer), edited: make([]byte, 0, bulkBuffer),
		sealedIn: make([]byte, tunnelRead), sealedOut: make([]byte, 0, bulkBuffer),
	}
	go l.run()
	return l, nil
}

func (l *loop) run() {
	defer close(l.done)
	defer l.pin(false) // or the thread would end with the goroutine
	for {
		rung := false
		for _, event := range l.wait() {
			if int(event.Fd) == l.bell {
				rung = true
			} else if e := l.ends[event.Fd]; e != nil {
				e.conn.step(func() { e.conn.ready(e, event.Events) })
			}
		}
		// Tasks come last: one may reuse the descriptor of an event in this batch.
		if rung && !l.runTasks() {
			_, _ = unix.Close(l.epoll), unix.Close(l.bell)
			return
		}
	}
}

// runTasks reports whether the loop goes on.
func (l *loop) runTasks() bool {
	var count [8]byte
	l.mu.Lock()
	_, _ = unix.Read(l.bell, count[:])
	tasks, closed := l.tasks, l.closed
	l.tasks = nil
	l.mu.Unlock()
	for _, t := range tasks {
		if !t.conn.closed {
			t.conn.step(t.do)
		}
	}
	return !closed
}

func (l *loop) post(conn *looped, do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		if l.tasks = append(l.tasks, task{conn, do}); len(l.tasks) == 1 {
			l.ring()
		}
	}
}

// ring wakes the loop. The caller holds mu, so the bell is still open.
func (l *loop) ring() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(l.bell, one[:])
}

func (l *loop) close() {
	l.mu.Lock()
	l.closed = true
	l.ring()
	l.mu.Unlock()
	<-l.done
}

func (l *loop) adopt(client, server end, link Link) Relay {
	c := &looped{loop: l, observer: link.Observer, owner: link.Owner, readSize: bulkBuffer}
	c.client, c.server = client, server
	c.client.conn, c.server.conn = c, c
	if client.tunnel != nil || server.tunnel != nil {
		c.readSize = tunnelRead
	}
	l.post(c, func() {
		if missing := max(client.fd, server.fd) + 1 - len(l.ends); missing > 0 {
			l.ends = append(l.ends, make([]*end, missing)...)
		}
		l.ends[client.fd], l.ends[server.fd] = &c.client, &c.server
		c.begin(link.First)
	})
	return c
}

// watch sets the events that are reported for e. With none, e leaves the set,
// which would otherwise report a hang-up again and again.
func (l *loop) watch(e *end, events uint32) error {
	operation := unix.EPOLL_CTL_MOD
	switch {
	case events == e.events:
		return nil
	case events == 0:
		operation = unix.EPOLL_CTL_DEL
	case e.events == 0:
		operation = unix.EPOLL_CTL_ADD
	}
	e.events = events
	return unix.EpollCtl(l.epoll, operation, e.fd, &unix.EpollEvent{Events: events, Fd: int32(e.fd)})
}
