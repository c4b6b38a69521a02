package sidecar

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/sink"
)

// sinkCheckTimeout is how long a start or a reload waits for the database, to check templates against it.
const sinkCheckTimeout = 10 * time.Second

// prepareSinks refuses sinks that are wrong. What it cannot tell without the database, each reports once it runs.
func (s *sidecar) prepareSinks(ctx context.Context, cfg config.Config) ([]sink.Sink, error) {
	sinks, err := sink.Prepare(cfg)
	if len(sinks) == 0 {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, sinkCheckTimeout)
	defer cancel()
	_ = s.feeds.reader.Borrow(ctx, func(conn *pgx.Conn) error {
		for i, verdict := range sink.Check(ctx, conn, sinks) {
			if verdict.Unfit != nil {
				err = errors.Join(err, fmt.Errorf("sink %s: %w", sinks[i].Name, verdict.Unfit))
			}
		}
		return nil
	})
	return sinks, err
}
