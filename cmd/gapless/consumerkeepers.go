package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/consumer"
	"github.com/gapless-feed/gapless/internal/store"
)

type sidecarKeeper struct{ *remote }

func (s sidecarKeeper) list(ctx context.Context, feed string) (all []listedConsumer, _ error) {
	status, _, err := s.status(ctx)
	if err == nil && feed != "" && !slices.ContainsFunc(status.Feeds, func(f api.FeedStatus) bool { return f.Name == feed }) {
		err = usagef("the sidecar serves no feed %s; gapless status lists its feeds", config.Quote(feed))
	}
	for _, f := range status.Feeds {
		for _, c := range f.Consumers {
			if feed == "" || f.Name == feed {
				all = append(all, listedConsumer{Feed: f.Name, ConsumerStatus: c})
			}
		}
	}
	return all, err
}

func (s sidecarKeeper) carryOut(ctx context.Context, order consumerOrder, on listedConsumer) error {
	method, path := http.MethodPost, "/v1/feeds/"+api.PathSegment(on.Feed)+"/consumers/"+api.PathSegment(on.Name)
	var body []byte
	switch order.verb {
	case verbReset:
		path += "/reset"
		body, _ = json.Marshal(api.ResetRequest{To: order.to}) //nolint:errchkjson // a string always encodes
	case verbSkip:
		path += "/skip"
		body, _ = json.Marshal(api.SkipRequest{ID: &order.event}) //nolint:errchkjson // a number always encodes
	default:
		method = http.MethodDelete
	}
	_, err := s.call(ctx, method, path, body)
	return err
}

type databaseKeeper struct {
	conn  *pgx.Conn
	feeds []config.Feed
}

func (d databaseKeeper) list(ctx context.Context, feed string) (all []listedConsumer, _ error) {
	stored, err := store.ListConsumers(ctx, d.conn)
	if err != nil {
		return nil, err
	}
	table := feed
	if feed != "" && !slices.ContainsFunc(stored, func(c store.Consumer) bool { return c.Table == feed }) { // as listed, it may have been dropped
		if table, err = store.FindTable(ctx, d.conn, feedNamed(d.feeds, feed).Table); err != nil {
			return nil, explainNoTable(err)
		}
	}
	for _, c := range stored {
		if feed == "" || c.Table == table {
			listed := listedConsumer{Feed: c.Table, ConsumerStatus: consumer.Describe(c), id: c.ConsumerID}
			listed.LagIDs = unknownLag
			all = append(all, listed)
		}
	}
	return all, nil
}

// unknownLag stands for what only a sidecar can tell.
const unknownLag = -1

func (d databaseKeeper) carryOut(ctx context.Context, order consumerOrder, on listedConsumer) error {
	switch {
	case order.verb == verbSkip:
		return store.SkipEvent(ctx, d.conn, on.id, order.event)
	case order.verb == verbDrop:
		return store.DropConsumer(ctx, d.conn, on.id)
	case order.to == api.CursorNow:
		return usageError{errors.New("only a sidecar knows which ids may still commit; for --to now, give its --url")}
	}
	return store.ResetConsumer(ctx, d.conn, on.id, order.to)
}
