package main

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// moment is a reading of the wall clock in microseconds, which PostgreSQL shares.
type moment int64

// never is later than every moment.
const never moment = math.MaxInt64

func now() moment { return moment(time.Now().UnixMicro()) }

func (m moment) String() string {
	if m == never {
		return "never"
	}
	return time.UnixMicro(int64(m)).Format("15:04:05.000")
}

// span is a stretch of time in which something took effect. It ends never if the
// outcome went unheard.
type span struct{ from, to moment }

func (s span) overlaps(other span) bool { return s.from <= other.to && other.from <= s.to }

// txnID is a writer's number for one transaction.
type txnID int64

// event is a row that committed.
type event struct {
	id  int64
	txn txnID
	// pruned is a moment shortly before its removal committed, or never.
	pruned moment
}

// era is one history of the database. A restore or a lossy failover ends it.
type era struct {
	end moment
	// events ascend by id, and include those inherited from earlier eras.
	events []event
}

// record is what really happened in a round. Its methods are safe for concurrent
// use; the checker reads its fields once the round is over.
type record struct {
	mu      sync.Mutex
	commits []span // by txnID
	eras    []era
	// pruneEnds has the end of each pass of the pruner, ascending.
	pruneEnds []moment
	// losses and failovers last from the cut until every sidecar reads again.
	losses, failovers []span
	// prepared has, for each transaction that was found prepared, from when and until when it was.
	prepared []span
	// preparing has when each PREPARE TRANSACTION was sent.
	preparing map[txnID]moment
}

func (r *record) newTxn() txnID {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.commits = append(r.commits, span{never, never})
	return txnID(len(r.commits) - 1)
}

// commit times the call that commits txn. A restore can bring a prepared
// transaction back, so there may be several.
func (r *record) commit(txn txnID, call func() error) error {
	r.mu.Lock()
	r.commits[txn] = span{min(r.commits[txn].from, now()), never}
	r.mu.Unlock()
	if err := call(); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.commits[txn].to = now()
	return nil
}

func (r *record) beginPrepare(txn txnID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.preparing == nil {
		r.preparing = map[txnID]moment{}
	}
	r.preparing[txn] = now()
}

func (r *record) endPrepare(txn txnID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.prepared = append(r.prepared, span{r.preparing[txn], now()})
}

func (r *record) endPrune() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pruneEnds = append(r.pruneEnds, now())
}

// endEra reads every event that the database at addr has committed.
func (r *record) endEra(ctx context.Context, addr string) error {
	return withConn(ctx, addr, func(conn *pgx.Conn) error {
		rows, _ := conn.Query(ctx, `
			SELECT id, txn, $1::bigint FROM events
			UNION ALL SELECT id, txn, (extract(epoch FROM at) * 1e6)::bigint FROM removed
			ORDER BY id`, int64(never))
		events, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (e event, err error) {
			err = row.Scan(&e.id, &e.txn, &e.pruned)
			return e, err
		})
		r.mu.Lock()
		defer r.mu.Unlock()
		r.eras = append(r.eras, era{end: now(), events: events})
		return err
	})
}
