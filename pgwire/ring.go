package pgwire

// The capacities of a ring: at first, and at most while its connection idles.
const (
	firstCapacity = 8
	idleCapacity  = 64
)

// ring is a queue that reuses its slots. Its capacity is a power of two.
type ring[T any] struct {
	slots       []T
	first, size int
}

func (r *ring[T]) at(i int) *T { return &r.slots[(r.first+i)&(len(r.slots)-1)] }

// push returns the new last slot, which may hold an old value.
func (r *ring[T]) push() *T {
	if r.size == len(r.slots) {
		slots := make([]T, max(firstCapacity, 2*r.size))
		copy(slots[copy(slots, r.slots[r.first:]):], r.slots[:r.first])
		r.slots, r.first = slots, 0
	}
	r.size++
	return r.at(r.size - 1)
}

func (r *ring[T]) pop() {
	r.first = (r.first + 1) & (len(r.slots) - 1)
	r.size--
}

// shrink lets go of what a long pipeline needed, once that is over.
func (r *ring[T]) shrink() {
	if r.size == 0 && len(r.slots) > idleCapacity {
		*r = ring[T]{}
	}
}
