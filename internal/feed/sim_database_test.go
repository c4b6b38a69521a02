package feed

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

// moment counts the simulation's actions.
type moment int

const never moment = 1 << 30

// modelEvent is a row that has committed.
type modelEvent struct {
	// Mark.Hash is unique, so it tells apart two events with one id.
	cursor.Mark
	committed moment
	deleted   moment
	// blind says that it was deleted in the blind spot. It may be told late, but not never.
	blind bool
	// reused says that its id had been settled before it committed.
	reused bool
}

type modelRecord struct {
	ids   idset.Set
	exact bool
	xid   uint64
	life  cursor.ServerLife
}

// modelTxn is a writer's transaction, or a pruner's.
type modelTxn struct {
	// xmin is the oldest transaction that was running when it began.
	xid, xmin uint64
	// locked says that it has called nextval.
	locked, prepared bool
	// taken are ids that it has yet to insert.
	taken, inserted []int64
	// through is the sidecar that sees it, if any. murky says that the proxy cannot prove its outcome.
	through *modelSidecar
	murky   bool
	// ahead is nil unless a read went beside its commit.
	ahead *modelAhead
	// deletes are the hashes of the rows that it deletes.
	deletes []uint64
	// unlocked says that it has taken the snapshot for that, at REPEATABLE READ, but not yet the table's lock.
	unlocked bool
	began    moment
	// spell is that of its latest statement. While it is working or hidden, it takes ids with no new one.
	spell           tracker.Spell
	working, hidden bool
	// drowsy says that it seldom acts, and wrote that PostgreSQL would have given it its xid.
	drowsy, wrote bool
}

func (txn *modelTxn) holder() tracker.Holder {
	holder := tracker.Holder{Name: fmt.Sprint(txn.xid), PID: uint32(txn.xid), Activity: tracker.Idle, Spell: txn.spell}
	if txn.wrote || txn.prepared {
		holder.XID = uint32(txn.xid)
	}
	switch {
	case txn.prepared:
		holder.PID, holder.Spell = 0, tracker.Spell{}
	case txn.hidden:
		holder.Activity, holder.Spell = tracker.Hidden, tracker.Spell{}
	case txn.working:
		holder.Activity = tracker.Working
	}
	return holder
}

// database is a model of PostgreSQL with one event table.
type database struct {
	table Table
	// events is every row that ever committed in this history, ascending by id.
	events  []modelEvent
	records []modelRecord
	running []*modelTxn
	nextXID uint64
	issued  int64
	counter int64
	files   int64
	life    cursor.ServerLife
	// deletedRows is the true count, and shownDeleted what the statistics show so far.
	deletedRows, shownDeleted int64
}

func (db *database) backup() *database {
	saved := *db
	saved.events, saved.records, saved.running = slices.Clone(db.events), slices.Clone(db.records), nil
	return &saved
}

func (db *database) takeXID() uint64 { db.nextXID++; return db.nextXID - 1 }

func (db *database) begin(txn *modelTxn) {
	txn.xid = db.takeXID()
	if txn.xmin = txn.xid; len(db.running) > 0 {
		txn.xmin = db.running[0].xid
	}
}

func (db *database) snapshot() cursor.Snapshot {
	xmin, running := db.nextXID, make([]string, len(db.running))
	for i, txn := range db.running {
		xmin, running[i] = min(xmin, txn.xid), fmt.Sprint(txn.xid)
	}
	return cursor.Snapshot(fmt.Sprintf("%d:%d:%s", xmin, db.nextXID, strings.Join(running, ",")))
}

func visible(xid uint64, s cursor.Snapshot) bool {
	if s == "" {
		return false
	}
	parts := strings.Split(string(s), ":")
	xmax, _ := strconv.ParseUint(parts[1], 10, 64)
	return xid < xmax && !slices.Contains(strings.Split(parts[2], ","), strconv.FormatUint(xid, 10))
}

func (db *database) holders() (holders []tracker.Holder) {
	for _, txn := range db.running {
		if txn.locked {
			holders = append(holders, txn.holder())
		}
	}
	return holders
}

// pruners has the prunes, the writers with an xid, and whoever is in a statement.
func (db *database) pruners() (pruners []Pruner) {
	for _, txn := range db.running {
		if h := txn.holder(); db.table.Unrecorded() != nil && (txn.deletes != nil || h.XID != 0 || txn.working) {
			pruners = append(pruners, Pruner{Name: h.Name, XID: h.XID, Locked: txn.locked || txn.deletes != nil && !txn.unlocked, Xmin: uint32(txn.xmin)})
		}
	}
	return pruners
}

