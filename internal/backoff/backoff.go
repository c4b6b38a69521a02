// Package backoff spaces out retries. Its jitter keeps processes that failed
// together from retrying together.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff gives pauses whose limit doubles from First up to Longest. Both must be
// positive. It is not safe for concurrent use.
type Backoff struct {
	First, Longest time.Duration

	// limit bounded the previous pause; 0 if there has been none since the last Reset.
	limit time.Duration
}

// Next returns the next pause: a random time between half its limit and its limit.
func (b *Backoff) Next() time.Duration {
	b.limit = min(max(2*b.limit, b.First), b.Longest)
	return b.limit - rand.N(b.limit/2+1)
}

// Wait sleeps for the next pause, and reports whether it passed before ctx ended.
func (b *Backoff) Wait(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Reset starts again from First. Call it after a success.
func (b *Backoff) Reset() { b.limit = 0 }

// Sleep reports whether the time passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
