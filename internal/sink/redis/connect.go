// Package redis keeps a Redis equal to tracked tables, or deletes the keys that events make stale.
// Every write is one script, which checks and advances the sink's state (write.lua).
package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/sink/delivery"
	"github.com/gapless-feed/gapless/internal/sink/naming"
)

const (
	dialTimeout = 2 * time.Second
	// timeout leaves room for the largest piece.
	timeout = 15 * time.Second
	// usualMaxValue is the default of proto-max-bulk-len, for a server that does not tell its own.
	usualMaxValue = 512 << 20
)

// The library's own log would repeat each failure that the sink reports.
var silenceLibrary = sync.OnceFunc(logging.Disable)

// Destination is one sink's Redis.
type Destination struct {
	sink    config.Sink
	mirror  bool
	options *goredis.Options
}

// New connects to nothing.
func New(sink config.Sink) (*Destination, error) {
	silenceLibrary()
	options, err := goredis.ParseURL(sink.Redis.URL)
	if err != nil { // it can quote the URL
		return nil, errors.New("the URL's database or options are wrong; write it like redis://user:password@127.0.0.1:6379/0")
	}
	secure, err := sink.Redis.TLS.Config()
	if secure != nil {
		secure.ServerName, options.TLSConfig = options.TLSConfig.ServerName, secure
	}
	options.Password = cmp.Or(sink.Redis.Password, options.Password)
	// A script that may have run is never sent again: the sink reads the state instead.
	options.MaxRetries, options.DialerRetries, options.PoolSize, options.Protocol = -1, 1, 1, 2
	options.DialTimeout, options.ReadTimeout, options.WriteTimeout = cmp.Or(options.DialTimeout, dialTimeout), cmp.Or(options.ReadTimeout, timeout), cmp.Or(options.WriteTimeout, timeout)
	options.ContextTimeoutEnabled, options.DisableIdentity = true, true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return &Destination{sink: sink, mirror: sink.Redis.Mode == config.Mirror, options: options}, err
}

// CheckSchema implements delivery.Destination.
func (d *Destination) CheckSchema(schema naming.Schema) error {
	_, err := d.bind(schema)
	return err
}

func (d *Destination) bind(schema naming.Schema) (*naming.Names, error) {
	if d.mirror && !schema.Tracked {
		return nil, errors.New("a mirror needs the feed of gapless track, which has updates and deletes; use that feed, or mode: invalidate")
	}
	names, err := d.sink.Redis.Key.Bind(schema, naming.RedisKey)
	if err == nil && d.mirror {
		err = names.CheckOnePerRow(d.sink.Redis.Key)
	}
	if err != nil {
		return nil, fmt.Errorf("key: %w", err)
	}
	return names, nil
}

// CheckApart refuses two sinks if one's deletions could take rows out of the other's mirror. Each schema has passed CheckSchema.
func (d *Destination) CheckApart(schema naming.Schema, other *Destination, otherSchema naming.Schema) error {
	if d.options.Addr != other.options.Addr || d.options.DB != other.options.DB || !d.mirror && !other.mirror {
		return nil
	}
	ours, _ := d.bind(schema)
	theirs, _ := other.bind(otherSchema)
	if table, otherTable, found := ours.Overlap(theirs); found {
		return fmt.Errorf("its keys for %s can be those that sink %s has for %s, so each would delete the other's; start their keys differently", table, other.sink.Name, otherTable)
	}
	return nil
}

// Try implements delivery.Destination.
func (d *Destination) Try(ctx context.Context) error {
	c, err := d.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if evicts, err := c.evicts(ctx); err != nil {
		return err
	} else if evicts && d.mirror {
		return errEvicts
	}
	return explain(c.client.Eval(ctx, `return redis.call('HLEN', KEYS[1])`, c.keys).Err())
}

// Connect implements delivery.Destination.
func (d *Destination) Connect(ctx context.Context) (delivery.Conn, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (d *Destination) connect(ctx context.Context) (*conn, error) {
	options, name := *d.options, d.sink.Name
	c := &conn{
		Destination: d, client: goredis.NewClient(&options), maxValue: usualMaxValue,
		keys: []string{"gapless:state:" + name, "gapless:fresh:" + name, "gapless:places:" + name},
	}
	info, err := c.client.InfoMap(ctx).Result()
	if err = explain(err); err == nil {
		err = judge(info)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	// Managed servers often forbid CONFIG.
	if limit, err := strconv.Atoi(c.client.ConfigGet(ctx, "proto-max-bulk-len").Val()["proto-max-bulk-len"]); err == nil {
		c.maxValue = limit
	}
	return c, nil
}

// judge takes what INFO says, by section.
func judge(info map[string]map[string]string) error {
	mode := cmp.Or(info["Server"]["redis_mode"], info["Server"]["server_mode"])
	var major, minor int
	_, unknown := fmt.Sscanf(info["Server"]["redis_version"], "%d.%d", &major, &minor)
	switch {
	case mode == "cluster" || info["Cluster"]["cluster_enabled"] == "1":
		return errors.New("this is Redis Cluster, where one script cannot write all of a transaction's keys; give the sink a Redis that is not sharded")
	case mode == "sentinel":
		return errors.New("this is a Redis Sentinel, which the sink cannot use; give it an address that always leads to the primary")
	case info["Replication"]["role"] == "slave":
		return errors.New("this Redis is a replica; give the sink the primary's address")
	case unknown == nil && (major < 6 || major == 6 && minor < 2):
		return fmt.Errorf("this is Redis %d.%d; upgrade it to 6.2 or later", major, minor)
	}
	return nil
}

func explain(err error) error {
	switch {
	case err == nil:
		return nil
	case goredis.IsAuthError(err):
		return errors.New("the login to Redis failed; check the user and the password")
	case goredis.IsPermissionError(err): // it can quote a key
		return errors.New("the Redis user lacks a permission; allow it @read, @write, @scripting, INFO, TIME and SELECT, on the sink's keys and gapless:*")
	}
	if _, answered := errors.AsType[goredis.Error](err); !answered {
		return fmt.Errorf("cannot use Redis: %w; check that it is up, and the URL's address and scheme", err)
	}
	return fmt.Errorf("cannot use Redis: %w", err)
}
