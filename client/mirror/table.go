package mirror

import (
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"

	"github.com/gapless-feed/gapless/client/internal/memtable"
)

// Table describes a tracked table whose primary key is a K, and whose rows are each a V.
// It holds no rows itself: it reads them from a [View]. Several mirrors can share one.
//
// K is a string, a number, a boolean, a time.Time, or a type such as a UUID that decodes from
// JSON. For a key of several columns it is a struct or an array, in the primary key's order.
//
// V is usually a struct. Each exported field takes the column that its json tag names, or else
// the one that has its name but for case and underscores: TenantID takes tenant_id. Other
// columns are ignored. A column that is NULL or absent needs a field that can be nil, or
// one like sql.NullString. Values decode as in encoding/json; and a time.Time also takes a
// timestamp or a date, as UTC, a []byte takes a bytea, and a string takes a numeric.
type Table[K comparable, V any] struct {
	name      string
	indexes   []memtable.Index[V]
	listeners []func(Change[K, V])
	// problem is why an index cannot be used.
	problem error
}

// AnyTable is a [*Table], whatever its types.
type AnyTable interface {
	// Name is the table's, as it was given to gapless track.
	Name() string
	newDraft() (draft, error)
}

// NewTable describes the table that was given to gapless track by this name.
func NewTable[K comparable, V any](name string) *Table[K, V] { return &Table[K, V]{name: name} }

// Name is the table's, as it was given to gapless track.
func (t *Table[K, V]) Name() string { return t.name }

// Change is what happened to one row between two views. Old is nil if the row is new, and New if it is gone.
type Change[K comparable, V any] struct {
	Key      K
	Old, New *V
	// View is the later of the two. It has all of the transaction, in every table.
	View View
}

// OnChange has listener called for each row that a new view has changed, added or lost. That
// includes the rows of the first load, and whatever a reload finds different. Call it before Start.
//
// Listeners run one at a time, and a writer that waits for the mirror waits for them too. They
// must be quick, and must not call the mirror's Sync, SyncTo or Close.
func (t *Table[K, V]) OnChange(listener func(Change[K, V])) {
	t.listeners = append(t.listeners, listener)
}

// Get returns the row with the key, and whether there is one. Like every read, it panics if
// the view is of a mirror that does not hold the table.
func (t *Table[K, V]) Get(view View, key K) (row V, ok bool) {
	if view.at == nil {
		return row, false
	}
	found, ok := t.in(view).rows.Get(memtable.Encode(key))
	return found.row, ok
}

// All returns every row with its key, in the order of the keys.
func (t *Table[K, V]) All(view View) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		if view.at == nil {
			return
		}
		for found := range t.in(view).rows.All() {
			if !yield(found.key, found.row) {
				return
			}
		}
	}
}

// Len returns the number of rows.
func (t *Table[K, V]) Len(view View) int {
	if view.at == nil {
		return 0
	}
	return t.in(view).rows.Len()
}

func (t *Table[K, V]) in(view View) *tableVersion[K, V] {
	place, held := view.at.places[t]
	if !held {
		panic("mirror: table " + t.name + " is not one of this mirror's; pass it to Start")
	}
	return view.at.versions[place].(*tableVersion[K, V])
}

var errNilTable = errors.New("a table is nil; make it with NewTable")

// withTimes lets keys and indexes hold a time.Time.
const withTimes memtable.Times = true

func (t *Table[K, V]) newDraft() (draft, error) {
	if t == nil {
		return nil, errNilTable
	}
	if err := errors.Join(t.problem, memtable.CheckKey(reflect.TypeFor[K](), withTimes), checkRow(reflect.TypeFor[V]())); err != nil {
		return nil, fmt.Errorf("table %s: %w", t.name, err)
	}
	indexes := make([]memtable.Index[keyed[K, V]], len(t.indexes))
	for i, index := range t.indexes {
		indexes[i] = func(k keyed[K, V]) [][]byte { return index(k.row) }
	}
	empty := &tableVersion[K, V]{rows: memtable.Empty(indexes), indexes: len(indexes)}
	return &tableDraft[K, V]{
		name: t.name, listeners: slices.Clone(t.listeners), empty: empty, committed: empty, announced: empty,
		decodeKey: keyDecoder(reflect.TypeFor[K]()), decodeRow: rowDecoder(reflect.TypeFor[V]()),
	}, nil
}
