package follow

import (
	"context"
	"sync"

	"github.com/gapless-feed/gapless/internal/frontier"
)

// frontierAnswer has the sidecar's clock, since the reading's moments are on that. It is
// never zero, so no stray 200 can pass a poll.
type frontierAnswer struct {
	frontier.Answer
	Now frontier.Moment `json:"now"`
}

func (s *Service) frontier(ctx context.Context, question frontier.Question) (frontierAnswer, error) {
	answer, err := s.sidecar.Ask(ctx, question)
	return frontierAnswer{answer, frontier.Now()}, err
}

// readings keeps the latest of each feed that has been asked about.
type readings struct {
	mu     sync.Mutex
	byFeed map[string]heldReading
}

type heldReading struct {
	frontier.Reading
	// term ends when the sidecar that it came from is lost.
	term context.Context //nolint:containedctx // see source.term
}

// Ask implements guard.Source.
func (f *Follower) Ask(ctx context.Context, question frontier.Question) (frontier.Answer, error) {
	if h := *f.known.Load(); h.Server != "" && question.Database != "" && question.Database != h.Database {
		return frontier.Answer{}, f.settingsDiffer(h) // the server's other databases have no feeds
	}
	u, err := f.use()
	if err != nil {
		return frontier.Answer{}, err
	}
	asked := frontier.Now()
	got, err := post[frontierAnswer](ctx, f, u, routeFrontier, question)
	if err == nil && (got.Now == 0 || got.Table.Feed != "" && len(got.Reading.History) == 0) {
		err = errNoSidecar
	}
	if err != nil {
		return frontier.Answer{}, u.blame(err)
	}
	if got.Table.Feed != "" {
		got.Reading = got.Reading.Received(got.Now, asked, frontier.Now())
		f.readings.keep(got.Table.Feed, heldReading{got.Reading, u.term})
	}
	return got.Answer, nil
}

func (rs *readings) keep(feed string, next heldReading) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.byFeed == nil {
		rs.byFeed = map[string]heldReading{}
	}
	if next.ReadAt >= rs.byFeed[feed].ReadAt {
		rs.byFeed[feed] = next
	}
}

// Latest implements guard.Source.
func (f *Follower) Latest(feed string) (frontier.Reading, bool) {
	f.readings.mu.Lock()
	defer f.readings.mu.Unlock()
	held, ok := f.readings.byFeed[feed]
	return held.Reading, ok && held.term.Err() == nil
}
