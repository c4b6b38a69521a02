package relay

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/gapless-feed/gapless/proxy/internal/observe"
)

// looped is a connection on an event loop. Only the loop touches its fields.
//
// An end is read only while nothing waits to be written to the other, which
// bounds memory and passes a slow reader's pressure back to the sender.
type looped struct {
	loop           *loop
	client, server end
	observer       *observe.Observer
	owner          Owner
	readSize       int

	// awaiting: a reply is held. The server's end stays in the epoll set until it
	// has something to say, which sets muted; usually it has not.
	awaiting, muted bool
	draining        bool
	farewell        []byte // set by Stop
	// leaving: close once the client has what is pending.
	leaving, closed bool
}

func (c *looped) Drain() { c.loop.post(c, func() { c.draining = true }) }

func (c *looped) Stop(farewell []byte) { c.loop.post(c, func() { c.farewell = farewell }) }

// step does one piece of work and whatever follows from it.
func (c *looped) step(do func()) {
	if fault := Guard(func() { do(); c.settle() }); fault != nil {
		c.close(fault)
	}
}

// begin relays what was read before the loop had the connection.
func (c *looped) begin(first []byte) {
	c.fromServer(c.server.begin(first))
	if early := c.client.begin(nil); len(early) > 0 {
		c.fromClient(early)
	}
}

func (c *looped) ready(e *end, events uint32) {
	if len(e.pending) > 0 && events&^unix.EPOLLIN != 0 {
		e.flush()
	}
	switch {
	case events&^unix.EPOLLOUT == 0 || !c.mayRead(e):
	case e == &c.client:
		c.fromClient(e.read())
	case c.awaiting:
		c.muted = true
	default:
		c.fromServer(e.read())
	}
}

func (c *looped) mayRead(e *end) bool {
	if c.leaving || !e.readable() {
		return false
	}
	if e == &c.client {
		return len(c.server.pending) == 0 && !c.server.deaf && !c.observer.Stalled()
	}
	return !c.muted && len(c.client.pending) == 0
}

func (c *looped) fromClient(data []byte) { c.forward(c.observer.FromClient(c.loop.edited, data)) }

func (c *looped) fromServer(data []byte) { c.deliver(c.observer.FromServer(c.loop.edited, data)) }

// forward writes to the server, and starts the errand if a poll waits for one.
func (c *looped) forward(data []byte) {
	c.server.write(data)
	if errand := c.observer.Errand(); errand != nil {
		c.aside(func() { c.owner.Run(errand) }, func() { c.forward(c.observer.Resume(c.loop.edited)) })
		c.loop.yield()
	}
}

// aside runs work that blocks on another goroutine, and what follows it on the loop.
func (c *looped) aside(work, then func()) {
	go func() {
		fault := Guard(work)
		c.loop.post(c, func() {
			if fault != nil {
				c.close(fault)
			} else {
				then()
			}
		})
	}()
}

// deliver writes to the client, and begins the wait if a reply is held.
func (c *looped) deliver(data []byte) {
	c.client.write(data)
	if c.observer.Answered() {
		c.forward(c.observer.Resume(c.loop.edited))
	}
	audience, held := c.observer.Held()
	if c.observer.Woke() || held {
		c.loop.yield()
	}
	if c.awaiting, c.muted = held, false; !held {
		return
	}
	session, covered := c.observer.Session(), c.observer.Covered()
	var failure error
	c.aside(func() { failure = c.owner.Await(session, audience, covered) }, func() { c.deliver(c.observer.Release(c.loop.edited, failure)) })
}

// settle ends the connection if it is time to, or else watches what can move.
func (c *looped) settle() {
	if c.closed {
		return
	}
	c.passOnEnds()
	if c.draining && !c.leaving && c.observer.Idle() {
		c.server.write(terminate)
		c.client.write(Shutdown)
		c.leaving = true
	}
	stopped := c.farewell != nil && !c.awaiting
	if stopped && !c.leaving && c.observer.AtBoundary() {
		c.client.write(c.farewell)
	}
	if stopped || c.leaving {
		c.client.closeTunnel()
	}
	if stopped || c.client.deaf || c.leaving && len(c.client.pending) == 0 {
		c.server.closeTunnel()
		c.close(nil)
	} else if err := errors.Join(c.watch(&c.client), c.watch(&c.server)); err != nil {
		c.close(err)
	}
}

// passOnEnds passes on the end of either stream. With TLS that can arrive together
// with the last bytes, and must not overtake them while the observer holds them.
func (c *looped) passOnEnds() {
	if c.client.exhausted && !c.observer.Stalled() {
		c.server.closeWrite()
	}
	if c.server.exhausted && !c.awaiting {
		c.leaving = true
	}
}

func (c *looped) watch(e *end) error {
	var events uint32
	if c.mayRead(e) {
		events |= unix.EPOLLIN
	}
	if len(e.pending) > 0 {
		events |= unix.EPOLLOUT
	}
	return c.loop.watch(e, events)
}

func (c *looped) close(fault error) {
	if c.closed {
		return
	}
	c.closed = true
	for _, e := range []*end{&c.client, &c.server} {
		// Closing alone would leave it in the set while a child process has a copy.
		_ = c.loop.watch(e, 0)
		c.loop.ends[e.fd] = nil
		_ = unix.Close(e.fd)
		e.release()
	}
	c.owner.Closed(errors.Join(fault, Guard(c.observer.Close)))
}
