package client

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/gapless-feed/gapless/internal/backoff"
)

const (
	leaveTimeout = 2 * time.Second
	// strayTime is how long a request that was abandoned is taken to be still on
	// its way. A slower one costs writers one lease, and no reader its freshness.
	strayTime = 100 * time.Millisecond
)

// member is a named subscription as the sidecars know it. Its lease moves with
// it from one sidecar to the next, and leaving at any of them ends it at all.
// Only the follower's goroutine uses it.
type member struct {
	client     *Client
	feed, name string
	// instance is replaced at each leave, so that a slow DELETE cannot end a
	// lease that is granted after it was sent.
	instance string
	// asked lists the sidecars that instance has asked for a lease.
	asked []int
	// strayUntil is when the last abandoned request is taken to have arrived.
	strayUntil time.Time
	leaving    sync.WaitGroup
}

func newMember(c *Client, feed, name string) *member {
	return &member{client: c, feed: feed, name: name, instance: rand.Text()}
}

// join returns the instance to send to the sidecar. It is called before the
// request, since a lease can be granted and its answer lost.
func (m *member) join(sidecar int) string {
	if !slices.Contains(m.asked, sidecar) {
		m.asked = append(m.asked, sidecar)
	}
	return m.instance
}

// abandoned notes that a request sent at this time was cancelled.
func (m *member) abandoned(sent time.Time) { m.strayUntil = sent.Add(strayTime) }

// leave gives up the lease, in the background. Readers must be refused first.
// Each sidecar's outcome is in the result once leaving is done.
func (m *member) leave(ctx context.Context) []error {
	instance, stray := m.instance, time.Until(m.strayUntil)
	outcomes := make([]error, len(m.asked))
	for i, sidecar := range m.asked {
		at := m.client.endpoint(sidecar, m.feed)
		m.leaving.Go(func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
			defer cancel()
			if outcomes[i] = at.leave(ctx, m.name, instance); outcomes[i] == nil && stray > 0 {
				// It may have overtaken the abandoned request, which then joins again.
				backoff.Sleep(ctx, stray)
				outcomes[i] = at.leave(ctx, m.name, instance)
			}
		})
	}
	m.instance, m.asked = rand.Text(), nil
	return outcomes
}

// close leaves, and returns an error if no sidecar could be told.
func (m *member) close(ctx context.Context) error {
	outcomes := m.leave(ctx)
	m.leaving.Wait()
	if slices.Contains(outcomes, nil) {
		return nil
	}
	return errors.Join(outcomes...)
}
