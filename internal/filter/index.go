package filter

import (
	"cmp"
	"slices"
	"sync"

	"github.com/gapless-feed/gapless/internal/idset"
)

// Index finds the events that pass a filter without looking at the others. It is safe
// for concurrent use, and the zero value is empty.
type Index struct {
	mu sync.RWMutex
	// Each list ascends by id.
	lists map[topic][]listed
}

type listed struct {
	id    int64
	stamp Stamp
}

func placeOf(list []listed, id int64) int {
	place, _ := slices.BinarySearchFunc(list, id, func(l listed, id int64) int { return cmp.Compare(l.id, id) })
	return place
}

// Add lists an event. It is quick for one whose id is among the highest.
func (x *Index) Add(id int64, s Stamp) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.lists == nil {
		x.lists = map[topic][]listed{}
	}
	for t := range s.topics {
		list := x.lists[t]
		x.lists[t] = slices.Insert(list, placeOf(list, id), listed{id, s})
	}
}

// Only returns a new index with some of the events.
func (x *Index) Only(ids idset.Set) *Index {
	x.mu.RLock()
	defer x.mu.RUnlock()
	kept := &Index{lists: map[topic][]listed{}}
	for t, list := range x.lists {
		if list = slices.DeleteFunc(slices.Clone(list), func(l listed) bool { return !ids.Contains(l.id) }); len(list) > 0 {
			kept.lists[t] = list
		}
	}
	return kept
}

// Passing returns those of ids that are listed and pass f, which is not nil.
func (x *Index) Passing(f *Filter, ids idset.Set) idset.Set {
	if ids.Empty() {
		return ids
	}
	x.mu.RLock()
	defer x.mu.RUnlock()
	var passing idset.Builder
	for _, t := range f.topics() {
		list := x.lists[t]
		for _, r := range ids.Ranges() {
			for list = list[placeOf(list, r.Lo):]; len(list) > 0 && list[0].id <= r.Hi; list = list[1:] {
				if f.Passes(list[0].stamp) {
					passing.Add(list[0].id)
				}
			}
			if len(list) == 0 {
				break
			}
		}
	}
	return passing.Set()
}
