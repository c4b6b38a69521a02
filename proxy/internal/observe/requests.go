package observe

import (
	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/pgwire"
)

// request is what is remembered of a client's message until its reply.
type request struct {
	// These three are of a Parse, or of one statement of a Query.
	statement sqlscan.Statement
	source    *source
	snapshot  sqlscan.Snapshot
	// name is the prepared statement, and portal the portal, that the message names.
	name, portal sqlscan.Name
	formats      pgwire.Formats // of a Bind
	onPortal     bool           // of a Describe or a Close
	// later marks all but the first statement of a Query. Which tag is theirs rests
	// on the scanner's having split the text as the server did.
	later bool
	// own marks a request of the proxy's, whose replies the client must not see.
	own bool
	// since is no later than the snapshot that it may take; zero if it takes none.
	since frontier.Moment
	// poll is set if the guard has a say in the reply.
	poll *poll
}

// FromClient reads bytes from the client and returns those for the server: src itself
// if nothing changes, and otherwise bytes appended to dst. It must not be called while
// the observer is Stalled.
func (o *Observer) FromClient(dst, src []byte) []byte {
	e := &editor{dst: dst, src: o.gate.backlog.join(src)}
	o.beginBatch()
	for at := 0; at < len(e.src) && !o.client.Broken(); {
		rest := e.src[at:]
		if o.client.AtBoundary() && o.mayConcernGuard(rest) && !o.admit(e, at) {
			o.gate.backlog.keep(e, at, src)
			break
		}
		typ := o.client.Type(rest)
		msg, n, done := o.client.Next(rest, typ != pgwire.CopyData && typ != pgwire.FunctionCall)
		if at += n; done && typ != pgwire.CopyData && !o.passive {
			o.request(typ, msg)
			o.pauseAfterPiece(e, at)
		}
	}
	o.client.Rest()
	if o.gate.closed {
		return nil
	}
	return e.result()
}

func (o *Observer) request(typ byte, msg pgwire.Message) {
	fields := pgwire.Read(msg.Body())
	switch typ {
	case pgwire.Query:
		o.query(&fields)
	case pgwire.Parse:
		o.parse(&fields)
	case pgwire.Bind:
		portal, name := sqlscan.NameOf(fields.Text()), sqlscan.NameOf(fields.Text())
		r := request{portal: portal, name: name, formats: fields.ResultFormats(), since: o.flight.now}
		if o.gate.armed {
			p, _ := o.planned(name)
			r.since, r.poll = o.willRun(&p), o.gate.admitted(0)
			o.bindPortal(portal, r.poll)
		}
		if o.forecasts() {
			p, _ := o.planned(name)
			o.foresee(&p.Statement)
		}
		o.send(typ, &r)
	case pgwire.Describe, pgwire.Close:
		onPortal, name := fields.Byte() == 'P', sqlscan.NameOf(fields.Text())
		r := request{onPortal: onPortal, name: name, portal: name}
		o.describeOrClose(typ, &r)
		o.send(typ, &r)
	case pgwire.Execute:
		portal := sqlscan.NameOf(fields.Text())
		o.send(typ, &request{portal: portal, poll: o.flight.portals[portal]})
	case pgwire.FunctionCall:
		o.send(typ, &request{since: o.flight.now})
	case pgwire.Sync:
		o.foreseeAutocommit()
		o.send(typ, &request{})
	case pgwire.CopyDone, pgwire.CopyFail:
		o.send(typ, &request{})
	case pgwire.Password:
		if o.login != nil {
			o.login.fromClient(msg.Body())
		}
	}
	o.gate.admission = nil
}

func (o *Observer) query(fields *pgwire.Fields) {
	text, options := o.text(fields)
	scanner := sqlscan.Scan(text, options)
	for later := false; ; later = true {
		statement, ok := scanner.Next()
		if !ok {
			break
		}
		p, outline := plan{Statement: statement}, scanner.Outline()
		if p.snapshot = outline.Snapshot; statement.Kind == sqlscan.Prepare {
			p.source = o.keepSource(text[outline.Start:outline.End])
		}
		o.foresee(&statement)
		o.send(pgwire.Statement, &request{
			statement: statement, source: p.source, later: later, since: o.willRun(&p), poll: o.gate.admitted(outline.Start),
		})
	}
	o.foreseeAutocommit()
	o.send(pgwire.Query, &request{later: true, since: o.flight.stampIf(options.Cut)})
}

func (o *Observer) parse(fields *pgwire.Fields) {
	name, body := sqlscan.NameOf(fields.Text()), fields.Rest()
	scanner := sqlscan.Scan(o.text(fields))
	statement, _ := scanner.Next()
	p := plan{Statement: statement, snapshot: scanner.Outline().Snapshot}
	switch {
	case o.gate.admission != nil:
		p.source = o.gate.admission.parsed
	case scanner.Outline().Query && name != 0, statement.Kind == sqlscan.Prepare:
		p.source = o.keepSource(body)
	}
	o.willPrepare(name, &p)
	o.send(pgwire.Parse, &request{
		name: name, statement: statement, source: p.source, snapshot: p.snapshot, since: o.flight.stampIf(p.snapshot == sqlscan.MayTakeSnapshot),
	})
}

func (o *Observer) text(fields *pgwire.Fields) ([]byte, sqlscan.Options) {
	text, options := fields.Text(), o.dialect
	if options.Cut = !fields.OK(); options.Cut {
		o.shared.Exceeded(LimitText)
	}
	return text, options
}

func (o *Observer) send(typ byte, r *request) {
	slot := o.pipeline.Send(typ)
	if slot != nil {
		*slot = *r
	}
	o.flight.add(typ, r)
	if r.statement.Wait != nil {
		o.settings.wait.inFlight++
	}
	if r.statement.Guard != nil {
		o.settings.guard.inFlight++
		if o.settings.guard.chosenBy(r.statement.Guard).on {
			o.arm()
		}
	}
	if o.noteLoss(); o.lost {
		o.settings.loseTrack()
	}
}
