package observe

import (
	"math"
	"time"

	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/guard"
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/pgwire"
)

const (
	// maxUndecided is how much of a row may come before its id.
	maxUndecided = 64 << 20
	// heldBackRecheck is how old a reading may grow while it holds a poller back.
	heldBackRecheck = 200 * time.Millisecond
)

// sieve looks at each message from the server before the rest of the observer does.
type sieve struct {
	// backlog is the start of a message whose fate depends on what is still to come.
	backlog backlog
	// dropping: the rest of the current row is withheld.
	dropping bool
	// inquirer waits for the inquiry in flight, which has a Sync of its own if inquiresAlone.
	inquirer      *candidate
	inquiresAlone bool
}

// poll is what the guard does to the reply of one statement or portal.
type poll struct {
	// refusal takes the place of the error that the server has been made to raise.
	refusal pgwire.Message
	failed  bool
	// unguarded, if set, gets a warning.
	unguarded *guard.Unguarded

	table   frontier.Table
	reading frontier.Reading
	name    *resolution
	// sifts: rows above the frontier are taken out.
	sifts, ascending bool
	// unsure: the reply may rightly be another table's.
	unsure bool

	// These are the gate's, for a portal.
	portal                   []byte
	describing, ownStatement bool
	// wanted is the size of a piece that is to be made up, and owed what it still lacks.
	wanted, owed int64

	progress
}

// progress is how far a poll's reply has come.
type progress struct {
	// active says that gapless.guard was on when the statement began, and that its table is a feed's.
	begun, active, described bool
	// since is no later than its snapshot.
	since frontier.Moment
	// through is the highest id that may pass. If extends is set, a row at the very next id
	// moves it on: that row has committed, and there is no gap below it.
	through int64
	extends bool
	column  int
	binary  bool
	// passed and withheld count the rows of the current piece.
	passed, withheld int64
	// spent says that no later row can pass.
	spent bool
}

// screen looks at the message that starts at this place. It reports whether enough has
// arrived, and how many bytes it has dealt with in the observer's stead.
func (o *Observer) screen(e *editor, at int) (n int, arrived bool) {
	rest, r := e.src[at:], o.pipeline.Next()
	typ := rest[0]
	switch {
	case o.gate.closed:
		return 0, false
	case r == nil || r.Data.poll == nil && !r.Data.own || o.login != nil:
		return 0, true
	case typ == pgwire.NoticeResponse || typ == pgwire.ParameterStatus || typ == pgwire.Notification || typ == pgwire.CopyData:
		return 0, true
	case len(rest) < pgwire.HeaderSize:
		return 0, false
	}
	msg, p := pgwire.Message(rest), r.Data.poll
	whole := len(rest) >= msg.Size()
	if msg.Size() < pgwire.HeaderSize {
		return 0, true
	}
	if whole {
		msg = msg[:msg.Size()]
	}
	switch {
	case typ == pgwire.DataRow && !r.Data.own:
		return 0, o.siftRow(p, msg, whole)
	case !whole:
		return 0, false
	}
	var instead []byte
	if p != nil {
		e.insert(at, o.accompany(p, r, msg))
		instead = o.substitute(p, msg)
	}
	switch {
	case r.Data.own && !o.ownReply(typ, msg):
		instead = []byte{}
	case !r.Data.own:
		e.insert(at, o.reply(typ, msg).before)
	}
	if instead != nil {
		e.insert(at, instead)
		e.cut(at, at+len(msg))
	}
	return len(msg), true
}

// accompany follows a message other than a row, and returns a warning to go before it, or nil.
func (o *Observer) accompany(p *poll, r *paired, msg pgwire.Message) []byte {
	if msg[0] == pgwire.ErrorResponse {
		return nil
	}
	if !p.begun {
		p.begun, p.active, p.extends = true, o.settings.guard.current.on, o.txn.effect == sqlscan.Reads
		if p.since = r.Data.since; o.txn.isolation != eachStatement {
			p.since = earlier(p.since, o.txn.since)
		}
		switch {
		case !p.active:
		case p.unguarded != nil:
			p.unguarded.Application = o.session.Application
			o.shared.Guard.Passed(*p.unguarded)
			return pgwire.AppendWarning(nil, "gapless.guard did not guard this statement, so it can miss events: "+p.unguarded.Problem.Explain())
		case !p.sifts:
			o.shared.Guard.Polled(p.table.Feed, o.session.Application)
		}
	}
	if msg[0] == pgwire.RowDescription && p.active && p.sifts && !p.described && !o.aim(p, msg.Body()) {
		o.shared.Guard.Failed()
		return pgwire.AppendWarning(nil, "gapless.guard returned no rows: the poll read another table than was expected, and its frontier is not known yet; poll again")
	}
	return nil
}

