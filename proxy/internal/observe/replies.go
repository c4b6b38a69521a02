package observe

import (
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/pgwire"
)

// paired is a request that a reply belongs to.
type paired = pgwire.Request[request]

// reply takes in one whole message from the server. Its verdict counts only for
// the types that mayEdit lists.
func (o *Observer) reply(typ byte, msg pgwire.Message) verdict {
	switch {
	case typ == pgwire.ParameterStatus:
		o.parameterChanged(msg.Body())
		return verdict{}
	case o.login != nil:
		return o.loginReply(typ, msg)
	case o.passive:
		return verdict{}
	case typ == pgwire.NoticeResponse:
		return verdict{drop: o.notice(msg.Body())}
	}
	r := o.pipeline.Reply(typ)
	o.noteLoss()
	o.settled = o.settled && r == nil
	o.noteSnapshot(r)
	switch typ {
	case pgwire.CommandComplete:
		o.start(r)
		return o.complete(pgwire.Tag(msg.Body()))
	case pgwire.ReadyForQuery:
		fields := pgwire.Read(msg.Body())
		return o.ready(fields.Byte())
	case pgwire.DataRow:
		o.start(r)
		o.row(msg.Body())
	case pgwire.PortalSuspended:
		o.start(r)
		o.suspend()
	case pgwire.ErrorResponse:
		o.fail(r, msg.Body())
	case pgwire.FunctionCallResponse:
		o.txn.did(sqlscan.MayWrite)
	default:
		if r != nil {
			o.acknowledge(typ, r, msg.Body())
		}
	}
	return verdict{}
}

// acknowledge follows the replies that make, describe and drop statements and portals.
func (o *Observer) acknowledge(typ byte, r *paired, body []byte) {
	p, data := &o.prepared, &r.Data
	switch {
	case typ == pgwire.ParseComplete:
		o.remember(data.name, &plan{Statement: data.statement, snapshot: data.snapshot, source: data.source})
	case typ == pgwire.BindComplete:
		if !p.bind(data) {
			o.shared.Exceeded(LimitPortals)
		}
	case typ == pgwire.CloseComplete:
		p.table(data.onPortal).remove(data.name)
	case typ == pgwire.RowDescription && r.Type == pgwire.Describe:
		table := p.table(data.onPortal)
		if described, ok := table.get(data.name); ok && described.mayInsert() {
			o.describe(&described, body, data.onPortal)
			table.put(data.name, &described, maxStatements)
		}
	case typ == pgwire.RowDescription:
		o.start(r)
		if o.run.mayInsert() {
			o.describe(&o.run.plan, body, true)
			o.run.collecting = o.watches(o.run.result.table)
		}
	}
}

func (o *Observer) remember(name sqlscan.Name, p *plan) {
	if !o.prepared.statements.put(name, p, maxStatements) {
		o.flight.overflowed = true
		o.shared.Exceeded(LimitStatements)
	}
}

// complete follows a command tag. The tag says what happened; the statement's
// text only tells apart what the tag does not.
func (o *Observer) complete(command []byte, rows int64) verdict {
	defer o.run.reset()
	o.txn.failed = false
	if v, isControl := o.control(command); isControl {
		return v
	}
	o.ran(effectOf(command))
	o.deleted(command, rows)
	switch statement := &o.run.Statement; string(command) {
	case "INSERT":
		o.inserted(rows)
	case "COPY":
		if statement.Kind == sqlscan.CopyFrom {
			o.inserted(rows)
		}
	case "SELECT":
		if rows > 0 { // or else its set_config was never called
			return o.assign(statement)
		}
	case "TRUNCATE TABLE":
		o.txn.truncated = true
	case "SET", "RESET":
		return o.assign(statement)
	default:
		o.tidy(command)
	}
	return verdict{}
}

// tidy follows the SQL commands that make and drop statements and portals.
func (o *Observer) tidy(command []byte) {
	switch p, statement := &o.prepared, &o.run.Statement; string(command) {
	case "PREPARE":
		if statement.Kind == sqlscan.Prepare {
			o.remember(statement.Name, o.run.inner())
		} else {
			p.statements.named = nil
		}
	case "DEALLOCATE":
		p.statements.remove(statement.Name)
	case "DEALLOCATE ALL":
		p.statements.named = nil
	case "DISCARD ALL": // commits at once, whatever follows it in a pipeline
		p.statements.named, p.portals.named = nil, nil
		o.assign(&sqlscan.Statement{ResetsAll: true})
		o.settings.commit()
	case "DECLARE CURSOR", "CLOSE CURSOR", "CLOSE CURSOR ALL":
		p.portals.named = nil
	}
}

// effectOf returns the least that a command does, whatever its text.
func effectOf(command []byte) sqlscan.Effect {
	switch string(command) {
	case "SELECT", "SHOW", "SET", "RESET", "FETCH", "MOVE", "COPY", "EXPLAIN", "PREPARE", "DEALLOCATE", "DEALLOCATE ALL",
		"DECLARE CURSOR", "CLOSE CURSOR", "CLOSE CURSOR ALL", "LISTEN", "UNLISTEN", "NOTIFY", "LOCK TABLE",
		"DISCARD ALL", "DISCARD PLANS", "DISCARD SEQUENCES", "DISCARD TEMP", "SET CONSTRAINTS":
		return sqlscan.Reads
	}
	return sqlscan.Writes
}

// ran notes what the current statement may have done to tables and to names.
func (o *Observer) ran(least sqlscan.Effect) {
	statement := &o.run.Statement
	o.txn.did(max(least, statement.Effect))
	if statement.Kind == sqlscan.Unknown {
		o.txn.did(sqlscan.MayWrite)
	}
	if !o.txn.inBlock && o.run.mayEndTransaction() {
		o.txn.doubtful, o.txn.own.void = o.txn.doubtful || o.txn.hasIDs, true
	}
	if statement.Shifts || statement.Kind == sqlscan.Unknown || statement.ResetsAll && o.prepared.shifted {
		o.prepared.era++
		o.prepared.shifted, o.txn.shifted = true, true
	}
}

// suspend follows a portal that stopped at the client's limit on rows. An INSERT
// has by then run to its end, and asyncpg's fetchval never asks for its tag.
func (o *Observer) suspend() {
	o.ran(sqlscan.Reads)
	o.deleted(nil, 0)
	if o.run.Kind == sqlscan.Insert {
		o.inserted(0)
	}
	o.assign(&o.run.Statement)
	o.run.reset()
}

func (o *Observer) fail(r *paired, body []byte) {
	if r == nil || r.Type == pgwire.Execute || r.Type == pgwire.Statement || r.Type == pgwire.Query {
		o.start(r)
		o.ran(sqlscan.Reads)
		o.txn.partlyCommitted = o.run.Kind == sqlscan.Procedure || o.run.Kind == sqlscan.Unknown
	}
	if o.txn.hasIDs {
		code, _ := pgwire.Report(body)
		o.txn.interrupted = o.txn.interrupted || mayFollowCommit(code)
	}
	o.txn.failed = true
	o.run.reset()
}
