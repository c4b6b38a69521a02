package client

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"
)

const (
	leaveTimeout = 2 * time.Second
	// strayTime is how long a request that was abandoned is taken to be still on
	// its way. A slower one costs writers one lease, and no reader its freshness.
	strayTime = 100 * time.Millisecond
)

// member keeps track of the sidecars where a named subscription may hold a
// lease. Only the follower's goroutine uses it.
type member struct {
	client     *Client
	feed, name string
	// instance is replaced at each leave, so that a slow DELETE cannot end a
	// lease that is granted after it was sent.
	instance string
	// joined maps a sidecar to the instance that has asked it for a lease.
	joined map[int]string
	// strayUntil is when the last abandoned request is sure to have arrived.
	strayUntil time.Time
	leaving    sync.WaitGroup
}

func newMember(c *Client, feed, name string) *member {
	return &member{client: c, feed: feed, name: name, instance: rand.Text(), joined: map[int]string{}}
}

// join returns the instance to send to the sidecar. It is called before the
// request, since a lease can be granted and its answer lost.
func (m *member) join(sidecar int) string {
	if m.joined[sidecar] == "" {
		m.joined[sidecar] = m.instance
	}
	return m.joined[sidecar]
}

// abandoned notes that a request sent at this time was cancelled.
func (m *member) abandoned(sent time.Time) { m.strayUntil = sent.Add(strayTime) }

// leaveAllBut gives up, in the background, the leases that readers no longer
// rely on. A sidecar that cannot be told lets its lease run out.
func (m *member) leaveAllBut(ctx context.Context, keep int) {
	for sidecar := range m.joined {
		if sidecar != keep {
			leave := m.prepareLeave(sidecar)
			m.leaving.Go(func() { _ = leave(context.WithoutCancel(ctx)) })
		}
	}
}

// close gives up every lease, and waits for that.
func (m *member) close(ctx context.Context) error {
	failures := make([]error, len(m.client.sidecars))
	for sidecar := range m.joined {
		leave := m.prepareLeave(sidecar)
		m.leaving.Go(func() { failures[sidecar] = leave(ctx) })
	}
	m.leaving.Wait()
	return errors.Join(failures...)
}

func (m *member) prepareLeave(sidecar int) func(context.Context) error {
	at, instance, strayUntil := m.client.endpoint(sidecar, m.feed), m.joined[sidecar], m.strayUntil
	delete(m.joined, sidecar)
	m.instance = rand.Text()
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
		defer cancel()
		stray := time.Until(strayUntil)
		if err := at.leave(ctx, m.name, instance); err != nil || stray <= 0 {
			return err
		}
		// The DELETE may have overtaken an abandoned request, which then joins again.
		sleep(ctx, stray)
		return at.leave(ctx, m.name, instance)
	}
}
