package mirror

import (
	"errors"
	"fmt"
	"iter"
	"reflect"

	"github.com/gapless-feed/gapless/client/internal/memtable"
)

// Index finds a table's rows by a value of type I, which need not be unique. I may be any
// type that a key may be.
type Index[I, K comparable, V any] struct {
	table *Table[K, V]
	place int
}

// NewIndex adds to the table an index on one value of each row. Call it before Start.
func NewIndex[I, K comparable, V any](table *Table[K, V], value func(V) I) *Index[I, K, V] {
	return NewMultiIndex(table, func(row V) []I { return []I{value(row)} })
}

// NewMultiIndex is NewIndex for any number of values of each row, such as its tags. A row with none is left out.
func NewMultiIndex[I, K comparable, V any](table *Table[K, V], values func(V) []I) *Index[I, K, V] {
	if err := memtable.CheckKey(reflect.TypeFor[I](), withTimes); err != nil {
		table.problem = errors.Join(table.problem, fmt.Errorf("index %d: %w", len(table.indexes), err))
	}
	table.indexes = append(table.indexes, func(row V) [][]byte { return memtable.EncodeAll(values(row)) })
	return &Index[I, K, V]{table: table, place: len(table.indexes) - 1}
}

// Find returns the rows that have the value, in the order of their keys.
func (x *Index[I, K, V]) Find(view View, value I) iter.Seq[V] {
	return x.scan(view, (*memtable.Table[keyed[K, V]]).Find, value)
}

// Ascend returns the rows whose value is from or above, in the order of the values.
func (x *Index[I, K, V]) Ascend(view View, from I) iter.Seq[V] {
	return x.scan(view, (*memtable.Table[keyed[K, V]]).Ascend, from)
}

func (x *Index[I, K, V]) scan(view View, open func(*memtable.Table[keyed[K, V]], int, []byte) iter.Seq[keyed[K, V]], value I) iter.Seq[V] {
	return func(yield func(V) bool) {
		if view.at == nil {
			return
		}
		version := x.table.in(view)
		if x.place >= version.indexes {
			panic("mirror: an index of table " + x.table.name + " was made after Start; make it before")
		}
		for found := range open(version.rows, x.place, memtable.Encode(value)) {
			if !yield(found.row) {
				return
			}
		}
	}
}
