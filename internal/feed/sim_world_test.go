package feed

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

// world is one seed's database, writers, sidecars and subscribers.
type world struct {
	ctx    context.Context
	random *rand.Rand
	moment moment
	clock  time.Time

	db          *database
	saved       *database
	sidecars    []*modelSidecar
	subscribers []*modelSubscriber
	// unique numbers rows, files and whatever else must never repeat.
	unique uint32
	// restarts counts the times that every connection to the database broke.
	restarts int

	// exact says that setup has recorded every deletion, so no reload may be needless.
	exact bool
	// readOnly says that the sidecars cannot store a new generation.
	readOnly bool
	// restartsAtPrunes has rows deleted that no running sidecar has read, so that cursors
	// must be judged on their own evidence.
	restartsAtPrunes bool
	// limits are the sidecars'. drowsy has some transactions idle for long.
	limits limits
	drowsy bool
	// locksAfterRows breaks the driver on purpose.
	locksAfterRows bool
	// calm is set at the end, when nothing goes wrong any more.
	calm bool
	// upsets counts the events after which any cursor may be refused. A request from
	// before unsettledUntil may be answered as things were before the latest.
	upsets         int
	unsettledUntil moment

	// covered is the latest commit that a read went ahead of, and sighted the latest that such a read found.
	covered *modelAhead
	sighted sighting

	seen      map[string]int
	tracing   bool
	trace     []string
	violation string
}

func newWorld(seed uint64, seen map[string]int) *world {
	w := &world{ctx: context.Background(), random: rand.New(rand.NewPCG(seed, 0)), clock: time.Unix(1e9, 0), seen: seen, unique: 1}
	w.db = &database{nextXID: 100, table: Table{Definition: Definition{TableOID: 1, SequenceFile: 1}, Sequence: Sequence{OID: 1, Min: 1}}}
	if w.exact = w.oneIn(3); w.exact {
		w.db.table.SetupID = 1
	}
	if !w.exact && w.oneIn(4) {
		w.replacePartition()
	}
	if w.oneIn(8) {
		w.db.table.Sequence.Grant = "GRANT"
	}
	w.readOnly, w.restartsAtPrunes, w.drowsy = w.oneIn(3), w.oneIn(3), w.oneIn(2)
	if w.limits = usualLimits; w.oneIn(2) {
		few := w.random.IntN(2)
		w.limits = limits{few: few, carried: few + 2, open: 8, old: 12, probed: 3, cursor: 12}
	}
	for i := range 1 + w.random.IntN(3) {
		s := &modelSidecar{w: w, name: fmt.Sprint("sidecar ", i), epochs: map[uint64]uint32{}}
		s.restart()
		w.sidecars = append(w.sidecars, s)
	}
	for i := range 4 {
		var scoped *filter.Filter
		if (seed+uint64(i))%3 == 0 {
			scoped, _ = filter.New(nil, []string{"1"})
		}
		w.subscribers = append(w.subscribers, &modelSubscriber{
			w: w, filter: scoped, name: fmt.Sprint("subscriber ", i), start: Start(w.random.IntN(3)),
			order: []api.Order{"", "", api.OrderID}[w.random.IntN(3)], limit: []int{1, 2, 100}[w.random.IntN(3)],
		})
	}
	return w
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *world) fresh() uint32 { w.unique++; return w.unique }

func (w *world) log(format string, args ...any) {
	if w.tracing {
		w.trace = append(w.trace, fmt.Sprintf("%4d ", w.moment)+fmt.Sprintf(format, args...))
	}
}

func (w *world) logRead(s *modelSidecar, result TailResult) {
	if r := s.machine.run; w.tracing && r != nil {
		t := &r.tail
		w.log("%s reads %q: last %d, open %q, dead %q, clear %d, doubted %q at %d, complete %v",
			s.name, IDsOf(result.Events), t.High, t.Open, t.dead, t.clear, t.doubted, t.doubtedAt, t.Complete)
	}
}

func (w *world) fail(format string, args ...any) {
	if w.violation == "" {
		w.violation = fmt.Sprintf(format, args...)
		w.log("VIOLATION: %s", w.violation)
		w.tracing = false
	}
}