// aim finds the id column and the frontier. If it reports false, no row may pass.
func (o *Observer) aim(p *poll, description []byte) bool {
	p.described, p.column = true, -1
	for i, column := range pgwire.Columns(description) {
		if known := o.shared.Guard.Catalog().ByOID(column.Table); known != nil && known.OID != p.table.OID && known.IDColumn == column.Attribute {
			o.redirect(p, known)
		}
		if p.table.Feed != "" && column.Table == p.table.OID && column.Attribute == p.table.IDColumn && column.IsInteger() {
			p.column, p.binary = i, column.Binary
			break
		}
	}
	if p.column < 0 && p.unsure {
		p.active = false
		return true
	}
	through, known := p.reading.History.Before(p.since)
	if p.column < 0 || !known {
		clear(o.gate.names)
		p.spent = true
		return false
	}
	if p.through = through; p.name != nil {
		if p.name.run != p.reading.Run {
			p.name.run, p.name.reached = p.reading.Run, math.MinInt64
		}
		p.through = max(through, p.name.reached)
	}
	if proof := o.shared.Guard.Proven(p.table.Feed); proof.Run == p.reading.Run && proof.At <= p.since {
		p.through = max(p.through, proof.Through)
	}
	o.shared.Guard.Polled(p.table.Feed, o.session.Application)
	return true
}

// redirect is for a poll that has read another feed's table than the gate expected.
func (o *Observer) redirect(p *poll, to *guard.Relation) {
	clear(o.gate.names)
	reading, known := o.shared.Guard.Peek(to)
	if known && o.gate.server.Database != "" && reading.Server.Database != o.gate.server.Database {
		return // a copy of a database has the same OIDs
	}
	p.table, p.reading, p.name = to.Table, frontier.Reading{}, nil
	if known && (o.gate.server == frontier.Server{} || reading.Server == o.gate.server) {
		p.reading = reading
	}
}

// siftRow reports whether enough of a row has arrived to decide on it.
func (o *Observer) siftRow(p *poll, row pgwire.Message, whole bool) bool {
	if !p.active || !p.sifts {
		p.passed++
		return true
	}
	id, readable := int64(0), false
	if !p.spent && p.described {
		if id, readable = pgwire.Integer(row.Body(), p.column, p.binary); !readable && !whole {
			if len(row) > maxUndecided {
				o.cutOff("a row has more than 64 MiB before its id; select the id first")
			}
			return false
		}
	}
	switch {
	case readable && id <= p.through, !readable && !p.spent && p.described: // a NULL is no event
	case readable && p.extends && id-1 == p.through:
		if p.through = id; p.name != nil && p.name.run == p.reading.Run {
			p.name.reached, o.txn.proved = max(p.name.reached, id), p.name
		}
	default:
		if readable && p.withheld == 0 && (id > p.reading.Last || p.reading.ReadAt.Age() > heldBackRecheck) {
			o.shared.Guard.Outdate(guard.Gaps)
		}
		p.withheld++
		p.spent, o.sieve.dropping = p.spent || p.ascending, true
		return true
	}
	p.passed++
	return true
}

// substitute returns what the client gets in the place of a message; nil for the message itself.
func (o *Observer) substitute(p *poll, msg pgwire.Message) (instead []byte) {
	switch typ := msg[0]; {
	case typ == pgwire.ErrorResponse && p.refusal != nil:
		if code, _ := pgwire.Report(msg.Body()); !isProvoked(string(code)) {
			return nil
		}
		if p.failed {
			o.shared.Guard.Failed()
		}
		return p.refusal
	case !p.sifts || typ != pgwire.CommandComplete && typ != pgwire.PortalSuspended:
		return nil
	case typ == pgwire.PortalSuspended && !p.spent && p.passed < p.wanted:
		p.owed = p.wanted - p.passed
		return []byte{}
	case p.withheld > 0 && (typ == pgwire.CommandComplete || p.spent):
		instead = pgwire.AppendTag(nil, "SELECT", p.passed)
	}
	if p.withheld > 0 {
		o.shared.Guard.Withheld(p.table.Feed, o.session.Application, p.withheld)
	}
	p.passed, p.withheld, p.wanted = 0, 0, 0
	return instead
}

// isProvoked reports whether an error is one that failingText or failingPortal causes.
func isProvoked(code string) bool {
	return code == "22P02" || code == "34000" || code == inFailedTransaction
}
