// Package sqlscan says what PostgreSQL statements are, from their text. It
// follows the server's rules for quotes and comments but does not parse: what it
// says of a statement that the server would refuse means nothing. A Scanner
// allocates only for a statement that sets one of our settings or deletes from several tables.
package sqlscan

import "hash/maphash"

// The settings whose values are read.
const (
	WaitSetting  = "gapless.wait"
	GuardSetting = "gapless.guard"
)

// Kind is what a statement does, as far as its command tag leaves that open.
type Kind uint8

// The kinds of statement.
const (
	// Unknown is a statement whose text was not seen.
	Unknown Kind = iota
	Other
	// Insert is an INSERT, with or without WITH, into Table.
	Insert
	// CopyFrom is a COPY into Table.
	CopyFrom
	// Procedure is CALL or DO, which may commit on the way.
	Procedure
	// Utility is DDL or maintenance. Some of it, such as ANALYZE, commits by itself.
	Utility
	// End is any statement that ends the top-level transaction.
	End
	// Savepoint, Release and RollbackTo act on the savepoint Name.
	Savepoint
	Release
	RollbackTo
	// Execute and Deallocate act on the prepared statement Name. Prepare makes it;
	// Inner, Upserts, Table and Deletes then describe what was prepared.
	Prepare
	Execute
	Deallocate
)

// Effect is what a statement may do to tables. A greater one includes the lesser.
type Effect uint8

// The effects.
const (
	Reads Effect = iota
	// MayWrite is a query that calls a function not known to be harmless.
	MayWrite
	Writes
)

// Statement describes one statement.
type Statement struct {
	Kind, Inner Kind
	Effect      Effect
	// Begins marks BEGIN and START TRANSACTION.
	Begins bool
	// Shifts says that names may stand for other tables afterwards.
	Shifts bool
	// ResetsAll marks RESET ALL and DISCARD ALL.
	ResetsAll bool
	// Upserts says that an Insert may return rows that were there before: it has
	// ON CONFLICT with an action other than DO NOTHING, or its end was not seen.
	Upserts bool
	Table   Table
	Name    Name
	Deletes Deletes
	// Wait and Guard are the changes to gapless.wait and gapless.guard, if there are any.
	Wait, Guard *Assignment
}

// Outline is where a statement lies, and what it may mean to a guarded connection.
type Outline struct {
	// Start and End are offsets in the text.
	Start, End int
	// Query says that it is a query, or may hold one.
	Query    bool
	Snapshot Snapshot
}

// Snapshot is what a statement does about its transaction's snapshot.
type Snapshot uint8

// The things that a statement can do about the snapshot.
const (
	MayTakeSnapshot Snapshot = iota
	TakesNoSnapshot
	// ImportsSnapshot adopts another transaction's, which may be of any age.
	ImportsSnapshot
)

// Deletes are the tables that a statement names in DELETE, TRUNCATE or a MERGE
// that deletes.
type Deletes struct {
	// First is zero if there is none.
	First Table
	// More is nil unless there are several. It is a pointer to keep a Statement small.
	More *[]Table
}

func (d *Deletes) add(table Table) {
	switch {
	case d.First == Table{}:
		d.First = table
	case d.More == nil:
		d.More = &[]Table{table}
	default:
		*d.More = append(*d.More, table)
	}
}

// Assignment is a change to a setting.
type Assignment struct {
	Value string
	// Local ends with the transaction. Default stands for the value at start-up.
	Local, Default bool
	// Unreadable says that the value is not a literal.
	Unreadable bool
}

// Table is a table as a statement names it. Schema is zero if left out.
type Table struct{ Schema, Name Name }

// Name stands for an identifier, so that names are kept and compared without
// allocating. It is a 64-bit hash with a seed that no client knows. Zero is the
// empty name.
type Name uint64

// maxIdentifier is where PostgreSQL cuts an identifier.
const maxIdentifier = 63

var seed = maphash.MakeSeed()

// NameOf returns the Name of an identifier as the catalogue would spell it.
func NameOf(identifier []byte) Name {
	if len(identifier) == 0 {
		return 0
	}
	return Name(maphash.Bytes(seed, identifier[:min(len(identifier), maxIdentifier)]))
}
