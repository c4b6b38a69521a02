package observe

import (
	"encoding/binary"

	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/pgwire"
)

// admission is the progress of one message through the gate.
type admission struct {
	began      frontier.Moment
	candidates []candidate
	// next is the first of them that has not been resolved.
	next int
	// parsed is a Parse's source.
	parsed *source
}

// admitted returns the poll of the statement that starts at this offset in the message, or nil.
func (g *gate) admitted(start int) *poll {
	a := g.admission
	if a == nil || len(a.candidates) == 0 || a.candidates[0].Start != start {
		return nil
	}
	p := a.candidates[0].poll
	a.candidates = a.candidates[1:]
	return p
}

// admit reports whether the message at this place may go on, and makes its changes to it if so.
func (o *Observer) admit(e *editor, at int) bool {
	msg, arrived := pgwire.Head(e.src[at:])
	switch {
	case !arrived || o.Stalled():
		return false
	case msg == nil:
		return true
	case msg[0] == pgwire.Execute:
		o.admitExecute(e, at, msg)
		return true
	}
	g := &o.gate
	if g.admission == nil {
		if g.admission = o.examine(msg); g.admission == nil {
			return true
		}
	}
	for a := g.admission; a.next < len(a.candidates); a.next++ {
		if !o.resolve(e, at, &a.candidates[a.next]) {
			return false
		}
	}
	switch msg[0] {
	case pgwire.Query:
		o.changeQuery(e, at, msg)
	case pgwire.Bind:
		o.changeBind(e, at, msg)
	}
	return true
}

// examine returns nil if the guard has no interest in a message.
func (o *Observer) examine(msg pgwire.Message) *admission {
	fields := pgwire.Read(msg.Body())
	var found []candidate
	switch msg[0] {
	case pgwire.Query:
		found = o.examineQuery(&fields)
	case pgwire.Parse:
		return o.examineParse(&fields)
	default:
		fields.Text()
		p, known := o.planned(sqlscan.NameOf(fields.Text()))
		if !known && o.flight.overflowed && o.settings.guard.current.on {
			o.cutOff("it has prepared more than 16,384 statements, so the proxy cannot tell which are polls; close those that are not needed")
		}
		if s, indirect := o.suspectOf(&p); s != nil {
			c := candidate{suspect: s, indirect: indirect}
			if number := s.reading.LimitParameter; number > 0 && !indirect {
				limit, _ := fields.IntegerParameter(number)
				c.limitIsOne = limit == 1
			}
			found = append(found, c)
		}
	}
	if found == nil {
		return nil
	}
	return &admission{began: o.flight.now, candidates: found}
}

func (o *Observer) examineParse(fields *pgwire.Fields) *admission {
	fields.Text()
	body, options := fields.Rest(), o.dialect
	fields.Text()
	options.Cut = !fields.OK()
	parsed := o.sourceOfParse(body, options)
	if parsed == nil || o.current(parsed) == nil {
		return nil
	}
	return &admission{began: o.flight.now, parsed: parsed, candidates: []candidate{{suspect: parsed.suspect, onlyParsed: true}}}
}

func (o *Observer) examineQuery(fields *pgwire.Fields) (found []candidate) {
	text, options := fields.Text(), o.dialect
	options.Cut = !fields.OK()
	scanner := sqlscan.Scan(text, options)
	var before preceding
	for statement, ok := scanner.Next(); ok; statement, ok = scanner.Next() {
		outline := scanner.Outline()
		c, own := candidate{Outline: outline, preceding: before}, text[outline.Start:outline.End]
		switch {
		case !o.gate.armed || !outline.Query:
		case statement.Kind == sqlscan.Prepare:
			o.willPrepare(statement.Name, (&plan{Statement: statement, source: o.keepSource(own)}).inner())
		case statement.Kind == sqlscan.Execute:
			c.suspect, c.indirect = o.suspectOf(&plan{Statement: statement})
		case statement.Effect < sqlscan.Writes:
			ownOptions := options
			ownOptions.Cut = options.Cut && outline.End == len(text)
			c.suspect = o.suspectIn(own, ownOptions)
		}
		if c.suspect != nil {
			found = append(found, c)
		}
		if before.add(&o.settings.guard, &statement, outline); before.chosen != nil && before.chosen.on {
			o.arm()
		}
	}
	return found
}

// preceding is what the earlier statements of a Query do.
type preceding struct {
	exist, shift, end bool
	// chosen is the value that they give gapless.guard, or nil.
	chosen *choice
}

