package main

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// intoJetStream has a replica of the stream on each node.
// A lone server writes each atomic batch to a file, syncs it and reads it back, on one
// thread, where a cluster keeps it in memory. The bare writer uses no atomic batches, and so
// is quicker but not exactly once.
func intoJetStream(name string, size int) destination {
	return destination{
		name: name, feed: feedName,
		prepare: func(ctx context.Context, db *database) error {
			_, err := output(ctx, db.lab.binary, "setup", "--upstream", db.dsn(), "--feed", feedName)
			return err
		},
		fill:  insertEvents,
		start: func() (nodes, error) { return rig.StartNATS(size) },
		sink:  "{name: bus, feed: events, nats: {url: 'nats://%s', stream: EVENTS, subject: events.rows}}",
		connect: func(addr string) (destinationClient, error) {
			conn, err := nats.Connect(addr, nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))
			if err != nil {
				return nil, err
			}
			api, err := jetstream.New(conn)
			return streamClient{api, size}, err
		},
	}
}

type streamClient struct {
	jetstream.JetStream
	replicas int
}

// prepare also waits for a cluster to form.
func (c streamClient) prepare(ctx context.Context) error {
	return until(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err := c.CreateStream(ctx, jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"events.rows"}, Replicas: c.replicas})
		return err
	})
}

func (c streamClient) close() { c.Conn().Close() }

func (c streamClient) count(ctx context.Context) (int, error) {
	stream, err := c.Stream(ctx, "EVENTS")
	if err != nil {
		return 0, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter("events.rows"))
	if err != nil {
		return 0, err
	}
	return int(info.State.Subjects["events.rows"]), nil
}

// write keeps the library's default of 4,000 messages in flight.
func (c streamClient) write(_ context.Context, items []item) error {
	for _, one := range items {
		if _, err := c.PublishAsync(one.Name, one.Data, jetstream.WithStallWait(rig.Patience)); err != nil {
			return err
		}
	}
	select {
	case <-c.PublishAsyncComplete():
		return nil
	case <-time.After(rig.Patience):
		return errors.New("JetStream has not acknowledged every message")
	}
}
