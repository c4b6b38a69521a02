package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/gapless-feed/gapless/internal/backoff"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const (
	lease      = 2 * time.Second
	natsNodes  = 3
	outboxFeed = "outbox"
	streamName = "OUTBOX"
)

// destinations are a Redis that mirrors the tracked tables, and a JetStream cluster that gets the outbox.
type destinations struct {
	redisServer *rig.Server
	redis       *redis.Client
	nodes       []*rig.Server
	jetStream   jetstream.JetStream
}

func (d *destinations) start() (err error) {
	logging.Disable()
	if d.redisServer, err = rig.StartRedis(); err != nil {
		return err
	}
	d.redis = redis.NewClient(&redis.Options{Addr: d.redisServer.Addr, ContextTimeoutEnabled: true})
	if d.nodes, err = rig.StartNATS(natsNodes); err != nil {
		return err
	}
	conn, err := nats.Connect(d.natsURLs(), nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err == nil {
		d.jetStream, err = jetstream.New(conn)
	}
	return err
}

func (d *destinations) natsURLs() string {
	var urls []string
	for _, node := range d.nodes {
		urls = append(urls, "nats://"+node.Addr)
	}
	return strings.Join(urls, ",")
}

// sinkSettings are for the sidecars that have the sinks' feeds.
func (d *destinations) sinkSettings() string {
	return fmt.Sprintf("sinks:\n  - {name: redis, feed: gapless.changes, redis: {url: 'redis://%s'}}\n"+
		"  - {name: stream, feed: %s, nats: {url: '%s', stream: %s, subject: outbox.rows}}\n", d.redisServer.Addr, outboxFeed, d.natsURLs(), streamName)
}

func (d *destinations) close() {
	if d.jetStream != nil {
		d.jetStream.Conn().Close()
	}
	if d.redis != nil {
		_ = d.redis.Close()
		d.redisServer.Kill()
	}
	for _, node := range d.nodes {
		node.Kill()
	}
}

var sinkFaults = []fault{
	{"Redis restarted", nemesis.restartRedis},
	{"Redis restored", nemesis.restoreRedis},
	{"Redis emptied", func(n nemesis, ctx context.Context) error { return n.cluster.redis.FlushAll(ctx).Err() }},
	{"Redis frozen", func(n nemesis, ctx context.Context) error { return n.freezeServer(ctx, n.cluster.redisServer) }},
	{"JetStream leader killed", nemesis.killStreamLeader},
	{"JetStream node killed", func(n nemesis, ctx context.Context) error {
		return n.killServer(ctx, n.cluster.nodes[n.random.IntN(natsNodes)])
	}},
	{"JetStream node frozen", func(n nemesis, ctx context.Context) error {
		return n.freezeServer(ctx, n.cluster.nodes[n.random.IntN(natsNodes)])
	}},
	{"sinks' sidecars frozen past their holds", nemesis.freezeHolders},
}

func (n nemesis) restartRedis(ctx context.Context) error {
	_ = n.cluster.redis.ShutdownSave(ctx) // it answers by closing the connection
	return n.killServer(ctx, n.cluster.redisServer)
}

// restoreRedis lets the saved lease run out. That steers clear of a stated limit: a copy that is
// younger than a lease passes for fresh, until that lease ends or the sink reconnects.
func (n nemesis) restoreRedis(ctx context.Context) error {
	if err := n.cluster.redis.Save(ctx).Err(); err != nil {
		return err
	}
	backoff.Sleep(ctx, lease)
	return n.cluster.redisServer.Restart()
}

func (n nemesis) killServer(ctx context.Context, server *rig.Server) error {
	server.Kill()
	pause(ctx, n.random, outage)
	return server.Restart()
}

func (n nemesis) freezeServer(ctx context.Context, server *rig.Server) error {
	server.Signal(syscall.SIGSTOP)
	pause(ctx, n.random, 2*outage)
	server.Signal(syscall.SIGCONT)
	return nil
}

func (n nemesis) killStreamLeader(ctx context.Context) error {
	var leader int
	err := n.cluster.withStream(ctx, "a leader", func(_ context.Context, stream jetstream.Stream) error {
		_, err := fmt.Sscanf(stream.CachedInfo().Cluster.Leader, "n%d", &leader)
		return err
	})
	return errors.Join(err, n.killServer(ctx, n.cluster.nodes[leader]))
}

// freezeHolders has each sink taken from a sidecar that then wakes up, with whatever it was about to write.
func (n nemesis) freezeHolders(ctx context.Context) error {
	for _, sidecar := range n.cluster.sidecars[:sidecarsWithSpares] {
		sidecar.Signal(syscall.SIGSTOP)
		backoff.Sleep(ctx, lease)
		pause(ctx, n.random, outage)
		sidecar.Signal(syscall.SIGCONT)
	}
	return nil
}

// withStream tries until the cluster answers.
func (d *destinations) withStream(ctx context.Context, what string, use func(context.Context, jetstream.Stream) error) error {
	return retry(ctx, "JetStream to give "+what, func() error {
		ctx, cancel := context.WithTimeout(ctx, txnPatience)
		defer cancel()
		finding, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		stream, err := d.jetStream.Stream(finding, streamName)
		if err != nil {
			return err
		}
		return use(ctx, stream)
	})
}
