// Package feed decides what one event table owes its subscribers. It does no I/O
// and reads no clock, so the same code runs against PostgreSQL (internal/reader)
// and against the model in its simulation.
//
// It has two halves.
//
// A Machine follows the table. Its driver asks it for the Next step, runs that
// step's one query, and hands the result back. After each read of the table's tail
// the machine publishes a View, which never changes. Start at machine.go; then
// tailread.go applies a read, deletions.go decides which absent ids are in doubt,
// and breach.go deals with a broken premise.
//
// A Tail, the part of a View that describes the table, moves cursors. batch.go
// serves them from memory where it can. Otherwise gather.go collects a cursor's
// facts from one snapshot of the table, and verdict.go judges them.
//
// One rule decides every verdict: in doubt, reload now. An id that a cursor needs and
// the table lacks was either never a row, or was deleted. It counts as never a row
// only on evidence. docs/how-it-works.md lists the kinds of evidence, with examples.
package feed
