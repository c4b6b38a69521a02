package memtable

import (
	"bytes"
	"hash/maphash"
	"math/bits"
	"sync/atomic"
)

// In a large radix tree, a read by key waits for memory seven or eight times. So the latest
// version's entries are also in a hash table. A reader of any version tries that first, and
// asks go-memdb if it finds no entry of its own version. That is why it needs no lock.

var (
	hashSeed = maphash.MakeSeed()
	// serials only rise, so that they order the versions of any one table.
	serials atomic.Uint64
)

// shortcuts is a hash table with linear probing. At most half of its slots are used.
type shortcuts[V any] struct {
	slots []atomic.Pointer[entry[V]]
	// Only the writer uses these. serial is of the version whose entries it has.
	count  int
	serial uint64
}

const fewestSlots = 16

func newShortcuts[V any](room int) *shortcuts[V] {
	return &shortcuts[V]{slots: make([]atomic.Pointer[entry[V]], max(fewestSlots, 1<<bits.Len(uint(2*room))))}
}

// suits reports whether a table of this size can grow by more, and does not leave most slots idle.
func (s *shortcuts[V]) suits(size, more int) bool {
	return 2*(size+more) <= len(s.slots) && len(s.slots) <= 16*(size+more)
}

func (e *entry[V]) isIn(serial uint64) bool {
	until := e.until.Load()
	return e.since <= serial && (until == 0 || serial < until)
}

func (s *shortcuts[V]) home(key []byte) int { return s.wrap(int(maphash.Bytes(hashSeed, key))) }

func (s *shortcuts[V]) wrap(place int) int { return place & (len(s.slots) - 1) }

// seek returns the key's entry and its place, or else nil and the place where it would go.
func (s *shortcuts[V]) seek(key []byte) (*entry[V], int) {
	for place := s.home(key); ; place = s.wrap(place + 1) {
		if e := s.slots[place].Load(); e == nil || bytes.Equal(e.key, key) {
			return e, place
		}
	}
}

func (s *shortcuts[V]) find(key []byte) *entry[V] {
	e, _ := s.seek(key)
	return e
}

// apply makes them the shortcuts of a new version.
func (s *shortcuts[V]) apply(log []write[V]) {
	s.serial = serials.Add(1)
	for _, w := range log {
		var old *entry[V]
		if w.deletes {
			old = s.remove(w.key)
		} else {
			w.since = s.serial
			old = s.put(w.entry)
		}
		if old != nil {
			old.until.CompareAndSwap(0, s.serial) // another version from the same base may have ended it already
		}
	}
}

func (s *shortcuts[V]) put(e *entry[V]) (replaced *entry[V]) {
	replaced, place := s.seek(e.key)
	if s.slots[place].Store(e); replaced == nil {
		s.count++
	}
	return replaced
}

// remove takes a key that is there, and moves later entries back so that no search ends too early.
func (s *shortcuts[V]) remove(key []byte) *entry[V] {
	removed, gap := s.seek(key)
	for place := s.wrap(gap + 1); s.slots[place].Load() != nil; place = s.wrap(place + 1) {
		if e := s.slots[place].Load(); s.wrap(place-s.home(e.key)) >= s.wrap(place-gap) {
			s.slots[gap].Store(e)
			gap = place
		}
	}
	s.slots[gap].Store(nil)
	s.count--
	return removed
}
