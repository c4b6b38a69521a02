package ahead

import (
	"slices"
	"time"
)

const (
	// remembered is how many replies the timing rests on.
	remembered = 32
	// Behind a commit that takes longer than longestDelay, a round trip is not worth saving.
	longestDelay = 100 * time.Millisecond
)

// replies is how long the latest commits took to be answered.
type replies struct {
	took  [remembered]time.Duration
	count int
}

func (r *replies) add(took time.Duration) {
	r.took[r.count%remembered] = took
	r.count++
}

// bestDelay returns how long after a commit to send its read: the delay that would have saved
// the latest commits the most time. A read is in time if it leaves no more than a round trip
// before the reply comes, and then saves as long as it left before that reply.
func (r *replies) bestDelay(roundTrip time.Duration) (delay time.Duration, known bool) {
	all := r.took
	took := all[:min(r.count, remembered)]
	slices.Sort(took)
	var mostSaved time.Duration
	for i, latest := range took {
		candidate, saved := max(latest-roundTrip, 0), time.Duration(0)
		for _, reply := range took[:i+1] {
			saved += max(reply-candidate, 0)
		}
		if saved > mostSaved {
			delay, mostSaved = candidate, saved
		}
	}
	return delay, mostSaved > 0 && delay <= longestDelay
}
