package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gapless-feed/gapless/internal/api"
)

const outboxWriters = 2

// outbox is what the stream is held to between two purges.
type outbox struct {
	mu sync.Mutex
	// waited has the transactions whose commits waited for the sink.
	waited []txnID
}

// writeOutbox commits out of id order, rolls back, and writes more than one batch can hold.
func (r *round) writeOutbox(ctx context.Context, random *rand.Rand) {
	for ; ctx.Err() == nil && r.cluster.fleet; pause(ctx, random, 50*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, txnPatience)
		_ = withConn(attempt, r.cluster.anyRoute(random), func(conn *pgx.Conn) (err error) {
			for n := random.IntN(20); n > 0 && err == nil; n-- {
				rows := 1 + random.IntN(3)
				if random.IntN(300) == 0 {
					rows = 1_200
				}
				_, err = conn.Exec(attempt, fmt.Sprintf("BEGIN; INSERT INTO outbox (txn) SELECT %d FROM generate_series(1, %d); SELECT pg_sleep(%d / 100.0); %s",
					r.record.newTxn(), rows, random.IntN(8), []string{"COMMIT", "COMMIT", "COMMIT", "ROLLBACK"}[random.IntN(4)]))
			}
			return err
		})
		cancel()
	}
}

func (r *round) writeAndWaitForStream(ctx context.Context, random *rand.Rand) {
	for ; ctx.Err() == nil && r.cluster.fleet; pause(ctx, random, 200*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, txnPatience)
		txn := r.record.newTxn()
		if waitingFor(attempt, r.cluster.sidecars[random.IntN(sidecarCount)], "stream", func(conn *pgx.Conn) error {
			_, err := conn.Exec(attempt, "INSERT INTO outbox (txn) VALUES ($1)", txn)
			return err
		}) == nil {
			r.outbox.mu.Lock()
			r.outbox.waited = append(r.outbox.waited, txn)
			r.outbox.mu.Unlock()
		}
		cancel()
	}
}

// readStream also finds the events that are there twice, and those that a commit waited for in vain.
func (r *round) readStream(ctx context.Context) (rows map[row]bool, _ error) {
	r.outbox.mu.Lock()
	waited := r.outbox.waited
	r.outbox.waited = nil
	r.outbox.mu.Unlock()
	var all []row
	err := r.cluster.withStream(ctx, "its messages", func(ctx context.Context, stream jetstream.Stream) (err error) {
		all, err = readMessages(ctx, stream)
		return err
	})
	rows, txns := map[row]bool{}, map[txnID]bool{}
	for _, one := range all {
		if rows[one] {
			r.mirrors.violate(doubled, "event %d is in the stream twice", one.ID)
		}
		rows[one], txns[one.Txn] = true, true
	}
	for _, txn := range waited {
		if r.counts.add(totals, "waits for JetStream checked", 1); err == nil && !txns[txn] {
			r.mirrors.violate(stale, "the stream lacks transaction %d, which waited for it", txn)
		}
	}
	return rows, err
}

// readMessages reads through the last message that the stream's leader knew of.
func readMessages(ctx context.Context, stream jetstream.Stream) (rows []row, _ error) {
	state := stream.CachedInfo().State
	consumer, err := stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{})
	if err != nil || state.Msgs == 0 {
		return nil, err
	}
	messages, err := consumer.Messages()
	if err != nil {
		return nil, err
	}
	defer messages.Stop()
	for {
		message, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return nil, err
		}
		var event struct{ Row row }
		if message.Subject() == "outbox.rows" {
			err = decode(message.Data(), &event)
			rows = append(rows, event.Row)
		}
		if about, _ := message.Metadata(); err != nil || about.Sequence.Stream >= state.LastSeq {
			return rows, err
		}
	}
}

// restartStream does as an operator must once the database has lost commits: if the sink says
// that it has stopped, it empties the stream and has it filled again.
func (r *round) restartStream(ctx context.Context) error {
	if !r.cluster.fleet {
		return nil
	}
	var stopped bool
	err := retry(ctx, "the stream's sink to go on or to stop", func() error {
		var status api.Status
		_ = get(ctx, r.cluster.sidecars[0].URL()+"/v1/status", &status)
		if stopped = slices.ContainsFunc(status.Feeds, func(f api.FeedStatus) bool {
			return f.Name == outboxFeed && len(f.Consumers) > 0 && strings.Contains(f.Consumers[0].Problem, "The sink has stopped")
		}); stopped {
			return nil
		}
		return r.waitForSink(ctx, outboxFeed, "stream")
	})
	if err != nil || !stopped {
		return err
	}
	r.counts.add(totals, "stops of the stream's sink after lost commits", 1)
	if _, err := r.readStream(ctx); err != nil {
		return err
	}
	err = r.cluster.withStream(ctx, "a purge", func(ctx context.Context, stream jetstream.Stream) error { return stream.Purge(ctx) })
	return errors.Join(err, r.cluster.run("consumers", "reset", "stream"))
}

// checkStream compares it with the outbox. Nothing may be writing.
func (r *round) checkStream(ctx context.Context) error {
	var want []row
	err := errors.Join(
		r.cluster.scan(ctx, `SELECT coalesce(json_agg(outbox), '[]') FROM outbox`, &want),
		retry(ctx, "the stream to catch up", func() error { return r.waitForSink(ctx, outboxFeed, "stream") }))
	if err != nil {
		return err
	}
	got, err := r.readStream(ctx)
	if err != nil {
		return err
	}
	r.counts.add(totals, "events in the stream checked", len(want))
	for _, one := range want {
		if !got[one] {
			r.mirrors.violate(lost, "event %d of the outbox is not in the stream", one.ID)
		}
		delete(got, one)
	}
	for one := range got {
		r.mirrors.violate(phantom, "the stream has event %d of transaction %d", one.ID, one.Txn)
	}
	return nil
}

// checkSinks comes before checkMirrors, which reports what both have found.
func (r *round) checkSinks(ctx context.Context) error {
	if !r.cluster.fleet {
		return nil
	}
	return errors.Join(r.checkRedis(ctx), r.checkStream(ctx))
}
