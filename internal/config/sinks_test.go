package config_test

import (
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/config"
)

func TestSinksAsTheManualWritesThem(t *testing.T) {
	got, err := input{file: "upstream: " + upstream + `
feeds: [gapless.changes, 'tenant_*.events']
sinks:
  - {name: cache, feed: gapless.changes, scopes: [42], redis: {url: "redis://127.0.0.1:6379", password_file: token}}
  - name: bus
    feed: tenant_1.events
    From: NOW
    nats:
      url: nats://a:4222, nats://b:4222
      stream: EVENTS
      subject: events.{op}
`}.load(t, config.Serve)
	if err != nil {
		t.Fatal(err)
	}
	cache, bus := got.Sinks[0], got.Sinks[1]
	if r := cache.Redis; r.Mode != config.Mirror || r.Key.String() != "{table}:{key}" || r.Password != "filed" || cache.Filter.Scopes()[0] != "42" {
		t.Errorf("the first is %+v", r)
	}
	if feed, _ := got.FeedOf(bus); !bus.FromNow || len(bus.NATS.URLs) != 2 || bus.NATS.Subject.Wildcard() != "events.*" || feed.Table != "tenant_1.events" {
		t.Errorf("the second is %+v, of %+v", bus.NATS, feed)
	}
}

func TestWrongSinksAreRefusedByName(t *testing.T) {
	const redis, nats = "feed: e, redis: {url: 'redis://h', ", "feed: e, nats: {url: 'nats://h', "
	for settings, phrase := range map[string]string{
		"feed: e":                                                          "exactly one of",
		"redis: {url: 'redis://h'}":                                        "no feed",
		"feed: f, redis: {url: 'redis://h'}":                               `no feed is named "f"`,
		"feed: e, redis: 'redis://:hunter2@h'":                             "as keys",
		"feed: e, redis: {mode: mirror}":                                   "no url",
		"feed: e, redis: {url: 'h:6379'}":                                  "the URL is wrong",
		"feed: e, redis: {url: 'redis://:hunter2/@h'}":                     "percent-encoded",
		"feed: e, redis: {url: 'redis://:hunter2@h:99999'}":                "port",
		"feed: e, redis: {url: 'redis+cluster://h'}":                       "Redis Cluster",
		"feed: e, redis: {url: 'redis://:${PASSWORD}@h'}":                  "not expanded",
		redis + "mode: cache}":                                             "mirror or invalidate",
		redis + "key: {table}}":                                            "single quotes",
		redis + "key: '{table}{key}'}":                                     "put a colon",
		redis + "key: '{a}1{b}'}":                                          "put a colon",
		redis + "key: '{table:{key}'}":                                     "braces",
		redis + "key: 'gapless:{key}'}":                                    "the sink's own",
		redis + "ca_file: token}":                                          "no certificate",
		redis + "password_file: empty}":                                    "is empty",
		redis + "password: hunter2}":                                       `unknown key "password"`,
		redis + "pasword_file: token}":                                     "did you mean password_file",
		redis + "}, from: start":                                           "oldest or now",
		redis + "}, tables: []":                                            "empty list",
		nats + "stream: a.b, subject: a}":                                  "no space, dot",
		nats + "stream: S}":                                                "no subject",
		nats + "stream: S, subject: 'a.>'}":                                "single dots",
		nats + "stream: S, subject: '{table}.a'}":                          "a word of its own",
		"feed: e, webhook: {url: 'https://h/hunter2'}":                     "no secret_file",
		"feed: e, webhook: {url: 'ftp://h/hunter2', secret_file: token}":   "the URL is wrong",
		"feed: e, webhook: {url: 'https://h', secret_file: whsec_hunter2}": "no such file",
		redis + "}}, {name: odd, " + redis + "key: 'x{id}'}":               "two are named odd",
		redis + "}}, {name: even, " + redis + "}":                          "same keys",
	} {
		_, err := input{file: "upstream: " + upstream + "\nfeeds: [e]\nsinks: [{name: odd, " + settings + "}]"}.load(t, config.Serve)
		if err == nil || !strings.Contains(err.Error(), phrase) || !strings.Contains(err.Error(), " odd") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: want %q, got %v", settings, phrase, err)
		}
	}
}
