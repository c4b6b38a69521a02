package feed

import (
	"testing"
	"time"
)

func TestReadsAreSharedByTheLoad(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		wakesPerSecond int64
		findsRows      bool
		want           time.Duration
	}{
		"rows keep coming":            {4_000, true, fruitfulInterval},
		"commits go to another table": {4_000, false, emptyInterval},
		"a flood":                     {10_000, true, heavyInterval},
	} {
		var s schedule
		now, rest := time.Unix(1e9, 0), fruitfulInterval
		for range 1000 {
			if c.findsRows {
				s.foundAt = now.Add(-rest)
			}
			s.charge(c.wakesPerSecond*int64(rest)/int64(time.Second), now)
			rest, now = s.paidUntil.Sub(now), s.paidUntil
		}
		if rest != c.want {
			t.Errorf("%s: reads are %v apart, want %v", name, rest, c.want)
		}
	}
}

func TestReadsThatAreWithheldAreSpacedOut(t *testing.T) {
	t.Parallel()
	now := time.Unix(1e9, 0)
	r := &run{
		m: NewMachine(Options{Inbox: &Inbox{}}), tail: Tail{Complete: true}, held: &heldRead{fenced: true},
		schedule: schedule{readAt: now, withholdUntil: now.Add(lingerTime)},
	}
	if rest := r.nextRead().Sub(now); rest != fenceSoonest {
		t.Errorf("the next read is due after %v, want %v", rest, fenceSoonest)
	}
}
