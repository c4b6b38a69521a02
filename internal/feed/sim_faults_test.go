package feed

import (
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

// prune deletes rows as users do: all through some id, whatever is open or unread,
// at once or in a slow transaction. With setup for good, it deletes in any order too.
func (w *world) prune() {
	db, txn := w.db, &modelTxn{began: w.moment, deletes: []uint64{}}
	through, anyOrder := db.issued-int64(w.random.IntN(2)*w.random.IntN(12)), w.exact && w.oneIn(3)
	truncate := w.oneIn(8) && len(db.running) == 0
	for _, e := range db.events {
		if e.deleted == never && (truncate || e.ID <= through && (!anyOrder || w.oneIn(2))) {
			txn.deletes = append(txn.deletes, e.Hash)
		}
	}
	db.begin(txn)
	txn.wrote = !w.oneIn(3)
	txn.unlocked = !txn.wrote && txn.xid%2 == 0
	w.log("transaction %d prunes through %d, any order %v, truncate %v", txn.xid, through, anyOrder, truncate)
	if truncate || w.oneIn(2) {
		w.deleteRows(txn, truncate)
		return
	}
	if db.running = append(db.running, txn); w.oneIn(2) {
		w.overtake(txn)
	}
}

// overtake has the oldest transaction commit while a prune runs, and the subscribers ask meanwhile.
func (w *world) overtake(prune *modelTxn) {
	if oldest := w.db.running[0]; oldest != prune {
		w.tick()
		w.end(oldest, true)
	}
	for _, s := range w.subscribers {
		w.tick()
		w.serveOne(s)
	}
	w.tick()
	w.end(prune, true)
}

func (w *world) deleteRows(txn *modelTxn, truncate bool) {
	db := w.db
	var gone []*modelEvent
	var ids idset.Builder
	for i := range db.events {
		if e := &db.events[i]; e.deleted == never && slices.Contains(txn.deletes, e.Hash) {
			gone, e.deleted = append(gone, e), w.moment
			ids.Add(e.ID)
		}
	}
	if len(gone) == 0 {
		return
	}
	if w.restartsAtPrunes && w.oneIn(2) {
		w.log("every sidecar restarts")
		for _, s := range w.sidecars {
			s.restart()
		}
	}
	record := modelRecord{ids: ids.Set(), exact: !truncate, xid: txn.xid, life: db.life}
	w.log("%s are deleted", record.ids)
	if truncate {
		db.files++
		record.ids = idset.Between(record.ids.Min(), record.ids.Max())
	} else {
		db.deletedRows += int64(len(gone))
		w.avoidBlindSpot(record.ids, gone)
	}
	if db.table.SetupID != 0 {
		db.records = append(db.records, record)
	}
}

// avoidBlindSpot has the count of deleted rows show at once if it is all that could
// tell some sidecar of these deletions. If every sidecar already knows that the table
// is deleted from, it lets the count lag all the same, and asks only that the loss be told.
func (w *world) avoidBlindSpot(ids idset.Set, gone []*modelEvent) {
	// No sidecar knows a row by an id that was settled without it.
	blind := slices.ContainsFunc(gone, func(e *modelEvent) bool { return e.reused })
	forewarned := !blind
	for _, s := range w.sidecars {
		view := s.machine.View()
		blind = blind || !view.Serving || !view.Tail.Done().Overlaps(ids)
		forewarned = forewarned && s.machine.habits.deletes
	}
	switch {
	case w.db.table.SetupID != 0 || !blind:
	case forewarned && w.oneIn(2):
		w.seen["deletions that only an earlier sign tells"]++
		for _, e := range gone {
			e.blind = true
		}
	default:
		w.db.shownDeleted = w.db.deletedRows
	}
}

func (w *world) troubleSidecar() {
	s := w.sidecars[w.random.IntN(len(w.sidecars))]
	if w.oneIn(2) {
		w.log("%s restarts", s.name)
		s.restart()
	} else {
		w.log("%s loses its connection", s.name)
		s.disconnect()
	}
}

func (w *world) troubleDatabase() {
	db := w.db
	switch choice := w.random.IntN(5); {
	case choice == 0:
		w.log("PostgreSQL restarts")
		w.breakConnections()
	case choice == 1:
		w.breakConnections()
		// A crash skips ids, or hands out again those that never reached the disk.
		durable := int64(0)
		if n := len(db.events); n > 0 {
			durable = db.events[n-1].ID
		}
		if w.oneIn(2) || len(db.running) > 0 {
			durable = db.issued + 3
		}
		db.issued = durable
		w.log("PostgreSQL crashes, and its sequence is at %d", db.issued)
		w.newLife()
	case w.saved == nil:
		w.log("a backup is taken")
		w.saved = db.backup()
	default:
		w.breakConnections()
		w.db, w.saved = w.saved, nil
		if w.oneIn(2) {
			w.db.table.Timeline = w.fresh()
		}
		w.log("the backup is restored, on timeline %d", w.db.table.Timeline)
		w.newLife()
	}
}

func (w *world) breakConnections() {
	w.restarts++
	for _, txn := range slices.Clone(w.db.running) {
		if txn.observe(tracker.Observation{Kind: tracker.Abandoned}); !txn.prepared {
			txn.through = nil
			w.end(txn, false)
		}
	}
}

func (w *world) newLife() {
	w.db.life, w.db.deletedRows, w.db.shownDeleted = cursor.ServerLife(w.fresh()), 0, 0
	w.upset()
}

func (w *world) upset() { w.upsets, w.unsettledUntil = w.upsets+1, w.moment+1 }

// alter runs DDL, which waits for the transactions that use the table.
func (w *world) alter() {
	db, table := w.db, &w.db.table
	for len(db.running) > 0 {
		w.end(db.running[0], w.oneIn(2))
	}
	w.tick()
	db.takeXID()
	if table.PartitionOIDs != nil && w.oneIn(2) {
		w.replacePartition()
		return
	}
	switch choice := w.random.IntN(6); choice {
	case 0:
		w.log("the sequence is set back to the highest id")
		if n := len(db.events); n > 0 {
			db.issued, table.SequenceFile = db.events[n-1].ID, w.fresh()
		}
		if w.oneIn(2) {
			break
		}
		fallthrough
	case 1:
		w.log("the id and its sequence are widened")
		table.SequenceFile, table.Sequence.Parameters, db.files = w.fresh(), table.Sequence.Parameters+"+", db.files+1
		for i := range db.events {
			db.events[i].Xmin = uint32(db.nextXID - 1)
		}
	case 2:
		table.Sequence.OID, table.SequenceFile, table.Defaults = w.fresh(), w.fresh(), int64(w.fresh())
		if n := len(db.events); n > 0 {
			db.issued = db.events[n-1].ID
		}
		w.log("the default moves to a sequence at %d", db.issued)
	case 3:
		w.rewind()
	default:
		if w.exact { // which deletes in any order
			return
		}
		table.SetupID, db.records = uint64(choice%2)*uint64(w.fresh()), nil
		db.shownDeleted = db.deletedRows // what only the records told would be in the blind spot
		w.log("setup is now %d", table.SetupID)
	}
	w.upset()
}

// replacePartition drops a partition, which holds rows at any ids, and adds an empty one.
func (w *world) replacePartition() {
	table := &w.db.table
	table.PartitionOIDs = []uint32{table.TableOID, w.fresh()}
	table.Partitions, w.db.files = cursor.PartitionsOf(table.PartitionOIDs), w.db.files+1
	for i := range w.db.events {
		if e := &w.db.events[i]; e.deleted == never && w.oneIn(4) {
			e.deleted = w.moment
			w.log("%d leaves with its partition", e.ID)
		}
	}
}

// rewind sets the sequence back, commits a row below all others, and puts the sequence right.
func (w *world) rewind() {
	rows := w.db.read().rows
	if len(rows) == 0 || rows[0].ID == 1 {
		return
	}
	// RESTART leaves a trace. setval leaves none, and is noticed only by a sidecar that looks meanwhile.
	restart := w.db.table.Sequence.Grant != "" || w.oneIn(2)
	w.log("the sequence is rewound and put right, by RESTART: %v", restart)
	id, issued := 1+w.random.Int64N(rows[0].ID-1), w.db.issued
	w.db.issued = id
	w.insertAlone(id)
	for i := range w.db.events {
		if e := &w.db.events[i]; e.committed == w.moment && e.ID == id {
			e.reused = true
		}
	}
	if restart {
		w.db.table.SequenceFile = w.fresh()
	} else {
		w.refreshAll()
	}
	w.db.issued = issued
}

// refreshAll has every sidecar look, which may take it a failure and a new connection first.
func (w *world) refreshAll() {
	calm := w.calm
	w.calm = true
	for range 3 {
		for _, s := range w.sidecars {
			w.clock = w.clock.Add(10 * time.Second)
			w.refresh(s)
		}
	}
	w.calm = calm
}
