// Package pgwire frames PostgreSQL's wire protocol, reads start-up packets and
// pairs replies with requests. It is not a supported Go API.
//
// Messages on the relay's path are read in place, without allocating. The few
// that are made, or read once a connection, go through pgproto3.
package pgwire

import (
	"encoding/binary"
	"math"
	"sync"
)

// HeaderSize is the size of a message's type and length.
const HeaderSize = 5

// maxKept is how much of one message a Framer shows. The rest streams past.
const maxKept = 1 << 20

// Message is a message's header and as much of its body as was kept.
type Message []byte

// Body returns what there is of the body.
func (m Message) Body() []byte { return m[HeaderSize:] }

// Size returns the size of the whole message, of which m may be only the start.
func (m Message) Size() int { return int(binary.BigEndian.Uint32(m[1:])) + 1 }

// Head returns as much of the message at the start of src as a Framer would show, if that
// has arrived. A message with an impossible length has no head, and none is awaited.
func Head(src []byte) (head Message, arrived bool) {
	if len(src) < HeaderSize {
		return nil, false
	}
	size := Message(src).Size()
	switch {
	case size < HeaderSize || size > math.MaxInt32:
		return nil, true
	case len(src) < min(size, maxKept):
		return nil, false
	}
	return src[:min(size, maxKept)], true
}

// Framer finds the messages in a stream that arrives in pieces of any size.
// The zero value stands before the first message.
type Framer struct {
	// kept is the start of the message that straddles pieces; nil between messages.
	kept *[]byte
	// spent backs the last Message returned, until the next call.
	spent *[]byte
	limit int // how much of the current message to keep
	left  int // bytes of its body still to come, once the header is whole
	// broken is set by an impossible length. The peer will end the connection.
	broken bool
}

var keptPool = sync.Pool{New: func() any { return new([]byte) }}

// AtBoundary reports whether the next byte begins a message.
func (f *Framer) AtBoundary() bool { return f.kept == nil && !f.broken }

// Broken reports whether the stream has stopped making sense. Next must not be
// called again.
func (f *Framer) Broken() bool { return f.broken }

// Type returns the type of the message that src, which is not empty, begins or
// continues.
func (f *Framer) Type(src []byte) byte {
	if f.kept != nil {
		return (*f.kept)[0]
	}
	return src[0]
}

// Next consumes n bytes of src, up to the end of the current message, and says
// whether that message is done. If it is not, msg is what has been kept so far,
// which may be less than a header. A message that straddles pieces keeps its
// body only if keep was set for its first piece. msg is valid until the next
// call to Next or Rest, and while src is.
func (f *Framer) Next(src []byte, keep bool) (msg Message, n int, done bool) {
	if f.kept == nil && len(src) >= HeaderSize {
		if size := int64(binary.BigEndian.Uint32(src[1:])) + 1; size >= HeaderSize && size <= int64(min(len(src), maxKept)) {
			return src[:size], int(size), true
		}
	}
	return f.straddle(src, keep)
}

func (f *Framer) straddle(src []byte, keep bool) (msg Message, n int, done bool) {
	if f.kept == nil {
		f.begin(keep)
	}
	kept := f.kept
	if missing := HeaderSize - len(*kept); missing > 0 {
		n = min(missing, len(src))
		*kept = append(*kept, src[:n]...)
		if n < missing {
			return *kept, n, false
		}
		length := binary.BigEndian.Uint32((*kept)[1:])
		if length < 4 || length > math.MaxInt32 {
			f.broken = true
			return *kept, n, false
		}
		f.left = int(length) - 4
	}
	body := min(f.left, len(src)-n)
	room := min(body, f.limit-len(*kept))
	*kept = append(*kept, src[n:n+room]...)
	f.left -= body
	if f.left == 0 {
		f.kept, f.spent = nil, kept
	}
	return *kept, n + body, f.left == 0
}

func (f *Framer) begin(keep bool) {
	f.Rest()
	f.kept, _ = keptPool.Get().(*[]byte)
	f.limit = HeaderSize
	if keep {
		f.limit = maxKept
	}
}

// Rest gives up the buffer behind the last message, so that an idle connection
// holds none.
func (f *Framer) Rest() {
	if f.spent != nil {
		*f.spent = (*f.spent)[:0]
		keptPool.Put(f.spent)
		f.spent = nil
	}
}
