package memcache

import (
	"iter"
	"reflect"

	"github.com/gapless-feed/gapless/client/internal/memtable"
)

// Index finds rows of type V by a value of type I, which need not be unique. I
// may be any type that a key may be. List the index in [Config.Indexes], and
// read it with [Find] and [Ascend].
type Index[I comparable, V any] struct{ values func(V) []I }

// NewIndex returns an index on one value of each row.
func NewIndex[I comparable, V any](value func(V) I) *Index[I, V] {
	return NewMultiIndex(func(row V) []I { return []I{value(row)} })
}

// NewMultiIndex returns an index on any number of values of each row, such as
// its tags. A row with none is left out.
func NewMultiIndex[I comparable, V any](values func(V) []I) *Index[I, V] {
	return &Index[I, V]{values}
}

// Indexer is an [*Index] over rows of type V, whatever the type of its values.
type Indexer[V any] interface {
	encodeValues(row V) [][]byte
	valueType() reflect.Type
}

func (x *Index[I, V]) valueType() reflect.Type { return reflect.TypeFor[I]() }

func (x *Index[I, V]) encodeValues(row V) [][]byte { return memtable.EncodeAll(x.values(row)) }

// Find returns the rows that have the value, in the order of their keys. It
// panics if the index is not among the cache's.
func Find[K, I comparable, V any](view View[K, V], index *Index[I, V], value I) iter.Seq[V] {
	return view.rows.Find(view.schema.placeOf(index), memtable.Encode(value))
}

// Ascend returns the rows whose value is from or above, in the order of the
// values. It panics if the index is not among the cache's.
func Ascend[K, I comparable, V any](view View[K, V], index *Index[I, V], from I) iter.Seq[V] {
	return view.rows.Ascend(view.schema.placeOf(index), memtable.Encode(from))
}