// withStatesOfNow gives an earlier list of the locks the present states of its backends.
// One whose transaction has ended idles in its next.
func (db *database) withStatesOfNow(holders []tracker.Holder) []tracker.Holder {
	now := db.holders()
	for i := range holders {
		switch h, j := &holders[i], slices.IndexFunc(now, func(h tracker.Holder) bool { return h.PID == holders[i].PID }); {
		case h.PID == 0:
		case j >= 0:
			h.Activity, h.Spell = now[j].Activity, now[j].Spell
		default:
			h.Activity, h.Spell = tracker.Idle, tracker.Spell{QueryStart: 1}
		}
	}
	return holders
}

func (db *database) commitRow(e modelEvent) {
	i, _ := slices.BinarySearchFunc(db.events, e.ID, func(e modelEvent, id int64) int { return cmp.Compare(e.ID, id) })
	db.events = slices.Insert(db.events, i, e)
}

// position reads the sequence, which no snapshot hides.
func (db *database) position() *int64 {
	if db.table.Sequence.Grant != "" {
		return nil
	}
	return new(db.issued)
}

func (db *database) statistics() Statistics {
	return Statistics{Deleted: db.shownDeleted, Life: db.life}
}

// modelReading is one snapshot. It implements Reading.
type modelReading struct {
	header  Header
	rows    []Event
	records []modelRecord
	// inserters are the transactions that committed a row, deleted or not.
	inserters []uint32
	pruners   []Pruner
}

func (db *database) read() *modelReading {
	r := &modelReading{records: slices.Clip(db.records), pruners: db.pruners()}
	r.header.State = State{Definition: db.table.Definition, Counter: db.counter, Issued: db.position(), Snapshot: db.snapshot()}
	for _, e := range db.events {
		if r.inserters = append(r.inserters, e.Xmin); e.deleted == never {
			r.rows, r.header.Top = append(r.rows, Event{Mark: e.Mark, Stamp: stampOf(e.ID)}), new(e.ID)
		}
	}
	return r
}

func (r *modelReading) page(ids idset.Set, limit int) (page Page) {
	for _, row := range r.rows {
		if ids.Contains(row.ID) && !page.Cut {
			page.Events = append(page.Events, row)
			page.Cut = len(page.Events) == limit
		}
	}
	return page
}

func (r *modelReading) present(ids idset.Set, limit int64) idset.Set {
	return IDsOf(r.rows).Intersect(ids).Lowest(limit)
}

func (r *modelReading) pruned(since cursor.Snapshot) (p Pruning) {
	for _, record := range r.records {
		switch {
		case r.header.SetupID == 0 || visible(record.xid, since):
		case record.exact:
			p.Exact = p.Exact.Union(record.ids)
		default:
			p.Spans = p.Spans.Union(record.ids)
		}
	}
	return p
}

func (r *modelReading) marks(ids idset.Set) map[int64]cursor.Mark {
	marks := map[int64]cursor.Mark{}
	for _, row := range r.page(ids, 0).Events {
		marks[row.ID] = row.Mark
	}
	return marks
}

// tail answers with at most limit rows, as a page of large rows would.
func (r *modelReading) tail(q TailQuery, limit int) TailResult {
	result := TailResult{
		State: r.header.State, Page: r.page(q.IDs, limit), Pruned: r.pruned(q.Since), TopPresent: !r.present(idset.Of(q.Top), 1).Empty(),
	}
	if lowest := r.present(idset.Between(q.Floor, idset.MaxID), 1); !lowest.Empty() {
		result.Lowest = new(lowest.Min())
	}
	if q.Statistics {
		result.Highest = r.header.Top
	}
	return result
}

func (r *modelReading) Header() Header { return r.header }

func (r *modelReading) Events(_ context.Context, ids idset.Set, limit int) (Page, error) {
	return r.page(ids, limit), nil
}

func (r *modelReading) Present(_ context.Context, ids idset.Set, limit int64) (idset.Set, error) {
	return r.present(ids, limit), nil
}

func (r *modelReading) AllPresent(_ context.Context, ids idset.Set) (bool, error) {
	return r.present(ids, idset.MaxID).Equal(ids), nil
}

func (r *modelReading) Recognise(_ context.Context, known cursor.Mark) (cursor.Mark, bool, error) {
	now := r.marks(idset.Of(known.ID))[known.ID]
	return now, now.Hash == known.Hash, nil
}

func (r *modelReading) Pruned(_ context.Context, ids idset.Set, since cursor.Snapshot) (Pruning, error) {
	all := r.pruned(since)
	return Pruning{Exact: all.Exact.Intersect(ids), Spans: all.Spans.Intersect(ids)}, nil
}

func (r *modelReading) LastPrune(_ context.Context, life cursor.ServerLife) (last cursor.XID, _ error) {
	for _, record := range r.records {
		if record.life == life {
			last = max(last, cursor.XID(record.xid))
		}
	}
	return last, nil
}

func (r *modelReading) Committed(_ context.Context, xid cursor.XID) (bool, error) {
	return slices.Contains(r.inserters, uint32(xid)), nil
}

func (r *modelReading) Pruners(context.Context) ([]Pruner, error) { return r.pruners, nil }
