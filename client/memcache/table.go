package memcache

import (
	"fmt"
	"iter"
	"reflect"
	"strconv"

	"github.com/hashicorp/go-memdb"
)

const (
	tableName = "rows"
	keyIndex  = "id"
)

// entry is what go-memdb stores.
type entry[V any] struct {
	key []byte
	row V
}

// schema is what all the versions of a cache's table share.
type schema[K comparable, V any] struct {
	key   func(V) K
	names map[Indexer[V]]string
	empty *memdb.MemDB
}

func newSchema[K comparable, V any](key func(V) K, indexes []Indexer[V]) (*schema[K, V], error) {
	if err := checkKeyType(reflect.TypeFor[K]()); err != nil {
		return nil, err
	}
	s := &schema[K, V]{key: key, names: map[Indexer[V]]string{}}
	all := map[string]*memdb.IndexSchema{keyIndex: {Name: keyIndex, Unique: true, Indexer: keyIndexer[V]{}}}
	for i, index := range indexes {
		if index == nil || reflect.ValueOf(index).IsNil() {
			return nil, fmt.Errorf("index %d is nil; make it with NewIndex", i)
		}
		if err := checkKeyType(index.valueType()); err != nil {
			return nil, fmt.Errorf("index %d: %w", i, err)
		}
		name := strconv.Itoa(i)
		s.names[index] = name
		all[name] = &memdb.IndexSchema{Name: name, AllowMissing: true, Indexer: valueIndexer[V]{index: index}}
	}
	var err error
	s.empty, err = memdb.NewMemDB(&memdb.DBSchema{Tables: map[string]*memdb.TableSchema{tableName: {Name: tableName, Indexes: all}}})
	return s, err
}

func (s *schema[K, V]) nameOf(index Indexer[V]) string {
	name, ok := s.names[index]
	if !ok {
		panic("memcache: the index is not one of this cache's; list it in Config.Indexes")
	}
	return name
}

// table is one version of the rows. It never changes; versions share memory.
type table[K comparable, V any] struct {
	schema *schema[K, V]
	db     *memdb.MemDB
	size   int
}

func (s *schema[K, V]) emptyTable() *table[K, V] { return &table[K, V]{schema: s, db: s.empty} }

func (t *table[K, V]) view() View[K, V] {
	return View[K, V]{schema: t.schema, txn: t.db.Txn(false), size: t.size}
}

// with returns the version that change makes, or t itself if change fails.
func (t *table[K, V]) with(change func(*Tx[K, V]) error) (*table[K, V], error) {
	db := t.db.Snapshot()
	tx := &Tx[K, V]{View[K, V]{schema: t.schema, txn: db.Txn(true), size: t.size}}
	defer tx.view.txn.Abort()
	if err := change(tx); err != nil {
		return t, err
	}
	tx.view.txn.Commit()
	return &table[K, V]{schema: t.schema, db: db, size: tx.view.size}, nil
}

// View is a cache's rows at one instant, from [Cache.View]. It never changes,
// so take a new one for each request. Its rows are shared: do not modify
// anything that they point to.
type View[K comparable, V any] struct {
	schema *schema[K, V]
	txn    *memdb.Txn
	size   int
}

// Get returns the row with the key, and whether there is one.
func (v View[K, V]) Get(key K) (row V, ok bool) {
	found, err := v.txn.First(tableName, keyIndex, encode(key))
	must(err)
	if found == nil {
		return row, false
	}
	return found.(*entry[V]).row, true
}

// All returns every row, in the order of the keys.
func (v View[K, V]) All() iter.Seq[V] {
	return scan[V](func() (memdb.ResultIterator, error) { return v.txn.Get(tableName, keyIndex) })
}

// Len returns the number of rows.
func (v View[K, V]) Len() int { return v.size }

// Tx changes a cache's rows. It is valid only during the call that is given it.
type Tx[K comparable, V any] struct{ view View[K, V] }

// Get returns the row with the key, as changed so far, and whether there is one.
func (tx *Tx[K, V]) Get(key K) (row V, ok bool) { return tx.view.Get(key) }

// Put adds the row, or replaces the one with its key.
func (tx *Tx[K, V]) Put(row V) {
	key := tx.view.schema.key(row)
	if _, replaces := tx.Get(key); !replaces {
		tx.view.size++
	}
	must(tx.view.txn.Insert(tableName, &entry[V]{key: encode(key), row: row}))
}

// Delete removes the row with the key, if there is one.
func (tx *Tx[K, V]) Delete(key K) {
	if _, exists := tx.Get(key); exists {
		tx.view.size--
		must(tx.view.txn.Delete(tableName, &entry[V]{key: encode(key)}))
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

// must takes go-memdb's errors, which only a wrong schema can cause.
func must(err error) {
	if err != nil {
		panic(fmt.Errorf("memcache: %w", err))
	}
}
