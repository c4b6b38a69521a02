package feed

import (
	"sync"

	"github.com/gapless-feed/gapless/tracker"
)

// maxObservations bounds the queue. Past it observations are dropped, which costs
// time but no event: their ids fall to the fence.
const maxObservations = 1 << 15

// observationQueue carries observations from the relay to the feed's goroutine.
type observationQueue struct {
	mu      sync.Mutex
	pending []tracker.Observation
	dropped int
}

// add reports whether the queue should be emptied soon.
func (q *observationQueue) add(o tracker.Observation) (crowded bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pending) == maxObservations {
		q.dropped++
		return true
	}
	q.pending = append(q.pending, o)
	return len(q.pending) >= maxObservations/4
}

// take empties the queue, which goes on in spare's memory.
func (q *observationQueue) take(spare []tracker.Observation) (batch []tracker.Observation, dropped int) {
	clear(spare)
	q.mu.Lock()
	defer q.mu.Unlock()
	batch, dropped = q.pending, q.dropped
	q.pending, q.dropped = spare[:0], 0
	return batch, dropped
}
