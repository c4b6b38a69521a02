package relay

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/gapless-feed/gapless/proxy/internal/observe"
)

const (
	// idleBuffer is the size of a read between messages.
	idleBuffer = 2 << 10
	// farewellTimeout is how long a stopped connection waits for a client to read.
	farewellTimeout = 250 * time.Millisecond
)

var bulkBuffers = sync.Pool{New: func() any { return new([bulkBuffer]byte) }}

// pumps relays with a goroutine each way. Only the one that reads the server
// writes to the client.
type pumps struct {
	Link
	edited [512]byte // room for a usual reply less its notice

	// answered has a value when a stalled observer may go on. done is closed when toClient has returned.
	answered, done chan struct{}

	// mu guards the observer and the fields below. It is never held during I/O.
	mu       sync.Mutex
	draining bool
	farewell []byte // set by Stop
	// ended: nothing more goes to the server.
	ended bool
}

// Go relays a link on goroutines of its own.
func Go(link Link) Relay {
	p := &pumps{Link: link, answered: make(chan struct{}, 1), done: make(chan struct{})}
	go p.run()
	return p
}

func (p *pumps) Drain() {
	p.locked(func() { p.draining = true })
	p.interrupt()
}

func (p *pumps) Stop(farewell []byte) {
	p.locked(func() { p.farewell = farewell })
	_ = p.Client.SetWriteDeadline(time.Now().Add(farewellTimeout))
	p.interrupt()
}

// interrupt makes toClient look at the state again.
func (p *pumps) interrupt() { _ = p.Server.SetReadDeadline(time.Unix(1, 0)) }

func (p *pumps) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

func (p *pumps) run() {
	other := make(chan error, 1)
	go func() {
		fault := Guard(p.toServer)
		if fault != nil {
			_ = p.Server.Close()
		}
		other <- fault
	}()
	fault := Guard(p.toClient)
	close(p.done)
	_ = p.Client.Close()
	_ = p.Server.Close()
	p.Owner.Closed(errors.Join(fault, <-other, Guard(p.Observer.Close)))
}

func (p *pumps) toServer() {
	in := reader{conn: p.Client}
	for {
		data, err := in.read()
		if !p.send(&in, data) {
			return
		}
		if err != nil {
			if server, ok := p.Server.(interface{ CloseWrite() error }); ok {
				_ = server.CloseWrite()
			}
			return
		}
	}
}

// send reports whether the server took the client's bytes, which the observer may hold back for a while.
func (p *pumps) send(in *reader, data []byte) bool {
	for resumed := false; ; resumed = true {
		var ended, draining, stalled bool
		var errand observe.Errand
		p.locked(func() {
			switch ended, draining = p.ended, p.draining; {
			case ended:
			case resumed:
				data = p.Observer.Resume(nil)
			default:
				data = p.Observer.FromClient(nil, data)
			}
			in.midMessage, stalled, errand = p.Observer.MidRequest(), p.Observer.Stalled(), p.Observer.Errand()
			select {
			case <-p.answered: // of an earlier stall
			default:
			}
		})
		if ended || !write(p.Server, data) {
			return false
		}
		if draining { // the bytes may have been the last that no reply follows
			p.interrupt()
		}
		switch {
		case !stalled:
			return true
		case errand != nil:
			p.Owner.Run(errand)
		default:
			select {
			case <-p.answered:
			case <-p.done:
				return false
			}
		}
	}
}

func (p *pumps) toClient() {
	in := reader{conn: p.Server}
	var err error
	for data := p.First; p.forward(&in, data); data, err = in.read() {
		if errors.Is(err, os.ErrDeadlineExceeded) {
			_ = p.Server.SetReadDeadline(time.Time{})
		} else if err != nil {
			return
		}
		if p.leave() {
			return
		}
	}
}

// forward reports whether the client took the server's bytes.
func (p *pumps) forward(in *reader, data []byte) bool {
	p.locked(func() {
		data = p.Observer.FromServer(p.edited[:0], data)
		p.observed(in)
	})
	for write(p.Client, data) {
		p.mu.Lock()
		audience, held := p.Observer.Held()
		session, covered := p.Observer.Session(), p.Observer.Covered()
		p.mu.Unlock()
		if !held {
			return true
		}
		failure := p.Owner.Await(session, audience, covered)
		p.locked(func() {
			data = p.Observer.Release(p.edited[:0], failure)
			p.observed(in)
		})
	}
	return false
}

// observed follows the observer's reading of the server's bytes. It needs p.mu.
func (p *pumps) observed(in *reader) {
	in.midMessage = !p.Observer.AtBoundary()
	if p.Observer.Answered() && len(p.answered) == 0 {
		p.answered <- struct{}{}
	}
}

// leave says goodbye if it is time to.
func (p *pumps) leave() bool {
	p.mu.Lock()
	idle := p.draining && p.Observer.Idle()
	farewell, atBoundary := p.farewell, p.Observer.AtBoundary()
	p.ended = idle || farewell != nil
	p.mu.Unlock()
	switch {
	case idle:
		_ = p.Server.SetWriteDeadline(time.Now().Add(farewellTimeout))
		write(p.Server, terminate)
		write(p.Client, Shutdown)
	case farewell == nil:
		return false
	case atBoundary:
		write(p.Client, farewell)
	}
	return true
}

func write(conn net.Conn, data []byte) bool {
	if len(data) == 0 {
		return true
	}
	_, err := conn.Write(data)
	return err == nil
}

// reader reads into a small buffer, and borrows a big one only within a message,
// when more is sure to come.
type reader struct {
	conn       net.Conn
	small      [idleBuffer]byte
	bulk       *[bulkBuffer]byte
	midMessage bool
}

// read returns bytes that are valid until the next call.
func (r *reader) read() ([]byte, error) {
	data := r.small[:]
	if r.midMessage {
		if r.bulk == nil {
			r.bulk, _ = bulkBuffers.Get().(*[bulkBuffer]byte)
		}
		data = r.bulk[:]
	} else if r.bulk != nil {
		bulkBuffers.Put(r.bulk)
		r.bulk = nil
	}
	n, err := r.conn.Read(data)
	return data[:n], err
}
