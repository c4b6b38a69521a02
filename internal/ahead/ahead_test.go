package ahead

import (
	"slices"
	"testing"
	"time"
)

func TestBestDelay(t *testing.T) {
	t.Parallel()
	const ms = time.Millisecond
	times := func(n int, took time.Duration) []time.Duration { return slices.Repeat([]time.Duration{took}, n) }
	for name, c := range map[string]struct {
		replies []time.Duration
		want    time.Duration
		known   bool
	}{
		"no reply yet":               {nil, 0, false},
		"steady":                     {times(9, 3*ms), ms, true},
		"a little late is worth it":  {append(times(4, 3*ms), times(4, 3*ms+ms/2)...), ms + ms/2, true},
		"outliers are left out":      {append(times(20, 3*ms), times(12, 50*ms)...), ms, true},
		"most are slow":              {append(times(12, 3*ms), times(20, 50*ms)...), 48 * ms, true},
		"old replies are forgotten":  {append(times(500, 50*ms), times(remembered, 3*ms)...), ms, true},
		"quicker than a round trip":  {times(9, ms), 0, true},
		"too slow to be worth a try": {times(9, time.Second), 998 * ms, false},
	} {
		var r replies
		for _, took := range c.replies {
			r.add(took)
		}
		if got, known := r.bestDelay(2 * ms); got != c.want || known != c.known {
			t.Errorf("%s: got %v, %v; want %v, %v", name, got, known, c.want, c.known)
		}
	}
}

type farFeed struct{ Feed }

func (farFeed) RoundTrip() time.Duration { return time.Second }

func TestAFloodOfCommitsIsNotFollowed(t *testing.T) {
	t.Parallel()
	var timer Timer
	followed, began := 0, time.Now()
	for range 10_000 {
		if timer.Follow(Sent{Feed: farFeed{}}) != nil {
			followed++
		}
	}
	if most := int((commitBurst+time.Since(began))/commitInterval) + 1; followed < int(commitBurst/commitInterval) || followed > most {
		t.Errorf("%d commits were followed; want a burst, and at most %d", followed, most)
	}
}
