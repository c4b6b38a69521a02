package observe

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/guard"
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/pgwire"
)

const (
	// lookAheadTime is how long a frontier is awaited for a table that may not be the one meant.
	lookAheadTime = 250 * time.Millisecond
	// A frontier from before the transaction is right at any isolation. If the transaction
	// is younger than this, a newer one is not worth an inquiry.
	youngTransaction = 10 * time.Millisecond
)

// ErrCancelled is the cause with which a cancel request ends an Errand's context.
var ErrCancelled = errors.New("canceling statement due to user request")

// candidate is one run of a suspect, on its way through the gate.
type candidate struct {
	*suspect
	sqlscan.Outline
	preceding
	onlyParsed, indirect, limitIsOne bool

	// Each step is taken at most once, but for one restart.
	lookedAhead, inquired, asked, restarted bool
	// name, or else failure, is the inquiry's result.
	name    *resolution
	failure pgwire.Message
	// These are the latest errand's.
	answer    frontier.Answer
	err       error
	cancelled bool

	// poll is nil if the statement goes on as it is. bounded is its new text, if it has one.
	poll    *poll
	bounded []byte
}

// resolve takes the next step, and reports whether that was the last. Otherwise the gate is stalled.
func (o *Observer) resolve(e *editor, at int, c *candidate) bool {
	o.sieve.inquirer = nil
	switch {
	case o.pipeline.Skipping(), !o.inFlux() && !o.mayBeGuarded(c) && c.failure == nil:
		return true
	case o.lost:
		if !c.onlyParsed && c.shape("") != sqlscan.Unguardable {
			o.cutOff(tooManyRequests)
		}
		return true
	case c.cancelled:
		o.refuse(c, pgwire.AppendError(nil, pgwire.QueryCanceled, ErrCancelled.Error(), ""))
		return true
	case c.asked && c.err == nil && c.answer.Table.Feed == "" && (c.answer.Replaced || !c.inquired) && !c.restarted:
		delete(o.gate.names, c.Table) // the question may have been about a table that has gone
		c.restarted, c.inquired, c.asked, c.name = true, false, false, nil
	case !c.inquired && !c.asked:
		c.name = o.resolved(c.Table)
	}
	inquires := !c.onlyParsed && !c.inquired && !c.asked && o.mustInquire(c)
	switch {
	case (inquires || c.onlyParsed) && o.lookAhead(c):
		return false
	case inquires:
		c.inquired, c.name = true, nil
		e.insert(at, o.inquire(c))
		return false
	case c.onlyParsed:
		return true
	}
	return o.judge(c)
}

// unsure reports whether the earlier statements of its Query may change what the gate knows.
func (o *Observer) unsure(c *candidate) bool {
	return c.shift || c.end && (c.chosen != nil || o.mayDiffer())
}

func (o *Observer) mayBeGuarded(c *candidate) bool {
	return cmp.Or(c.chosen, o.settings.guard.current).on || c.end && o.unsure(c)
}

// shape is how this run reads a table whose id column has this name, or an unknown one.
func (c *candidate) shape(id string) sqlscan.Shape {
	if r := c.reads(id); r.LimitParameter > 0 && !c.limitIsOne && !c.onlyParsed {
		return r.Otherwise
	}
	return c.reading.Shape
}

func (o *Observer) mustInquire(c *candidate) bool {
	switch {
	case c.shape("") == sqlscan.NoPoll:
		return false
	case c.name == nil || o.inFlux():
		return true
	case c.name.at >= o.gate.admission.began:
		return false
	case c.shape("") == sqlscan.Opaque: // its reply will not show which table it read
		return true
	case c.name.table.Feed == "", c.shape("") == sqlscan.Unguardable:
		return false
	}
	reading, known := o.shared.Guard.Recent(c.name.table)
	if known && reading.Server != o.gate.server {
		return true
	}
	since := o.earlierSnapshot()
	if since == 0 || o.nextIsolation() != unverified {
		return false
	}
	_, known = reading.History.Before(since)
	return !known || since.Age() > youngTransaction
}

// lookAhead has the likeliest feed read before a Parse or an inquiry takes the transaction's
// snapshot, after which that may be too late. It reports whether the gate is stalled for it.
func (o *Observer) lookAhead(c *candidate) bool {
	g, shape := o.shared.Guard, c.shape("")
	if c.lookedAhead || o.earlierSnapshot() != 0 || shape == sqlscan.Unguardable {
		return false
	}
	c.lookedAhead = true
	last, likeliest := o.gate.names[c.Table], g.Catalog().Guess(c.Mention)
	if last != nil {
		likeliest = g.Catalog().ByOID(last.table.OID)
	}
	if likeliest == nil {
		return false
	}
	if reading, known := g.Recent(likeliest.Table); known && !g.ShouldRenew(reading, c.matters(last == nil)) {
		return false
	}
	o.ask(c, likeliest.Question(o.gate.server.Database), frontier.Server{}, lookAheadTime)
	return true
}

