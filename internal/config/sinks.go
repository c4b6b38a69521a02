package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/sqlname"
)

// MaxSinks is the most sinks that one sidecar runs.
const MaxSinks = 100

// cacheConnections leaves a connection for the holds while a snapshot has one.
const cacheConnections = 4

const sinkExample = "{name: cache, feed: gapless.changes, redis: {url: 'redis://127.0.0.1:6379'}}"

// Sink delivers a feed to one destination. Exactly one of Redis, NATS and Webhook is set.
type Sink struct {
	Name, Feed string
	// FromNow starts the first run at what commits from then on.
	FromNow bool
	// Filter is nil for all of the feed.
	Filter  *filter.Filter
	Redis   *Redis
	NATS    *NATS
	Webhook *Webhook
}

// Kind says which destination is set.
func (s Sink) Kind() api.SinkKind {
	switch {
	case s.Redis != nil:
		return api.SinkRedis
	case s.NATS != nil:
		return api.SinkNATS
	}
	return api.SinkWebhook
}

// members takes the lists that Filter is made from.
func (s *Sink) members(tables, scopes *[]string) []member {
	return []member{
		{"name", required, "Up to 64 letters, digits, dashes or underscores.", scalar(&s.Name, asTyped)},
		{"feed", required, "The feed to deliver.", scalar(&s.Feed, asTyped)},
		{"from", api.CursorOldest, "Where the first run starts: `oldest` or `now`.", scalar(&s.FromNow, parseFrom)},
		{"tables", "all", "The tracked tables to deliver.", words(tables, asTyped)},
		{"scopes", "all", "The scopes to deliver, as PostgreSQL prints them.", words(scopes, asTyped)},
		{key: "redis", field: section(&s.Redis, readRedis)},
		{key: "nats", field: section(&s.NATS, readNATS)},
		{key: "webhook", field: section(&s.Webhook, readWebhook)},
	}
}

func readSink(item entry) (s Sink, err error) {
	if item.node.Kind != yaml.MappingNode {
		return s, item.blame(errors.New("write each sink as " + sinkExample))
	}
	var tables, scopes []string
	err = item.setMembers(s.members(&tables, &scopes))
	// The name goes into a Redis key, a NATS subject and gapless.wait.
	if !tokenName.MatchString(s.Name) || strings.Contains(s.Name, ".") || api.CheckName(s.Name) != nil {
		return s, errors.Join(item.blame(errors.New("give the sink a name of 1 to 64 letters, digits, dashes or underscores, other than all and off")), err)
	}
	destinations := slices.DeleteFunc([]bool{s.Redis != nil, s.NATS != nil, s.Webhook != nil}, func(set bool) bool { return !set })
	switch {
	case err != nil:
	case s.Feed == "":
		err = item.blame(errors.New("it has no feed; name one, such as gapless.changes"))
	case len(destinations) != 1:
		err = item.blame(errors.New("give it exactly one of redis, nats and webhook"))
	case len(tables) == 0 && item.mentions("tables"), len(scopes) == 0 && item.mentions("scopes"):
		err = item.blame(errors.New("it has an empty list of tables or scopes; list some, or remove the key to deliver them all"))
	default:
		s.Filter, err = filter.New(tables, scopes)
		err = item.blame(err)
	}
	if err != nil {
		return s, fmt.Errorf("sink %s: %w", s.Name, err)
	}
	return s, nil
}

// section is a mapping inside another.
func section[T any](target **T, read func(entry) (T, error)) field {
	return field{set: func(e entry) error {
		if e.node.Kind != yaml.MappingNode {
			return e.blame(errors.New("give its settings as keys, as in {url: ...}"))
		}
		value, err := read(e)
		*target = &value
		return err
	}}
}

func parseFrom(text string) (now bool, _ error) {
	if start := strings.ToLower(text); start == api.CursorOldest || start == api.CursorNow {
		return start == api.CursorNow, nil
	}
	return false, fmt.Errorf("%s is no place to start; write oldest or now", Quote(text))
}

func (c Config) checkSinks() error {
	switch {
	case len(c.Sinks) > 0 && len(c.Follow) > 0:
		return errors.New("follow and sinks are both set, but only a full sidecar runs sinks; move them to the sidecars that this one follows")
	case len(c.Sinks) > MaxSinks:
		return fmt.Errorf("sinks: there are %d, over the limit of %d; divide them among sidecars", len(c.Sinks), MaxSinks)
	}
	for i, s := range c.Sinks {
		if _, served := c.FeedOf(s); !served {
			return fmt.Errorf("sink %s: no feed is named %s; add it to feeds, or correct the sink's feed", s.Name, Quote(s.Feed))
		}
		if s.Redis != nil && c.DBConnections < cacheConnections {
			return fmt.Errorf("sink %s: loading Redis takes a connection of its own; set db_connections to %d or more", s.Name, cacheConnections)
		}
		for _, other := range c.Sinks[:i] {
			if other.Name == s.Name {
				return fmt.Errorf("sinks: two are named %s; remove or rename one", s.Name)
			}
			if s.sharesKeysWith(other) {
				return fmt.Errorf("sinks %s and %s write the same keys to one Redis, so each would delete the other's; start their keys differently", other.Name, s.Name)
			}
		}
	}
	return nil
}

// FeedOf returns the settings of a sink's feed, which a pattern may stand for.
func (c Config) FeedOf(s Sink) (Feed, bool) {
	if i := slices.IndexFunc(c.Feeds, func(f Feed) bool { return f.Name == s.Feed && !f.IsPattern() }); i >= 0 {
		return c.Feeds[i], true
	}
	for _, f := range c.Feeds {
		if pattern, err := sqlname.ParsePattern(f.Table); f.IsPattern() && err == nil && pattern.Matches(s.Feed) {
			schema, table, _ := sqlname.CutLast(s.Feed)
			return f.For(cmp.Or(schema, "public"), table), true
		}
	}
	return Feed{}, false
}

// sharesKeysWith finds the plain cases, which need no look at the tables.
func (s Sink) sharesKeysWith(other Sink) bool {
	if s.Redis == nil || other.Redis == nil || s.Redis.URL != other.Redis.URL || s.Redis.Key.String() != other.Redis.Key.String() ||
		s.Redis.Mode == Invalidate && other.Redis.Mode == Invalidate {
		return false
	}
	sharesTable := s.Filter.Tables() == nil || slices.ContainsFunc(s.Filter.Tables(), other.Filter.PassesTable)
	return !s.Redis.Key.Names("table") || s.Feed == other.Feed && sharesTable
}
