package mirror

import (
	"reflect"
	"sync"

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

type rowChange[K comparable, V any] struct {
	keyed[K, V]
	deletes bool
}

// handOverRows is how many changes are written to go-memdb while the next ones are decoded.
const handOverRows = 4096

type tableDraft[K comparable, V any] struct {
	name                 string
	decodeKey, decodeRow decoder
	listeners            []func(Change[K, V])

	empty, committed *tableVersion[K, V]
	// The draft is committed, then tx if that is not nil, then handedOver, which a goroutine
	// may still be writing to tx, and then decoded.
	tx                  *memtable.Tx[keyed[K, V]]
	handedOver, decoded []rowChange[K, V]
	writing             sync.WaitGroup

	// announced is the version that the listeners know. Since then, only the rows with the
	// keys in touched have changed, unless the table was cleared.
	announced *tableVersion[K, V]
	touched   []K
	cleared   bool
}

// decode starts a change with its key.
func (d *tableDraft[K, V]) decode(key []byte) (*rowChange[K, V], error) {
	if len(d.decoded) == handOverRows {
		changes := d.takeDecoded()
		d.writing.Go(func() { d.write(changes) })
	}
	d.decoded = append(d.decoded, rowChange[K, V]{})
	c := &d.decoded[len(d.decoded)-1]
	if unfit := d.decodeKey(key, reflect.ValueOf(&c.key).Elem()); unfit != nil {
		return nil, &RowError{Table: d.name, Key: string(key), Field: unfit.field, Problem: "in its key, " + unfit.problem}
	}
	if len(d.listeners) > 0 && !d.cleared {
		d.touched = append(d.touched, c.key)
	}
	return c, nil
}

// takeDecoded returns the changes to write next, once the earlier ones are written.
func (d *tableDraft[K, V]) takeDecoded() []rowChange[K, V] {
	if d.writing.Wait(); d.tx == nil {
		d.tx = d.committed.rows.Begin()
	}
	d.decoded, d.handedOver = d.handedOver[:0], d.decoded
	return d.handedOver
}

func (d *tableDraft[K, V]) write(changes []rowChange[K, V]) {
	var key []byte
	for i := range changes {
		if key = memtable.AppendKey(key[:0], changes[i].key); changes[i].deletes {
			d.tx.Delete(key)
		} else {
			d.tx.Put(key, changes[i].keyed)
		}
	}
}

func (d *tableDraft[K, V]) put(key, row []byte) error {
	c, err := d.decode(key)
	if err != nil {
		return err
	}
	if unfit := d.decodeRow(row, reflect.ValueOf(&c.row).Elem()); unfit != nil {
		return &RowError{Table: d.name, Key: string(key), Field: unfit.field, Problem: unfit.problem}
	}
	return nil
}

func (d *tableDraft[K, V]) delete(key []byte) error {
	c, err := d.decode(key)
	if err == nil {
		c.deletes = true
	}
	return err
}

func (d *tableDraft[K, V]) clear() {
	d.writing.Wait()
	d.tx, d.decoded, d.touched, d.cleared = d.empty.rows.Begin(), nil, nil, true
}

func (d *tableDraft[K, V]) commit() version {
	if d.tx != nil || len(d.decoded) > 0 {
		d.write(d.takeDecoded())
		d.committed = &tableVersion[K, V]{rows: d.tx.Commit(), indexes: d.empty.indexes}
		d.tx, d.decoded, d.handedOver = nil, nil, nil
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
