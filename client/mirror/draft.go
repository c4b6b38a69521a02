package mirror

import (
	"reflect"

	"github.com/gapless-feed/gapless/client/internal/memtable"
)

// draft is the next version of one table, whatever its types. Keys and rows come as JSON.
// After an error it must be cleared.
type draft interface {
	put(key, row []byte) error
	delete(key []byte) error
	clear()
	commit() version
	// announce tells the listeners what the latest commit has changed.
	announce(View)
}

// version is a *tableVersion, whatever its types.
type version interface{ isVersion() }

type tableVersion[K comparable, V any] struct {
	rows    *memtable.Table[keyed[K, V]]
	indexes int
}

func (*tableVersion[K, V]) isVersion() {}

type keyed[K comparable, V any] struct {
	key K
	row V
}

type tableDraft[K comparable, V any] struct {
	name                 string
	decodeKey, decodeRow decoder
	listeners            []func(Change[K, V])

	empty, committed *tableVersion[K, V]
	// tx is nil while nothing has changed since committed.
	tx *memtable.Tx[keyed[K, V]]
	// decoded is where a key and a row are put together.
	decoded keyed[K, V]

	// announced is the version that the listeners know. Since then, only the rows with the
	// keys in touched have changed, unless the table was cleared.
	announced *tableVersion[K, V]
	touched   []K
	cleared   bool
}

// begin decodes a key, and returns it encoded.
func (d *tableDraft[K, V]) begin(key []byte) ([]byte, error) {
	d.decoded = keyed[K, V]{}
	if unfit := d.decodeKey(key, reflect.ValueOf(&d.decoded.key).Elem()); unfit != nil {
		return nil, &RowError{Table: d.name, Key: string(key), Field: unfit.field, Problem: "in its key, " + unfit.problem}
	}
	if d.tx == nil {
		d.tx = d.committed.rows.Begin()
	}
	if len(d.listeners) > 0 && !d.cleared {
		d.touched = append(d.touched, d.decoded.key)
	}
	return memtable.Encode(d.decoded.key), nil
}

func (d *tableDraft[K, V]) put(key, row []byte) error {
	encoded, err := d.begin(key)
	if err != nil {
		return err
	}
	if unfit := d.decodeRow(row, reflect.ValueOf(&d.decoded.row).Elem()); unfit != nil {
		return &RowError{Table: d.name, Key: string(key), Field: unfit.field, Problem: unfit.problem}
	}
	d.tx.Put(encoded, d.decoded)
	return nil
}

func (d *tableDraft[K, V]) delete(key []byte) error {
	encoded, err := d.begin(key)
	if err == nil {
		d.tx.Delete(encoded)
	}
	return err
}

func (d *tableDraft[K, V]) clear() {
	d.tx, d.touched, d.cleared = d.empty.rows.Begin(), nil, true
}

func (d *tableDraft[K, V]) commit() version {
	if d.tx != nil {
		d.committed, d.tx = &tableVersion[K, V]{rows: d.tx.Commit(), indexes: d.empty.indexes}, nil
	}
	return d.committed
}

func (d *tableDraft[K, V]) announce(view View) {
	before, after, touched, cleared := d.announced.rows, d.committed.rows, d.touched, d.cleared
	d.announced, d.touched, d.cleared = d.committed, nil, false
	if len(d.listeners) == 0 {
		return
	}
	seen := map[string]bool{}
	for _, key := range touched {
		if encoded := string(memtable.Encode(key)); !seen[encoded] {
			seen[encoded] = true
			d.tell(Change[K, V]{key, rowAt(before, key), rowAt(after, key), view})
		}
	}
	if !cleared {
		return
	}
	for old := range before.All() {
		if rowAt(after, old.key) == nil {
			d.tell(Change[K, V]{old.key, &old.row, nil, view})
		}
	}
	for now := range after.All() {
		d.tell(Change[K, V]{now.key, rowAt(before, now.key), &now.row, view})
	}
}

func (d *tableDraft[K, V]) tell(change Change[K, V]) {
	if reflect.DeepEqual(change.Old, change.New) {
		return
	}
	for _, listener := range d.listeners {
		listener(change)
	}
}

func rowAt[K comparable, V any](rows *memtable.Table[keyed[K, V]], key K) *V {
	if found, ok := rows.Get(memtable.Encode(key)); ok {
		return &found.row
	}
	return nil
}
