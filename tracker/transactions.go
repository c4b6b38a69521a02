package tracker

import (
	"cmp"
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/idset"
)

// Transaction is one that may hold uncommitted ids.
type Transaction struct {
	// PID is 0 for a prepared transaction.
	PID         uint32
	Application string
	Proxied     bool
	// Rows and IDs are what the proxy saw.
	Rows int64
	IDs  idset.Set
	// Since is when the tracker first heard of it.
	Since time.Time
}

// Transactions lists the proxied writers, and the other holders at the latest
// fence, oldest first.
func (t *Tracker) Transactions() []Transaction {
	var list []Transaction
	db := t.witness.running.Txn(false)
	running := must(db.Get(txnTable, byID))
	for txn, ok := running.Next().(*proxiedTxn); ok; txn, ok = running.Next().(*proxiedTxn) {
		ids := txn.returned.Union(txn.noticed)
		list = append(list, Transaction{
			PID: txn.PID, Application: txn.session.Application, Proxied: true,
			Rows: max(txn.rows, ids.Count()), IDs: ids, Since: txn.since,
		})
	}
	for _, h := range t.fence.holders {
		if must(db.First(txnTable, byPID, h.PID)) == nil {
			list = append(list, Transaction{PID: h.PID, Application: h.Application, Since: h.since})
		}
	}
	slices.SortFunc(list, func(a, b Transaction) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.PID, b.PID))
	})
	return list
}

// HoldersOf lists the transactions that may hold an open id, oldest first. The proxy's
// word narrows them to one.
func (t *Tracker) HoldersOf(id int64) (holders []Holder) {
	for _, txn := range t.Transactions() {
		if txn.IDs.Contains(id) {
			return []Holder{{PID: txn.PID, Application: txn.Application}}
		}
	}
	for _, keeper := range t.Keepers(idset.Of(id)) {
		holders = append(holders, keeper.Holder)
	}
	return holders
}

// Blocker returns the holder that has kept the fence from passing for longest.
func (t *Tracker) Blocker() (Holder, bool) {
	if holders := t.fence.oldestFirst(); len(holders) > 0 {
		return holders[0].Holder, true
	}
	return Holder{}, false
}
