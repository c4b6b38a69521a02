package observe

import (
	"context"
	"slices"

	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/pgwire"
)

// gate holds a client's message, and all after it, until the guard can let it go.
type gate struct {
	// armed says that gapless.guard is on, or has been, or is about to be.
	armed   bool
	backlog backlog
	stall   stall
	// errand is for the relay to take.
	errand Errand
	// admission is of the message at the gate.
	admission *admission
	// piece is a portal whose Execute may have to be repeated; see pauseAfterPiece.
	piece *poll

	// server and names are what inquiries have shown.
	server frontier.Server
	names  map[sqlscan.Table]*resolution
	// recent has sources by their bodies, and room is for spelling a name.
	recent map[string]*source
	room   []byte

	cutOff func(message string)
	closed bool
}

type stall uint8

const (
	flowing stall = iota
	awaitingServer
	awaitingErrand
)

// Errand blocks, and ends early if ctx does.
type Errand func(ctx context.Context)

func (g *gate) holds() bool { return len(g.backlog) > 0 || g.stall != flowing }

// Stalled reports whether the client must not be read until Resume has been called.
func (o *Observer) Stalled() bool { return o.gate.stall != flowing }

// Errand returns, once, the work that a stalled observer waits for, if it waits for any.
// The caller runs it on any goroutine, and then calls Resume.
func (o *Observer) Errand() Errand {
	errand := o.gate.errand
	o.gate.errand = nil
	return errand
}

// Answered reports whether a stalled observer has heard enough from the server. The caller then calls Resume.
func (o *Observer) Answered() bool {
	return o.gate.stall == awaitingServer && (o.pipeline.Empty() || o.lost)
}

// Resume is FromClient for the bytes that were held. The observer may be Stalled again.
func (o *Observer) Resume(dst []byte) []byte {
	g := &o.gate
	g.stall = flowing
	if p := g.piece; p != nil && p.owed > 0 {
		return o.executeAgain(dst, p)
	}
	g.piece = nil
	return o.FromClient(dst, nil)
}

func (o *Observer) arm() {
	if !o.gate.armed && !o.passive && o.shared.Guard != nil {
		o.gate.armed, o.gate.room = true, make([]byte, 64)
		o.flight.shifts = o.flight.shifts || !o.pipeline.Empty() // its statements were not looked at
	}
}

func (o *Observer) cutOff(why string) {
	if g := &o.gate; !g.closed {
		g.closed, g.backlog, o.sieve.backlog = true, nil, nil
		g.cutOff("gapless.guard ended the connection: " + why)
	}
}

// mayConcernGuard looks at the start of a message.
func (o *Observer) mayConcernGuard(rest []byte) bool {
	switch typ := rest[0]; {
	case o.gate.armed:
		return typ == pgwire.Query || typ == pgwire.Parse || typ == pgwire.Bind || typ == pgwire.Execute || o.Stalled()
	case typ != pgwire.Query || len(rest) < pgwire.HeaderSize || o.passive || o.shared.Guard == nil:
		return false
	}
	return sqlscan.MentionsGuard(rest[:min(len(rest), pgwire.Message(rest).Size())])
}

// backlog is bytes that have arrived, and cannot be dealt with yet.
type backlog []byte

// join empties the backlog, and returns it with src at its end.
func (b *backlog) join(src []byte) []byte {
	if len(*b) == 0 {
		return src
	}
	joined := append(*b, src...)
	*b = nil
	return joined
}

// keep takes all from a place on out of e, whose source is what join returned for src.
func (b *backlog) keep(e *editor, at int, src []byte) {
	if *b = e.src[at:]; len(e.src) == len(src) { // it is the caller's memory
		*b = slices.Clone(*b)
	}
	e.cut(at, len(e.src))
}
