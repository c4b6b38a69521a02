package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const pipelineDepth = 1_000

var intoRedis = destination{
	name: "Redis", feed: changesFeed,
	prepare: func(ctx context.Context, db *database) error {
		if err := db.addUsers(ctx, "users", 0, 1); err != nil {
			return err
		}
		return db.track(ctx, "users")
	},
	fill: `INSERT INTO users SELECT n, n % 100, 'user ' || n, 0, now()
		FROM (SELECT coalesce(max(id), 0) FROM users) last (id), generate_series(last.id + 1, last.id + $1::int) n`,
	start: func() (nodes, error) {
		server, err := rig.StartRedis()
		return nodes{server}, err
	},
	sink: "{name: cache, feed: gapless.changes, redis: {url: 'redis://%s'}}",
	connect: func(addr string) (destinationClient, error) {
		logging.Disable()
		return redisClient{redis.NewClient(&redis.Options{Addr: addr})}, nil
	},
}

type redisClient struct{ *redis.Client }

func (c redisClient) prepare(ctx context.Context) error { return c.Ping(ctx).Err() }

func (c redisClient) close() { _ = c.Close() }

func (c redisClient) count(ctx context.Context) (int, error) {
	return c.Eval(ctx, `return redis.call('DBSIZE') - redis.call('EXISTS', KEYS[1], KEYS[2])`, []string{"gapless:state:cache", "gapless:fresh:cache"}).Int()
}

func (c redisClient) write(ctx context.Context, items []item) error {
	for some := range slices.Chunk(items, pipelineDepth) {
		pipeline := c.Pipeline()
		for _, one := range some {
			pipeline.Set(ctx, one.Name, one.Data, 0)
		}
		if _, err := pipeline.Exec(ctx); err != nil {
			return err
		}
	}
	return nil
}

// redisWaitLatency has the sink running either way, and reads Redis after each commit that waited.
func redisWaitLatency(ctx context.Context, l *lab) ([]row, error) {
	commits := func(name, wait string) contender {
		return contender{name: name, trial: func(ctx context.Context) (s sample, err error) {
			err = intoRedis.with(ctx, l, func(db *database, server nodes, client destinationClient) error {
				via, err := intoRedis.serve(ctx, db, server)
				if err != nil {
					return err
				}
				defer via.stop()
				if err := via.awaitStatus(ctx, "a lease", hasLease); err != nil {
					return err
				}
				writer, err := pgx.Connect(ctx, via.dsn+"&options=-cgapless.wait%3D"+wait)
				if err != nil {
					return err
				}
				defer writer.Close(ctx)
				cache, _ := client.(redisClient)
				s, err = lightLoad(ctx, l.duration(), func(ctx context.Context) (time.Duration, error) {
					return commitAndRead(ctx, writer, cache, wait != "off")
				})
				return err
			})
			return s, err
		}}
	}
	on, off := commits("with the wait", "cache"), commits("without it", "off")
	r, err := l.compete(ctx, on, off)
	return r.versus("`COMMIT` that waits for Redis, p50", p50, on.name, off.name, atMost(3)), err
}

func commitAndRead(ctx context.Context, writer *pgx.Conn, cache redisClient, waits bool) (time.Duration, error) {
	name := fmt.Sprint("at ", time.Now().UnixNano())
	sent, err := commitAfter(ctx, writer, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `INSERT INTO users VALUES (1, 1, $1, 0, now()) ON CONFLICT (id) DO UPDATE SET name = $1`, name)
		return err
	})
	took := time.Since(sent)
	if err == nil && waits && !strings.Contains(cache.Get(ctx, "users:1").Val(), name) {
		err = fmt.Errorf("COMMIT returned before Redis had the row %s", name)
	}
	return took, err
}
