package observe

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/pgwire"
)

// The wire does not show a connection's search path, its default isolation or, behind a
// pooler, its database. So the proxy asks on the connection itself, and hides the exchange.

var inquiryText = []byte(`/* gapless.guard */ SELECT pg_catalog.current_setting('transaction_isolation'),
pg_catalog.convert_to(pg_catalog.current_database()::pg_catalog.text, 'UTF8'), pg_catalog.pg_postmaster_start_time(), t,
pg_catalog.convert_to((pg_catalog.pg_identify_object('pg_catalog.pg_class'::pg_catalog.regclass, t, 0)).identity, 'UTF8'),
EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhrelid OPERATOR(pg_catalog.=) t::pg_catalog.oid)
FROM pg_catalog.to_regclass($1) t`)

const (
	// postgresEpoch is the year 2000, in microseconds since 1970.
	postgresEpoch = 946_684_800_000_000
	// firstUserOID is the lowest that a table of the user's can have.
	firstUserOID = 16_384
	// strangerLife is how long a name is trusted to be no feed's. It may come to stand for
	// a feed's table that is too new for the catalog.
	strangerLife = time.Second
	maxNames     = 1_024
)

// resolution is what a name stands for on one connection.
type resolution struct {
	frontier.Question
	at      frontier.Moment
	era     uint32
	catalog uint64
	// table counts once it is settled. It is the zero value if no feed has it.
	table   frontier.Table
	settled bool
	// reached is a frontier that this connection's own polls have proven, in one run of the feed.
	reached int64
	run     uint64
}

// resolved returns nil unless a name is known to stand for what it did.
func (o *Observer) resolved(table sqlscan.Table) *resolution {
	r := o.gate.names[table]
	if r == nil || r.era != o.prepared.era || r.catalog != o.shared.Guard.Catalog().Version ||
		r.OID == 0 || r.table.Feed == "" && r.at.Age() > strangerLife {
		return nil
	}
	return r
}

// inquire returns the requests that ask about a candidate's table. They have a Sync of
// their own if the client's have had theirs, so that they start no transaction for it.
func (o *Observer) inquire(c *candidate) []byte {
	alone := !o.flight.unsynced
	o.sieve.inquirer, o.sieve.inquiresAlone = c, alone
	parameter := binary.BigEndian.AppendUint32([]byte{0, 0, 0, 1}, uint32(len(c.Written)))
	out := o.prepareOwn(inquiryText, []byte{0, 0})
	out = o.inject(out, pgwire.Bind, request{}, ownName, ownName, parameter, []byte(c.Written), []byte{0, 1, 0, 1})
	out = o.inject(out, pgwire.Execute, request{}, ownName, []byte{0, 0, 0, 0})
	out = o.closeOwnStatement(o.inject(out, pgwire.Close, request{}, []byte("P"), ownName))
	if !alone {
		return o.awaitServer(out)
	}
	o.gate.stall = awaitingServer
	return o.inject(out, pgwire.Sync, request{})
}

// ownReply takes a whole reply to a request of the proxy's, and reports whether the client must see it.
func (o *Observer) ownReply(typ byte, msg pgwire.Message) (shown bool) {
	s := &o.sieve
	switch typ {
	case pgwire.ErrorResponse:
		// In the client's pipeline the server now skips to the client's Sync, so the client must hear of it.
		shown = s.inquirer == nil || !s.inquiresAlone || !bytes.Contains(msg, []byte("\x00VERROR\x00"))
		if !shown {
			s.inquirer.failure = slices.Clone(msg)
		}
		o.reply(typ, msg)
	case pgwire.ReadyForQuery:
		o.reply(typ, msg)
	default:
		o.settled = false
		o.noteSnapshot(o.pipeline.Reply(typ))
		if o.noteLoss(); typ == pgwire.DataRow && s.inquirer != nil {
			o.learn(s.inquirer, pgwire.Values(msg.Body()))
		}
	}
	return shown
}

func (o *Observer) learn(c *candidate, row [][]byte) {
	if len(row) != 6 || len(row[2]) != 8 {
		return
	}
	g := &o.gate
	if o.txn.isolation = wholeTransaction; bytes.HasPrefix(row[0], []byte("read ")) { // committed, or uncommitted
		o.txn.isolation = eachStatement
	}
	g.server = frontier.Server{Database: string(row[1]), Started: int64(binary.BigEndian.Uint64(row[2])) + postgresEpoch}
	r := &resolution{
		Question: frontier.Question{Database: g.server.Database, Table: string(row[4]), Child: string(row[5]) == "\x01"},
		at:       frontier.Now(), era: o.prepared.era, catalog: o.shared.Guard.Catalog().Version,
	}
	if len(row[3]) == 4 {
		r.OID = binary.BigEndian.Uint32(row[3])
	}
	r.settled = r.OID < firstUserOID
	if old := g.names[c.Table]; old != nil && old.OID == r.OID {
		r.reached, r.run = old.reached, old.run
	}
	if g.names == nil || len(g.names) >= maxNames {
		g.names = map[sqlscan.Table]*resolution{}
	}
	g.names[c.Table], c.name = r, r
}
