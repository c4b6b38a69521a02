// Package sink runs a sidecar's sinks. Each is a consumer, which one sidecar holds at a time
// (runner.go, hold.go), and a named subscriber, which commits can wait for. Its holder connects to
// the destination and resumes (session.go), reads the feed (reading.go), writes it in pieces
// (pieces.go), and starts again after each failure (tenure.go).
package sink

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/subscribe"
)

// Options configure Sinks. All are required.
type Options struct {
	// FindFeed returns nil if no feed has the name.
	FindFeed      func(name string) *reader.Feed
	Subscriptions subscribe.Service
	// Holder names this sidecar, and no other.
	Holder string
	Logger *slog.Logger
}

// Sinks is safe for concurrent use, but for Set and Stop, which one goroutine calls. It is a prometheus.Collector.
type Sinks struct {
	opts Options

	mu      sync.Mutex
	runners []*runner
}

// New returns Sinks that has none.
func New(opts Options) *Sinks { return &Sinks{opts: opts} }

// Set runs just these sinks, until Stop or the end of ctx. One whose settings are as before is not interrupted.
func (s *Sinks) Set(ctx context.Context, sinks []Sink) {
	next := make([]*runner, len(sinks))
	old := slices.Clone(s.list())
	for i, one := range sinks {
		if j := slices.IndexFunc(old, func(r *runner) bool { return reflect.DeepEqual(r.Sink.Sink, one.Sink) }); j >= 0 {
			next[i] = old[j]
			old = slices.Delete(old, j, j+1)
		}
	}
	stopAll(old) // first, since a new one may have the same name
	for i, one := range sinks {
		if next[i] == nil {
			next[i] = s.start(ctx, one)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runners = next
}

// Stop returns once every sink has been given up, so that another sidecar can take it at once.
func (s *Sinks) Stop() { stopAll(s.list()) }

func stopAll(runners []*runner) {
	for _, r := range runners {
		r.stop()
	}
	for _, r := range runners {
		<-r.stopped
	}
}

func (s *Sinks) start(ctx context.Context, one Sink) *runner {
	r := &runner{Sink: one, Options: s.opts, standby: s.standbyPause, stopped: make(chan struct{})}
	r.Logger = r.Logger.With("sink", one.Name)
	ctx, r.stop = context.WithCancel(ctx)
	go func() {
		defer close(r.stopped)
		r.run(ctx)
	}()
	return r
}

func (s *Sinks) list() []*runner {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runners
}

// standbyPause spaces out the looks at sinks that another sidecar holds, to about ten a second in all.
func (s *Sinks) standbyPause() time.Duration {
	return max(min(s.opts.Subscriptions.Lease/10, time.Second), time.Duration(len(s.list()))*100*time.Millisecond)
}

// Complete adds to a feed's consumers what only this sidecar knows: why it cannot hold a sink.
func (s *Sinks) Complete(feedName string, stored []api.ConsumerStatus) []api.ConsumerStatus {
	for _, r := range s.list() {
		if r.Feed != feedName {
			continue
		}
		i := slices.IndexFunc(stored, func(c api.ConsumerStatus) bool { return c.Name == r.Name })
		if i < 0 {
			i, stored = len(stored), append(stored, api.ConsumerStatus{Name: r.Name, Sink: r.Kind()})
		}
		if obstacle := r.obstacle.Load(); obstacle != nil && (stored[i].Holder == "" || stored[i].Sink == "") {
			stored[i].Problem = *obstacle
		}
	}
	return stored
}
