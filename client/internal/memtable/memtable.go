// Package memtable keeps versions of a typed table on go-memdb. A version never changes,
// so it is read with no lock, and versions share their memory.
package memtable

import (
	"fmt"
	"iter"
	"slices"
	"strconv"

	"github.com/hashicorp/go-memdb"
)

const (
	tableName = "rows"
	keyIndex  = "id"
)

// Index gives the values under which a row is found, each from Encode.
type Index[V any] func(row V) [][]byte

// Table is one version of the rows. Its keys are from Encode.
type Table[V any] struct {
	db *memdb.MemDB
	// txn reads db, or in a Tx, writes to it.
	txn  *memdb.Txn
	size int
}

// entry is what go-memdb stores.
type entry[V any] struct {
	key []byte
	row V
}

// Empty returns a table with no rows. Its indexes are known by their places in the list.
func Empty[V any](indexes []Index[V]) *Table[V] {
	all := map[string]*memdb.IndexSchema{keyIndex: {Name: keyIndex, Unique: true, Indexer: keyIndexer[V]{}}}
	for i, index := range indexes {
		name := strconv.Itoa(i)
		all[name] = &memdb.IndexSchema{Name: name, AllowMissing: true, Indexer: valueIndexer[V]{index: index}}
	}
	db, err := memdb.NewMemDB(&memdb.DBSchema{Tables: map[string]*memdb.TableSchema{tableName: {Name: tableName, Indexes: all}}})
	must(err)
	return &Table[V]{db: db, txn: db.Txn(false)}
}

// Len returns the number of rows.
func (t *Table[V]) Len() int { return t.size }

// Get returns the row with the key, and whether there is one.
func (t *Table[V]) Get(key []byte) (row V, ok bool) {
	found, err := t.txn.First(tableName, keyIndex, key)
	must(err)
	if found == nil {
		return row, false
	}
	return found.(*entry[V]).row, true
}

// All returns every row, in the order of the keys.
func (t *Table[V]) All() iter.Seq[V] {
	return scan[V](func() (memdb.ResultIterator, error) { return t.txn.Get(tableName, keyIndex) })
}

// Find returns the rows that have a value in an index, in the order of their keys.
func (t *Table[V]) Find(index int, value []byte) iter.Seq[V] {
	return scan[V](func() (memdb.ResultIterator, error) { return t.txn.Get(tableName, strconv.Itoa(index), value) })
}

// Ascend returns the rows whose value in an index is from or above, in the order of the values.
func (t *Table[V]) Ascend(index int, from []byte) iter.Seq[V] {
	return scan[V](func() (memdb.ResultIterator, error) { return t.txn.LowerBound(tableName, strconv.Itoa(index), from) })
}

// Tx is a version in the making. Its Table shows the changes so far.
type Tx[V any] struct{ Table[V] }

// Begin starts a version from t. One that is never committed needs no ending.
func (t *Table[V]) Begin() *Tx[V] {
	db := t.db.Snapshot()
	return &Tx[V]{Table[V]{db: db, txn: db.Txn(true), size: t.size}}
}

// Commit returns the version. The Tx must not be used again.
func (tx *Tx[V]) Commit() *Table[V] {
	tx.txn.Commit()
	return &Table[V]{db: tx.db, txn: tx.db.Txn(false), size: tx.size}
}

// Put adds the row, or replaces the one with its key.
func (tx *Tx[V]) Put(key []byte, row V) {
	if _, replaces := tx.Get(key); !replaces {
		tx.size++
	}
	must(tx.txn.Insert(tableName, &entry[V]{key: key, row: row}))
}

// Delete removes the row with the key, if there is one.
func (tx *Tx[V]) Delete(key []byte) {
	if _, exists := tx.Get(key); exists {
		tx.size--
		must(tx.txn.Delete(tableName, &entry[V]{key: key}))
	}
}

func scan[V any](open func() (memdb.ResultIterator, error)) iter.Seq[V] {
	return func(yield func(V) bool) {
		entries, err := open()
		must(err)
		for found := entries.Next(); found != nil; found = entries.Next() {
			if !yield(found.(*entry[V]).row) {
				return
			}
		}
	}
}

// encodedArgs is the part of a go-memdb indexer that takes a value from Encode.
type encodedArgs struct{}

func (encodedArgs) FromArgs(args ...any) ([]byte, error) { return args[0].([]byte), nil }

// keyIndexer indexes entries by the key that they carry.
type keyIndexer[V any] struct{ encodedArgs }

func (keyIndexer[V]) FromObject(object any) (bool, []byte, error) {
	return true, slices.Clip(object.(*entry[V]).key), nil
}

// valueIndexer adapts an Index to go-memdb.
type valueIndexer[V any] struct {
	encodedArgs
	index Index[V]
}

func (x valueIndexer[V]) FromObject(object any) (bool, [][]byte, error) {
	values := x.index(object.(*entry[V]).row)
	return len(values) > 0, values, nil
}

// must takes go-memdb's errors, which only a wrong schema can cause.
func must(err error) {
	if err != nil {
		panic(fmt.Errorf("memtable: %w", err))
	}
}