// action is one thing that can happen, and how often.
type action struct {
	weight int
	do     func(*world)
}

var actions = []action{
	{300, func(w *world) { w.sidecars[w.random.IntN(len(w.sidecars))].turn() }},
	{200, func(w *world) { w.subscribers[w.random.IntN(len(w.subscribers))].turn() }},
	{40, (*world).serve},
	{120, (*world).write},
	{15, (*world).commitAhead},
	{12, (*world).prune},
	{10, (*world).burn},
	{10, func(w *world) { w.db.shownDeleted = w.db.deletedRows }},
	{10, func(w *world) { w.clock = w.clock.Add(time.Duration(w.random.Int64N(int64(time.Second)))) }},
	{3, (*world).troubleSidecar},
	{2, (*world).troubleDatabase},
	{2, (*world).alter},
}

// play acts at random, with a mix of its own, and then lets everyone catch up.
func (w *world) play(length int) {
	var deck []func(*world)
	for i, a := range actions {
		scale := []int{0, 1, 2, 2, 4, 8}[w.random.IntN(6)]
		if i < 4 {
			scale = max(scale, 1)
		}
		deck = append(deck, slices.Repeat([]func(*world){a.do}, a.weight*scale/2)...)
	}
	for range w.random.IntN(30) { // history from before any sidecar
		if w.write(); w.drowsy && w.oneIn(8) {
			w.burn()
		}
	}
	for ; length > 0 && w.violation == ""; length-- {
		w.tick()
		deck[w.random.IntN(len(deck))](w)
		w.watchCover()
	}
	w.settle()
}

func (w *world) tick() { w.moment, w.clock = w.moment+1, w.clock.Add(time.Millisecond) }

// refresh has a sidecar read to the table's end, and reports whether it could.
func (w *world) refresh(s *modelSidecar) bool {
	ticket := s.inbox.RequestRead()
	for range 1000 {
		if view := s.machine.View(); view.Ticket >= ticket && (!view.Serving || view.Tail.Complete || view.State == api.StatePaused) {
			return view.Serving && view.Tail.Complete
		}
		if !s.turn() {
			w.clock = w.clock.Add(100 * time.Millisecond)
		}
	}
	w.fail("%s does not answer", s.name)
	return false
}

// serve sees one request through, with nothing else happening meanwhile.
func (w *world) serve() { w.serveOne(w.subscribers[w.random.IntN(len(w.subscribers))]) }

func (w *world) serveOne(s *modelSubscriber) {
	for s.turn(); s.sidecar != nil && w.violation == ""; s.turn() {
		if w.tick(); s.view == nil && !s.sidecar.turn() {
			w.clock = w.clock.Add(100 * time.Millisecond)
		}
	}
}

// settle ends every transaction. Every subscriber must then catch up, and lack nothing.
func (w *world) settle() {
	for len(w.db.running) > 0 {
		w.tick()
		w.end(w.db.running[0], w.oneIn(2))
	}
	for _, s := range w.subscribers {
		s.sidecar = nil
	}
	w.tick()
	w.insertAlone(w.nextval(&modelTxn{}))
	w.db.shownDeleted, w.calm = w.db.deletedRows, true
	w.refreshAll()
	w.tick()
	for _, s := range w.subscribers {
		for asks, from := 0, w.moment; s.upToDate < from && w.violation == ""; asks++ {
			if w.serveOne(s); asks > 100+len(w.db.events) {
				w.fail("%s never catches up", s.name)
			}
		}
		s.wantAllBefore(w.moment, "it has caught up")
	}
}

var ownSession, cloneSession = &tracker.Session{Database: "own"}, &tracker.Session{Database: "clone"}

func (txn *modelTxn) observe(o tracker.Observation) {
	if o.Txn, o.Session = tracker.TxnID(txn.began), ownSession; txn.through != nil {
		txn.through.inbox.Observe(o)
	}
}

func (w *world) nextval(txn *modelTxn) int64 {
	txn.locked = true
	w.db.issued++
	return w.db.issued
}