func (p *preceding) add(guard *setting, statement *sqlscan.Statement, outline sqlscan.Outline) {
	p.exist, p.end = true, p.end || ends(statement)
	p.shift = p.shift || shifts(statement) || outline.Snapshot == sqlscan.ImportsSnapshot
	if statement.ResetsAll {
		p.chosen = guard.initial
	}
	if statement.Guard != nil {
		p.chosen = guard.chosenBy(statement.Guard)
	}
}

// The name of the proxy's own statement and portal, with the byte that ends it.
var ownName = []byte(sqlscan.GuardSetting + "\x00")

// A refused poll must fail on the server too, so that its transaction and its pipeline
// go on as the client expects. These make it fail; the error is then replaced.
var (
	failingText   = []byte(" SELECT 'gapless.guard refused a poll'::pg_catalog.int4 ")
	failingPortal = []byte("Pgapless.guard refused a poll\x00")
)

// inject appends a request of the proxy's own.
func (o *Observer) inject(dst []byte, typ byte, r request, parts ...[]byte) []byte {
	r.own = true
	o.send(typ, &r)
	return pgwire.AppendMessage(dst, typ, 0, parts...)
}

func (o *Observer) closeOwnStatement(dst []byte) []byte {
	return o.inject(dst, pgwire.Close, request{}, []byte("S"), ownName)
}

// prepareOwn first closes the statement that an error may have left behind.
func (o *Observer) prepareOwn(text, types []byte) []byte {
	return o.inject(o.closeOwnStatement(nil), pgwire.Parse, request{since: o.flight.now}, ownName, text, []byte{0}, types)
}

// replace puts another body in the place of as much of a message as has been seen.
func replace(e *editor, at int, msg pgwire.Message, parts ...[]byte) {
	e.insert(at, pgwire.AppendMessage(nil, msg[0], msg.Size()-len(msg), parts...))
	e.cut(at, at+len(msg))
}

func (o *Observer) changeQuery(e *editor, at int, msg pgwire.Message) {
	var parts [][]byte
	body, copied := msg.Body(), 0
	for _, c := range o.gate.admission.candidates {
		text := c.bounded
		if c.poll != nil && c.poll.refusal != nil {
			text = failingText
		}
		if text != nil {
			parts, copied = append(parts, body[copied:c.Start], text), c.End
		}
	}
	if parts != nil {
		replace(e, at, msg, append(parts, body[copied:])...)
	}
}

func (o *Observer) changeBind(e *editor, at int, msg pgwire.Message) {
	c, fields := &o.gate.admission.candidates[0], pgwire.Read(msg.Body())
	portal := fields.Text()
	switch {
	case c.poll == nil:
	case c.poll.refusal != nil:
		e.insert(at, o.inject(nil, pgwire.Describe, request{poll: c.poll}, failingPortal))
	case c.bounded != nil:
		e.insert(at, o.prepareOwn(c.bounded, c.types))
		fields.Text()
		replace(e, at, msg, portal, []byte{0}, ownName, fields.Rest())
		c.poll.ownStatement = true
	default:
		c.poll.portal = append(append([]byte(nil), portal...), 0)
	}
}

func (o *Observer) admitExecute(e *editor, at int, msg pgwire.Message) {
	fields := pgwire.Read(msg.Body())
	p := o.flight.portals[sqlscan.NameOf(fields.Text())]
	switch {
	case p == nil:
		return
	case p.ownStatement:
		p.ownStatement = false
		e.insert(at, o.closeOwnStatement(nil))
	case p.sifts && !p.describing:
		p.describing = true
		e.insert(at, o.inject(nil, pgwire.Describe, request{poll: p}, []byte("P"), p.portal))
	}
	if wanted := int32(fields.Uint32()); p.sifts && !p.ascending && wanted > 0 && !o.pipeline.Skipping() {
		p.wanted, o.gate.piece = int64(wanted), p
	}
}

// pauseAfterPiece stalls after an Execute that asks for so many rows in no order. If the
// guard takes some out, more must be fetched: drivers take an empty piece for the last.
func (o *Observer) pauseAfterPiece(e *editor, at int) {
	if o.gate.piece != nil {
		e.insert(at, o.awaitServer(nil))
	}
}

func (o *Observer) executeAgain(dst []byte, p *poll) []byte {
	o.send(pgwire.Execute, &request{portal: sqlscan.NameOf(p.portal[:len(p.portal)-1]), poll: p})
	dst = pgwire.AppendMessage(dst, pgwire.Execute, 0, p.portal, binary.BigEndian.AppendUint32(nil, uint32(p.owed)))
	p.owed = 0
	return o.awaitServer(dst)
}

// awaitServer stalls until every request has been answered.
func (o *Observer) awaitServer(dst []byte) []byte {
	o.gate.stall = awaitingServer
	return pgwire.AppendMessage(dst, pgwire.Flush, 0)
}
