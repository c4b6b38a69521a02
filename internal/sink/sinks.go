// Package sink runs a sidecar's sinks. Each is a consumer, which one sidecar holds at a time
// (hold.go), and a named subscriber, which commits can wait for. Its holder connects to the
// destination and resumes (session.go), reads the feed (reading.go) and writes it in pieces (pieces.go).
package sink

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/sink/delivery"
	"github.com/gapless-feed/gapless/internal/sink/jetstream"
	"github.com/gapless-feed/gapless/internal/sink/redis"
	"github.com/gapless-feed/gapless/internal/sink/webhook"
	"github.com/gapless-feed/gapless/internal/store"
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
	opts    Options
	running sync.WaitGroup

	mu      sync.Mutex
	runners []*runner
}

// New returns Sinks that has none.
func New(opts Options) *Sinks { return &Sinks{opts: opts} }

// Sink is one whose settings are good as far as can be told without a connection.
type Sink struct {
	config.Sink
	delivery.Destination
	source store.Source
}

// Prepare connects to nothing. Its error names the sink.
func Prepare(cfg config.Config) ([]Sink, error) {
	sinks := make([]Sink, len(cfg.Sinks))
	for i, settings := range cfg.Sinks {
		served, _ := cfg.FeedOf(settings)
		s := Sink{Sink: settings, source: served.Source()}
		var err error
		switch settings.Kind() {
		case api.SinkRedis:
			s.Destination, err = redis.New(settings)
		case api.SinkNATS:
			s.Destination, err = jetstream.New(settings)
		case api.SinkWebhook:
			s.Destination, err = webhook.New(settings)
		}
		if sinks[i] = s; err != nil {
			return nil, fmt.Errorf("sink %s: %w", s.Name, err)
		}
	}
	return sinks, nil
}

// Check returns unfit if the sink's template or filter does not fit its feed. Otherwise it
// returns unready if the sink could not run just now, which time or gapless setup may mend.
func (s Sink) Check(ctx context.Context, conn *pgx.Conn) (unfit, unready error) {
	table, err := store.Inspect(ctx, conn, s.source)
	if err != nil {
		return nil, err
	}
	if err := table.CheckFilter(s.Filter); err != nil {
		return err, nil
	}
	schema, err := table.Schema(ctx, conn, s.Feed, s.source, s.Filter)
	if err != nil {
		return nil, err
	}
	if err := s.CheckSchema(schema); err != nil {
		return err, nil
	}
	return nil, store.CheckConsumers(ctx, conn, table)
}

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
func (s *Sinks) Stop() {
	stopAll(s.list())
	s.running.Wait()
}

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
	s.running.Go(func() {
		defer close(r.stopped)
		r.run(ctx)
	})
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
