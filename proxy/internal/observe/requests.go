package observe

import (
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/pgwire"
)

// request is what is remembered of a client's message until its reply.
type request struct {
	statement sqlscan.Statement // of a Parse, or one of a Query's
	// name is the prepared statement, and portal the portal, that the message names.
	name, portal sqlscan.Name
	formats      pgwire.Formats // of a Bind
	onPortal     bool           // of a Describe or a Close
	// later marks all but the first statement of a Query. Which tag is theirs rests
	// on the scanner's having split the text as the server did.
	later bool
}

// FromClient reads bytes that are about to go to the server, unchanged.
func (o *Observer) FromClient(src []byte) {
	for len(src) > 0 && !o.client.Broken() {
		typ := o.client.Type(src)
		msg, n, done := o.client.Next(src, typ != pgwire.CopyData && typ != pgwire.FunctionCall)
		if done && typ != pgwire.CopyData && !o.passive {
			o.request(typ, msg)
		}
		src = src[n:]
	}
	o.client.Rest()
}

func (o *Observer) request(typ byte, msg pgwire.Message) {
	fields := pgwire.Read(msg.Body())
	switch typ {
	case pgwire.Query:
		scanner := o.scan(&fields)
		for later := false; ; later = true {
			statement, ok := scanner.Next()
			if !ok {
				break
			}
			o.send(pgwire.Statement, &request{statement: statement, later: later})
		}
		o.send(typ, &request{later: true})
	case pgwire.Parse:
		name := sqlscan.NameOf(fields.Text())
		scanner := o.scan(&fields)
		statement, _ := scanner.Next()
		o.send(typ, &request{name: name, statement: statement})
	case pgwire.Bind:
		portal, name := sqlscan.NameOf(fields.Text()), sqlscan.NameOf(fields.Text())
		o.send(typ, &request{portal: portal, name: name, formats: fields.ResultFormats()})
	case pgwire.Describe, pgwire.Close:
		onPortal, name := fields.Byte() == 'P', sqlscan.NameOf(fields.Text())
		o.send(typ, &request{onPortal: onPortal, name: name, portal: name})
	case pgwire.Execute:
		o.send(typ, &request{portal: sqlscan.NameOf(fields.Text())})
	case pgwire.Sync, pgwire.FunctionCall, pgwire.CopyDone, pgwire.CopyFail:
		o.send(typ, &request{})
	case pgwire.Password:
		if o.login != nil {
			o.login.fromClient(msg.Body())
		}
	}
}

func (o *Observer) scan(fields *pgwire.Fields) sqlscan.Scanner {
	text, options := fields.Text(), o.dialect
	if options.Cut = !fields.OK(); options.Cut {
		o.shared.Exceeded(LimitText)
	}
	return sqlscan.Scan(text, options)
}

func (o *Observer) send(typ byte, r *request) {
	slot := o.pipeline.Send(typ)
	if slot != nil {
		*slot = *r
	}
	o.noteLoss()
	if r.statement.Wait != nil {
		o.wait.inFlight++
		if o.lost {
			o.wait.loseTrack()
		}
	}
}
