package store

// Source says where a feed's events are and how to read them. Names are as the
// user wrote them, and only Table is required.
type Source struct {
	Table string
	// ID is the id column; empty if it is to be found.
	ID string
	// Sequence is where the ids come from; empty if the id column owns it or defaults to it.
	Sequence string
	// Key is the column that gives an Event its key.
	Key string
	// Scope is the column that filters go by.
	Scope string
	// Time is the column that says how old an event is.
	Time string
	// Fingerprint lists the columns that never change; empty for all.
	Fingerprint []string
	// Snapshot lists the tables that /snapshot streams; empty for the event table.
	Snapshot []string
}
