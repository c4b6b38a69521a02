package memcache

import (
	"fmt"
	"iter"
	"reflect"
	"slices"

	"github.com/gapless-feed/gapless/client/internal/memtable"
)

// schema is what all the versions of a cache's table share.
type schema[K comparable, V any] struct {
	key     func(V) K
	indexes []Indexer[V]
	empty   *memtable.Table[V]
}

func newSchema[K comparable, V any](key func(V) K, indexes []Indexer[V]) (*schema[K, V], error) {
	// Keys are also kept in maps, so they hold no times.
	const times memtable.Times = false
	if err := memtable.CheckKey(reflect.TypeFor[K](), times); err != nil {
		return nil, err
	}
	encoded := make([]memtable.Index[V], len(indexes))
	for i, index := range indexes {
		if index == nil || reflect.ValueOf(index).IsNil() {
			return nil, fmt.Errorf("index %d is nil; make it with NewIndex", i)
		}
		if err := memtable.CheckKey(index.valueType(), times); err != nil {
			return nil, fmt.Errorf("index %d: %w", i, err)
		}
		encoded[i] = index.encodeValues
	}
	return &schema[K, V]{key: key, indexes: slices.Clone(indexes), empty: memtable.Empty(encoded)}, nil
}

func (s *schema[K, V]) placeOf(index Indexer[V]) int {
	place := slices.Index(s.indexes, index)
	if place < 0 {
		panic("memcache: the index is not one of this cache's; list it in Config.Indexes")
	}
	return place
}

// table is one version of the rows. It never changes; versions share memory.
type table[K comparable, V any] struct {
	schema *schema[K, V]
	rows   *memtable.Table[V]
}

func (s *schema[K, V]) emptyTable() *table[K, V] { return &table[K, V]{schema: s, rows: s.empty} }

func (t *table[K, V]) view() View[K, V] { return View[K, V](*t) }

// with returns the version that change makes, or t itself if change fails.
func (t *table[K, V]) with(change func(*Tx[K, V]) error) (*table[K, V], error) {
	tx := &Tx[K, V]{schema: t.schema, rows: t.rows.Begin()}
	if err := change(tx); err != nil {
		return t, err
	}
	return &table[K, V]{schema: t.schema, rows: tx.rows.Commit()}, nil
}

// View is a cache's rows at one instant, from [Cache.View]. It never changes,
// so take a new one for each request. Its rows are shared: do not modify
// anything that they point to.
type View[K comparable, V any] struct {
	schema *schema[K, V]
	rows   *memtable.Table[V]
}

// Get returns the row with the key, and whether there is one.
func (v View[K, V]) Get(key K) (row V, ok bool) { return v.rows.Get(memtable.Encode(key)) }

// All returns every row, in the order of the keys.
func (v View[K, V]) All() iter.Seq[V] { return v.rows.All() }

// Len returns the number of rows.
func (v View[K, V]) Len() int {
	if v.rows == nil {
		return 0
	}
	return v.rows.Len()
}

// Tx changes a cache's rows. It is valid only during the call that is given it.
type Tx[K comparable, V any] struct {
	schema *schema[K, V]
	rows   *memtable.Tx[V]
}

// Get returns the row with the key, as changed so far, and whether there is one.
func (tx *Tx[K, V]) Get(key K) (row V, ok bool) { return tx.rows.Get(memtable.Encode(key)) }

// Put adds the row, or replaces the one with its key.
func (tx *Tx[K, V]) Put(row V) { tx.rows.Put(memtable.Encode(tx.schema.key(row)), row) }

// Delete removes the row with the key, if there is one.
func (tx *Tx[K, V]) Delete(key K) { tx.rows.Delete(memtable.Encode(key)) }
