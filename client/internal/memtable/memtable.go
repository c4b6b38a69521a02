// Package memtable keeps versions of a typed table on go-memdb. A version never changes,
// so it is read with no lock, and versions share their memory.
package memtable

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"sync/atomic"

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
	db   *memdb.MemDB
	txn  *memdb.Txn
	size int
	// shortcuts are shared with the versions before and after. serial is this one's place among them.
	shortcuts *shortcuts[V]
	serial    uint64
}

// entry is what go-memdb stores.
type entry[V any] struct {
	key []byte
	// short holds the key if that fits, which saves an allocation and a trip to memory.
	short [16]byte
	// It is in the versions whose serials are from since, and below until unless that is 0.
	since uint64
	until atomic.Uint64
	row   V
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
	return &Table[V]{db: db, txn: db.Txn(false), shortcuts: newShortcuts[V](0)}
}

// Len returns the number of rows.
func (t *Table[V]) Len() int { return t.size }

// Get returns the row with the key, and whether there is one.
func (t *Table[V]) Get(key []byte) (row V, ok bool) {
	if e := t.shortcuts.find(key); e != nil && e.isIn(t.serial) {
		return e.row, true
	}
	return get[V](t.txn, slices.Clone(key)) // so that the caller's key need not be on the heap
}

func get[V any](txn *memdb.Txn, key []byte) (row V, ok bool) {
	found, err := txn.First(tableName, keyIndex, key)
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

// Tx is a version in the making. Only one goroutine at a time may commit those of one table.
type Tx[V any] struct {
	base *Table[V]
	db   *memdb.MemDB
	txn  *memdb.Txn
	log  []write[V]
}

type write[V any] struct {
	*entry[V]
	deletes bool
}

// Begin starts a version from t. One that is never committed needs no ending.
func (t *Table[V]) Begin() *Tx[V] {
	db := t.db.Snapshot()
	return &Tx[V]{base: t, db: db, txn: db.Txn(true)}
}

// Get is as a Table's, with the changes so far. It makes the next change several times slower.
func (tx *Tx[V]) Get(key []byte) (row V, ok bool) { return get[V](tx.txn, key) }

// Put adds the row, or replaces the one with its key. It does not keep the key's memory.
func (tx *Tx[V]) Put(key []byte, row V) {
	e := &entry[V]{row: row}
	e.key = append(e.short[:0], key...)
	must(tx.txn.Insert(tableName, e))
	tx.note(write[V]{entry: e})
}

// Delete removes the row with the key, if there is one.
func (tx *Tx[V]) Delete(key []byte) {
	e := &entry[V]{key: slices.Clone(key)}
	if err := tx.txn.Delete(tableName, e); !errors.Is(err, memdb.ErrNotFound) {
		must(err)
		tx.note(write[V]{e, true})
	}
}

func (tx *Tx[V]) note(w write[V]) {
	if len(tx.log) == cap(tx.log) { // append would copy a long log several times as often
		tx.log = slices.Grow(tx.log, len(tx.log))
	}
	tx.log = append(tx.log, w)
}

// Commit returns the version. The Tx must not be used again.
func (tx *Tx[V]) Commit() *Table[V] {
	tx.txn.Commit()
	shortcuts := tx.base.shortcutsFor(len(tx.log))
	shortcuts.apply(tx.log)
	return &Table[V]{db: tx.db, txn: tx.db.Txn(false), size: shortcuts.count, shortcuts: shortcuts, serial: shortcuts.serial}
}

// shortcutsFor returns shortcuts that have exactly t's entries, and room for more.
func (t *Table[V]) shortcutsFor(more int) *shortcuts[V] {
	if old := t.shortcuts; t.size > 0 && old.serial == t.serial && old.suits(t.size, more) {
		return old
	}
	fresh := newShortcuts[V](t.size + more)
	entries, err := t.txn.Get(tableName, keyIndex)
	must(err)
	for found := entries.Next(); found != nil; found = entries.Next() {
		fresh.put(found.(*entry[V]))
	}
	return fresh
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
