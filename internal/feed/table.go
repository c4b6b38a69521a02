package feed

import (
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

// Table is what the catalog said of a feed's table at one moment.
type Table struct {
	Definition
	SystemID              int64
	DatabaseOID, Timeline uint32
	Sequence              Sequence
	// PartitionOIDs are those of the table and its partitions, if it has any. Rows can
	// leave with one, which fires no trigger and follows no order of ids.
	PartitionOIDs []uint32
	// Uncounted says that the server keeps no count of deleted rows.
	Uncounted bool
	// FixedColumns says that a row's fingerprint covers only columns that never change.
	FixedColumns bool
	// Lineage is 0 unless the table holds the changes of tracked tables. It changes when
	// their rows do in a way that no trigger sees, such as by a new column.
	Lineage uint64
}

// Unrecorded returns the relations from which a DELETE may leave no prune record.
func (t Table) Unrecorded() []uint32 {
	if t.PartitionOIDs == nil && t.SetupID == 0 {
		return []uint32{t.TableOID}
	}
	return t.PartitionOIDs
}

// Sequence is where a table's ids come from.
type Sequence struct {
	OID uint32
	// Parameters changes with its type, step, bounds or cache, but not when it is restarted.
	Parameters string
	// Min is the lowest id that it can hand out, and is above idset.MinID.
	Min int64
	// Grant is the statement that would let the sidecar read its position; "" if it can.
	Grant string
}

// Definition is the part of the catalog that the proofs rest on. Every read
// reports it from the same snapshot as the rows, and counts only if it is unchanged.
type Definition struct {
	TableOID uint32
	// SequenceFile changes whenever the sequence is restarted, altered or dropped.
	SequenceFile uint32
	// Defaults changes whenever the id column is given a default, in any partition.
	Defaults int64
	// Partitions is zero unless the table is partitioned.
	Partitions cursor.Partitions
	// SetupID names the state of the triggers that record pruning; 0 without them.
	SetupID uint64
	// Tracked changes with any DDL that could change the table's Lineage; 0 if it has none.
	Tracked int64
}

// State is what every read reports beside its rows.
type State struct {
	Definition
	// Counter is the generation counter that `gapless setup` keeps; 0 without it.
	Counter int64
	// Issued is the highest id handed out, read after the snapshot was taken; nil if
	// the sequence may not be read.
	Issued   *int64
	Snapshot cursor.Snapshot
}

// handedOut returns an id above which none had been handed out.
func (s State) handedOut() int64 {
	if s.Issued == nil {
		return idset.MaxID
	}
	return *s.Issued
}

// generation hashes what a cursor must share with the table. Stored cursors carry
// the hash, so its input must never change.
func (t Table) generation(counter int64) uint64 {
	return xxhash.Sum64(fmt.Appendf(nil, "%d/%d/%d/%d", t.SystemID, t.DatabaseOID, t.TableOID, counter)) ^ t.Lineage
}

// Pruning is what the prune records of `gapless setup` say.
type Pruning struct {
	// Exact ids were rows, and were deleted.
	Exact idset.Set
	// Spans are ids among which some rows were removed.
	Spans idset.Set
}

// All returns every id that may have been pruned.
func (p Pruning) All() idset.Set { return p.Exact.Union(p.Spans) }
