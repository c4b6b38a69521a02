package observe

import (
	"slices"

	"github.com/gapless-feed/gapless/internal/ahead"
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/pgwire"
)

// maxWithheld is how much of a notice is kept from the client before its fate is
// decided. Only its context can make one of ours longer.
const maxWithheld = 16 << 10

// readySize is that of a ReadyForQuery.
const readySize = pgwire.HeaderSize + 1

// verdict is what becomes of a message from the server. The zero value passes it on.
type verdict struct {
	before []byte // goes to the client first
	drop   bool
	await  *choice // holds the message, and all after it, until they have confirmed
	// covered is the commit that the message answers, if a read went ahead of it.
	covered *ahead.Commit
}

func warn(message string) verdict {
	if message == "" {
		return verdict{}
	}
	return verdict{before: pgwire.AppendWarning(nil, message)}
}

// output is the state of the stream to the client.
type output struct {
	// withheld counts the bytes of the current message that the client has not had.
	withheld int
	// decided: the rest of the current message streams, or is dropped.
	decided, dropping bool
	hold              *hold
}

// hold is a reply that waits for subscribers.
type hold struct {
	audience *choice
	covered  *ahead.Commit
	reply    []byte
	backlog  []byte // what came after it
	warning  string
}

// FromServer reads bytes from the server and returns those for the client: src
// itself if nothing changes, and otherwise bytes appended to dst. It must not be
// called while a reply is Held.
func (o *Observer) FromServer(dst, src []byte) []byte {
	return o.relay(&editor{dst: dst, src: o.sieve.backlog.join(src)}, src, nil)
}

// Held reports whether a reply is being held, and for whom. The caller waits for
// them and calls Release.
func (o *Observer) Held() (api.Audience, bool) {
	if h := o.output.hold; h != nil {
		return h.audience.Audience, true
	}
	return api.Audience{}, false
}

// Covered returns the commit whose reply is Held, if a read that went ahead can show all that
// the wait is for. Otherwise it returns nil.
func (o *Observer) Covered() *ahead.Commit {
	if h := o.output.hold; h != nil {
		return h.covered
	}
	return nil
}

// Release appends the held reply to dst, after a warning if the wait failed, and
// goes on as FromServer does. Another reply may then be Held.
func (o *Observer) Release(dst []byte, failure error) []byte {
	h := o.output.hold
	o.output.hold = nil
	if failure != nil {
		h.warning = failure.Error()
	}
	dst = append(append(dst, warn(h.warning).before...), h.reply...)
	return o.relay(&editor{dst: dst, src: h.backlog, edited: true}, nil, h)
}

// relay reads e.src, of which fresh is the part in the caller's memory. If it is the backlog
// of a wait, its commits were all made before the wait began, so the wait covers them too.
func (o *Observer) relay(e *editor, fresh []byte, waited *hold) []byte {
	for at := 0; at < len(e.src) && !o.server.Broken() && o.output.hold == nil; {
		if o.gate.armed && o.server.AtBoundary() {
			n, arrived := o.screen(e, at)
			if !arrived {
				o.sieve.backlog.keep(e, at, fresh)
				break
			}
			if at += n; n > 0 {
				continue
			}
		}
		typ := o.server.Type(e.src[at:])
		msg, n, done := o.server.Next(e.src[at:], o.reads(typ) && !o.sieve.dropping)
		switch {
		case o.sieve.dropping:
			e.cut(at, at+n)
			o.sieve.dropping = !done
		case o.mayEdit(typ):
			o.edit(e, piece{typ, msg, at, at + n, done}, waited)
		case !done || typ == pgwire.CopyData:
		case typ == pgwire.DataRow && o.run.started && !o.run.collecting:
			o.run.rows++
		default:
			o.reply(typ, msg)
		}
		at += n
	}
	o.server.Rest()
	if o.gate.closed {
		o.sieve.backlog = nil
	}
	return e.result()
}

// reads reports whether the body of a message is needed.
func (o *Observer) reads(typ byte) bool {
	if typ == pgwire.DataRow {
		return !o.passive && (o.run.collecting || !o.run.started)
	}
	return typ != pgwire.CopyData && typ != pgwire.FunctionCallResponse
}

// mayEdit reports whether a message is kept from the client until it is whole.
func (o *Observer) mayEdit(typ byte) bool {
	return typ == pgwire.CommandComplete || typ == pgwire.ReadyForQuery ||
		typ == pgwire.NoticeResponse || typ == pgwire.Authentication
}

// piece is the part of one message that lies in src[from:to].
type piece struct {
	typ      byte
	msg      pgwire.Message
	from, to int
	done     bool
}

func (o *Observer) edit(e *editor, p piece, waited *hold) {
	out := &o.output
	if !out.decided {
		if !p.done && len(p.msg) < maxWithheld && !o.server.Broken() {
			out.withheld = len(p.msg)
			e.cut(p.from, p.to)
			return
		}
		o.decide(e, p, waited)
	}
	if out.dropping {
		e.cut(p.from, p.to)
	}
	if p.done {
		out.decided, out.dropping = false, false
	}
}

func (o *Observer) decide(e *editor, p piece, waited *hold) {
	var v verdict
	if len(p.msg) < maxWithheld && p.done {
		v = o.reply(p.typ, p.msg)
	} else if p.typ == pgwire.NoticeResponse && !o.server.Broken() {
		v = o.reply(p.typ, p.msg[:maxWithheld])
	}
	if v.await != nil && waited != nil && v.await.Equal(waited.audience.Audience) {
		v = warn(waited.warning)
	}
	out := &o.output
	e.insert(p.from, v.before)
	switch {
	case v.await != nil:
		out.hold = &hold{audience: v.await, reply: slices.Clone(p.msg), backlog: slices.Clone(e.src[p.to:])}
		if len(out.hold.backlog) <= readySize { // the wait is also for any commit in there
			out.hold.covered = v.covered
		}
		e.cut(p.from, len(e.src))
	case !v.drop:
		e.insert(p.from, p.msg[:out.withheld])
	}
	out.withheld, out.decided, out.dropping = 0, true, v.drop
}

// editor makes a changed copy of src, and no copy if nothing changes. Changes
// come in the order of their places.
type editor struct {
	dst, src []byte
	copied   int // src before here is dealt with
	edited   bool
}

func (e *editor) cut(from, to int) {
	e.dst = append(e.dst, e.src[e.copied:from]...)
	e.copied, e.edited = to, true
}

func (e *editor) insert(at int, data []byte) {
	if len(data) > 0 {
		e.cut(at, at)
		e.dst = append(e.dst, data...)
	}
}

func (e *editor) result() []byte {
	if !e.edited {
		return e.src
	}
	return append(e.dst, e.src[e.copied:]...)
}
