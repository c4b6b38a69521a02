package backoff

import (
	"context"
	"testing"
	"time"
)

func TestPausesDoubleWithJitterUpToTheLongest(t *testing.T) {
	b := Backoff{First: time.Second, Longest: 5 * time.Second}
	distinct := map[time.Duration]bool{}
	for range 10 {
		b.Reset()
		for _, seconds := range []int{1, 2, 4, 5, 5} {
			pause, limit := b.Next(), time.Duration(seconds)*time.Second
			if pause < limit/2 || pause > limit {
				t.Fatalf("got %v, want between %v and %v", pause, limit/2, limit)
			}
			distinct[pause] = true
		}
	}
	if len(distinct) < 25 {
		t.Errorf("only %d of 50 pauses differ", len(distinct))
	}
}

func TestWaitEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if b := (Backoff{First: time.Hour, Longest: time.Hour}); b.Wait(ctx) {
		t.Error("an hour passed")
	}
}