func (o *Observer) ask(c *candidate, question frontier.Question, server frontier.Server, patience time.Duration) {
	g := o.shared.Guard
	o.gate.stall, o.gate.errand = awaitingErrand, func(ctx context.Context) {
		timed, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if c.answer, c.err = g.Ask(timed, question, server); c.answer.Replaced && c.restarted {
			c.err = errors.New("it has just been replaced")
		}
		c.cancelled = errors.Is(context.Cause(ctx), ErrCancelled)
	}
}

// judge decides, with all that the connection can tell, unless the feed has to be asked first.
func (o *Observer) judge(c *candidate) bool {
	name := c.name
	if c.failure != nil {
		if code, _ := pgwire.Report(c.failure.Body()); !c.end || string(code) != inFailedTransaction {
			c.poll = &poll{refusal: c.failure} // the statement itself would have met it
			return true
		}
		c.shift = true
	}
	if name == nil || name.settled && name.table.Feed == "" {
		o.passStranger(c)
		return true
	}
	table := name.table
	if known := o.shared.Guard.Catalog().ByOID(name.OID); known != nil && !name.settled {
		table = known.Table
	}
	shape := c.shape(table.ID)
	reading, usable := o.shared.Guard.Recent(table)
	if usable = usable && reading.Server == o.gate.server; usable {
		name.table, name.settled = table, true
	}
	switch {
	case shape == sqlscan.NoPoll:
	case shape == sqlscan.Unguardable:
		if usable || reading.Server.Database != "" && reading.Server.Database == name.Database || name.settled {
			o.pass(c, table.Feed, c.reading.Problem)
		}
	case !c.asked && (!usable || o.wantsNewer(c, table, reading)):
		c.asked = true
		o.ask(c, name.Question, o.gate.server, max(guard.Patience-o.gate.admission.began.Age(), lookAheadTime))
		return false
	case c.asked && c.err == nil:
		if name.table, name.settled = c.answer.Table, true; name.table.Feed == "" {
			o.passStranger(c)
		} else {
			o.protect(c, name.table, c.answer.Reading)
		}
	case usable:
		o.protect(c, table, reading)
	default:
		o.refuse(c, pgwire.AppendError(nil, pgwire.SerializationFailure,
			"gapless.guard cannot tell which ids of "+name.Table+" may still commit: "+c.err.Error(), "Retry the transaction."))
	}
	return true
}

const inFailedTransaction = "25P02"

func (o *Observer) wantsNewer(c *candidate, table frontier.Table, reading frontier.Reading) bool {
	if since := o.earlierSnapshot(); since != 0 || c.answer.Table == table {
		return false // a newer one would be of no use, or this one has just been read
	}
	return o.shared.Guard.ShouldRenew(reading, c.matters(c.inquired && c.name.run == 0))
}

// matters returns the news that could make a statement see less than it may.
func (c *candidate) matters(isFirst bool) guard.News {
	switch {
	case isFirst || c.reading.Shape == sqlscan.Opaque:
		return guard.Anything
	case c.reading.Unbroken:
		return guard.Gaps
	}
	return guard.Rows
}

// passStranger is for a table that is no feed's, unless the name has come to stand for another.
func (o *Observer) passStranger(c *candidate) {
	feed := c.Name
	if guess := o.shared.Guard.Catalog().Guess(c.Mention); guess != nil {
		feed = guess.Feed
	}
	switch shape := c.shape(""); {
	case shape == sqlscan.Poll:
		if c.poll = (&poll{sifts: true, unsure: true, ascending: c.reading.Ascending}); c.name != nil {
			c.poll.table.OID = c.name.OID
		}
	case !o.unsure(c):
	case shape == sqlscan.Opaque:
		o.pass(c, feed, sqlscan.NotAlone)
	case shape == sqlscan.Unguardable:
		o.pass(c, feed, c.reading.Problem)
	}
}

func (o *Observer) protect(c *candidate, table frontier.Table, reading frontier.Reading) {
	shape := c.shape(table.ID)
	through, known := reading.History.Before(cmp.Or(o.earlierSnapshot(), o.flight.now))
	switch {
	case shape == sqlscan.NoPoll:
	case shape == sqlscan.Unguardable:
		o.pass(c, table.Feed, c.reading.Problem)
	case shape == sqlscan.Opaque && c.indirect:
		o.pass(c, table.Feed, sqlscan.SQLPrepare)
	case shape == sqlscan.Opaque && o.unsure(c):
		o.pass(c, table.Feed, sqlscan.NotAlone)
	case !known:
		o.refuse(c, pgwire.AppendError(nil, pgwire.SerializationFailure,
			"gapless.guard cannot tell which ids of "+c.name.Table+" were open when this transaction took its snapshot", "Retry the transaction."))
	case shape == sqlscan.Opaque:
		c.poll, c.bounded = &poll{table: table}, c.Bounded(c.reading, table.ID, through)
	default:
		c.poll = &poll{table: table, reading: reading, name: c.name, sifts: true, unsure: o.unsure(c), ascending: c.reading.Ascending}
	}
}

func (o *Observer) pass(c *candidate, feed string, problem sqlscan.Problem) {
	c.poll = &poll{unguarded: &guard.Unguarded{Feed: feed, Statement: c.shown(), Problem: problem}}
}

func (o *Observer) refuse(c *candidate, refusal pgwire.Message) {
	c.poll = &poll{refusal: refusal, failed: !c.cancelled}
}
