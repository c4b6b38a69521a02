package sink

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/sink/delivery"
	"github.com/gapless-feed/gapless/internal/sink/jetstream"
	"github.com/gapless-feed/gapless/internal/sink/naming"
	"github.com/gapless-feed/gapless/internal/sink/redis"
	"github.com/gapless-feed/gapless/internal/sink/webhook"
	"github.com/gapless-feed/gapless/internal/store"
)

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

// Verdict is what the database says of a sink.
type Verdict struct {
	// Unfit says that its template or its filter is wrong.
	Unfit error
	// Unready says that it could not run just now, which time or gapless setup may mend.
	Unready error
	// schema is set if the sink fits it.
	schema *naming.Schema
}

// Check returns a verdict for each sink.
func Check(ctx context.Context, conn *pgx.Conn, sinks []Sink) []Verdict {
	verdicts := make([]Verdict, len(sinks))
	for i, one := range sinks {
		v := one.check(ctx, conn)
		cache, isCache := one.Destination.(*redis.Destination)
		for j, earlier := range sinks[:i] {
			if other, ok := earlier.Destination.(*redis.Destination); ok && isCache && v.Unfit == nil && v.schema != nil && verdicts[j].schema != nil {
				v.Unfit = cache.CheckApart(*v.schema, other, *verdicts[j].schema)
			}
		}
		verdicts[i] = v
	}
	return verdicts
}

func (s Sink) check(ctx context.Context, conn *pgx.Conn) Verdict {
	table, err := store.Inspect(ctx, conn, s.source)
	if err != nil {
		return Verdict{Unready: err}
	}
	if err := table.CheckFilter(s.Filter); err != nil {
		problem, _, _ := strings.Cut(err.Error(), "; ") // the rest is advice for subscribers
		return Verdict{Unfit: fmt.Errorf("%s; correct the sink's tables or scopes, which gapless check lists, or remove them", problem)}
	}
	schema, err := table.Schema(ctx, conn, s.Feed, s.source, s.Filter)
	if err != nil {
		return Verdict{Unready: err}
	}
	if err := s.CheckSchema(schema); err != nil {
		return Verdict{Unfit: err}
	}
	return Verdict{Unready: store.CheckConsumers(ctx, conn, table), schema: &schema}
}
