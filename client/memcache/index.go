package memcache

import (
	"iter"
	"reflect"
	"slices"

	"github.com/hashicorp/go-memdb"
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

func (x *Index[I, V]) encodeValues(row V) [][]byte {
	values := x.values(row)
	encoded := make([][]byte, len(values))
	for i, value := range values {
		encoded[i] = encode(value)
	}
	return encoded
}

// Find returns the rows that have the value, in the order of their keys. It
// panics if the index is not among the cache's.
func Find[K, I comparable, V any](view View[K, V], index *Index[I, V], value I) iter.Seq[V] {
	name := view.schema.nameOf(index)
	return scan[V](func() (memdb.ResultIterator, error) { return view.txn.Get(tableName, name, encode(value)) })
}

// Ascend returns the rows whose value is from or above, in the order of the
// values. It panics if the index is not among the cache's.
func Ascend[K, I comparable, V any](view View[K, V], index *Index[I, V], from I) iter.Seq[V] {
	name := view.schema.nameOf(index)
	return scan[V](func() (memdb.ResultIterator, error) { return view.txn.LowerBound(tableName, name, encode(from)) })
}

// encodedArgs is the part of a go-memdb indexer that takes a value from encode.
type encodedArgs struct{}

func (encodedArgs) FromArgs(args ...any) ([]byte, error) { return args[0].([]byte), nil }

// keyIndexer indexes entries by the key that they carry.
type keyIndexer[V any] struct{ encodedArgs }

func (keyIndexer[V]) FromObject(object any) (bool, []byte, error) {
	return true, slices.Clip(object.(*entry[V]).key), nil
}

// valueIndexer adapts an Indexer to go-memdb.
type valueIndexer[V any] struct {
	encodedArgs
	index Indexer[V]
}

func (x valueIndexer[V]) FromObject(object any) (bool, [][]byte, error) {
	values := x.index.encodeValues(object.(*entry[V]).row)
	return len(values) > 0, values, nil
}