// burn is one statement that skips an id before each of its rows.
func (w *world) burn() {
	w.tick()
	xid := w.db.takeXID()
	for range 1 + w.random.IntN(3) {
		w.db.issued += 2
		w.log("%d commits", w.db.issued)
		w.commitRow(w.db.issued, xid)
	}
}

// write lets one writer do one thing.
func (w *world) write() {
	db := w.db
	if w.tick(); len(db.running) == 0 || len(db.running) < 4 && w.oneIn(4) {
		txn := &modelTxn{began: w.moment, drowsy: w.drowsy && w.oneIn(4), hidden: w.oneIn(8)}
		db.begin(txn)
		if w.oneIn(2) {
			txn.through = w.sidecars[w.random.IntN(len(w.sidecars))]
		}
		db.running = append(db.running, txn)
	}
	// The older a transaction, the less often it acts.
	txn := db.running[max(w.random.IntN(len(db.running)), w.random.IntN(len(db.running)))]
	if txn.drowsy && txn.locked && !w.oneIn(8) {
		return
	}
	if txn.working = w.oneIn(5); !txn.working {
		txn.spell = tracker.Spell{StateChange: w.random.Int64()} // the clock may step either way
	}
	switch choice := w.random.IntN(24); {
	case choice < 9:
		if !txn.prepared && choice < 5 { // one message inserts and commits
			txn.taken, txn.inserted = nil, append(txn.inserted, txn.taken...)
		}
		w.end(txn, choice < 7)
	case txn.prepared || txn.deletes != nil:
	case choice == 9:
		txn.observe(tracker.Observation{Kind: tracker.Abandoned})
		txn.through, txn.prepared = nil, w.oneIn(2)
	case choice == 10: // ROLLBACK TO SAVEPOINT keeps the lock
		txn.inserted, txn.murky = nil, true
	case choice == 11, txn.drowsy && !txn.locked && choice < 16:
		txn.taken = append(txn.taken, w.nextval(txn))
	case choice == 12:
		w.lie()
	default:
		if len(txn.taken) == 0 {
			txn.taken = append(txn.taken, w.nextval(txn))
		}
		id := txn.taken[0]
		txn.taken, txn.inserted, txn.wrote = txn.taken[1:], append(txn.inserted, id), true
		txn.observe(tracker.Observation{Kind: []tracker.Kind{tracker.Returned, tracker.Counted}[w.random.IntN(2)], IDs: idset.Range{Lo: id, Hi: id}})
		w.log("transaction %d inserts %d", txn.xid, id)
	}
}

// lie has a clone of the database roll back an id that someone may hold here.
func (w *world) lie() {
	inbox, txn, id := w.sidecars[0].inbox, tracker.TxnID(w.fresh())<<32, w.db.issued
	inbox.Observe(tracker.Observation{Kind: tracker.Returned, Txn: txn, Session: cloneSession, IDs: idset.Range{Lo: id, Hi: id}})
	inbox.Observe(tracker.Observation{Kind: tracker.Ended, Txn: txn, Session: cloneSession, Outcome: tracker.RolledBack})
}

func (w *world) end(txn *modelTxn, commit bool) {
	w.log("transaction %d ends, commit=%v", txn.xid, commit)
	w.db.running = slices.DeleteFunc(w.db.running, func(other *modelTxn) bool { return other == txn })
	outcome := tracker.RolledBack
	if commit {
		if outcome = tracker.Committed; txn.murky {
			outcome = tracker.OutcomeUnknown
		}
		for _, id := range txn.inserted {
			w.commitRow(id, txn.xid)
		}
		w.deleteRows(txn, false)
	}
	if !w.cover(txn, outcome) {
		txn.observe(tracker.Observation{Kind: tracker.Ended, Outcome: outcome})
	}
}

func (w *world) commitRow(id int64, xid uint64) {
	mark := cursor.Mark{ID: id, Xmin: uint32(xid), Hash: uint64(w.fresh())}
	w.db.commitRow(modelEvent{Mark: mark, committed: w.moment, deleted: never})
}

func (w *world) insertAlone(id int64) {
	w.log("%d commits", id)
	w.commitRow(id, w.db.takeXID())
}
