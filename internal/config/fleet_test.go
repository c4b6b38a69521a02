package config_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/rights"
)

func TestFleetSettingsAccepted(t *testing.T) {
	both := func(c *config.Config) { c.Follow = []string{"http://a:1", "https://b/gapless"} }
	board := config.Token{Name: "board", File: "token", Secret: "filed", Can: []rights.Right{rights.Monitor, rights.Read}, Feeds: []string{"a", "t_*.e"}}
	exposed := func(c *config.Config) { c.HTTP, c.Tokens = ":1", []config.Token{board} }
	for name, c := range map[string]struct {
		input
		change func(*config.Config)
	}{
		"follow with commas":   {input{flags: []string{"--follow=http://a:1/, https://b/gapless/"}}, both},
		"follow repeated":      {input{flags: []string{"--follow=http://a:1", "--follow=https://b/gapless"}}, both},
		"follow in a variable": {input{env: []string{"GAPLESS_FOLLOW=http://a:1,https://b/gapless"}}, both},
		"follow as a list":     {input{file: "follow:\n- HTTP://a:1\n- https://b/gapless"}, both},
		"a follower that does not relay needs no upstream": {
			input{flags: []string{"--follow=http://a", "--listen=off", "--follow-token-file=token"}, env: []string{"GAPLESS_UPSTREAM="}, file: "retain: 1h\nfollow_token: weaker"},
			func(c *config.Config) {
				c.Upstream, c.Listen, c.Follow, c.FollowToken, c.Retain = "", config.ListenOff, []string{"http://a"}, "filed", time.Hour
			},
		},
		"a feed's retention beats the default": {
			input{flags: []string{"--retain=7d"}, file: "feeds: [a, {table: b, retain: 1h, time_zone: CET}, {table: c, retain: off}]\ntime_zone: UTC"},
			func(c *config.Config) {
				c.Retain, c.TimeZone = 7*24*time.Hour, "UTC"
				c.Feeds = []config.Feed{
					{Table: "a", Name: "a", Retain: c.Retain, TimeZone: "UTC"},
					{Table: "b", Name: "b", Retain: time.Hour, TimeZone: "CET"},
					{Table: "c", Name: "c", TimeZone: "UTC"},
				}
			},
		},
		"a change table is pruned by default": {
			input{file: "feeds: [gapless.changes, {table: Gapless.b, retain: off}, gapless]"},
			func(c *config.Config) {
				c.Feeds = []config.Feed{
					{Table: "gapless.changes", Name: "gapless.changes", Retain: 24 * time.Hour},
					{Table: "Gapless.b", Name: "Gapless.b"},
					{Table: "gapless", Name: "gapless"},
				}
			},
		},
		"or not at all": {
			input{flags: []string{"--retain=off", "--feed=gapless.changes"}},
			func(c *config.Config) { c.Feeds = []config.Feed{{Table: "gapless.changes", Name: "gapless.changes"}} },
		},
		"named tokens allow any address": {input{file: "http: :1\ntokens:\n- name: board\n  file: token\n  can: Monitor, read\n  feeds: [a, t_*.e]"}, exposed},
		"a token in a flag":              {input{flags: []string{"--http=:1", "--tokens={name: board, file: token, can: [monitor, read], feeds: [a, t_*.e]}"}}, exposed},
	} {
		t.Run(name, func(t *testing.T) {
			want := config.Default()
			want.Upstream = upstream
			c.change(&want)
			c.env = append([]string{"GAPLESS_UPSTREAM=" + upstream}, c.env...)
			c.want(t, want)
		})
	}
}

func TestFleetSettingsRefused(t *testing.T) {
	flag := func(flags ...string) input { return input{flags: flags} }
	token := func(fields string) input { return input{file: "tokens:\n- {" + fields + "}"} }
	const good = "name: a, file: token, can: read"
	for want, in := range map[string]input{
		`--db-connections: "2" will not do; write a whole number of at least 3`: flag("--db-connections=2"),
		`--retain: "7" is not a time to keep events for`:                        flag("--retain=7"),
		`--retain: "0" is not a time`:                                           flag("--retain=0"),
		`line 1: retain: "5ms" is not a time`:                                   {file: "feeds: [{table: a, retain: 5ms}]"},
		"follow and feeds are both set":                                         flag("--follow=http://a", "--feed=a"),
		"http://localhost:8432 is this sidecar's own http address":              flag("--follow=http://a,http://localhost:8432/"),
		"http://127.0.0.1 is this sidecar's own":                                flag("--follow=http://127.0.0.1", "--http=:80", "--insecure-http"),
		`"a:8432" is not a sidecar's URL`:                                       flag("--follow=a:8432"),
		"the text given is not a sidecar's URL":                                 flag("--follow=postgres://a:hunter2@db"),
		"the URL holds a user":                                                  flag("--follow=http://a:hunter2@b"),
		"name the token's file with follow_token_file":                          flag("--follow=http://b?token=hunter2"),
		"has a bad port":                                                        flag("--follow=http://a:99999"),
		"--follow-token and --follow-token-file are both set":                   flag("--follow-token=hunter2", "--follow-token-file=token"),
		`"a.b.*" is not a pattern`:                                              flag("--feed=a.b.*"),
		"a value such as *.events starts with a character":                      {file: "feeds:\n- *.orders"},
		"each named schema.table; remove name":                                  {file: "feeds: [{table: t_*.e, name: e}]"},
		"--tokens: write each token as {name:":                                  flag("--tokens=hunter2"),
		"line 1: tokens: write each token as":                                   {file: "tokens: [hunter2]"},
		"has an empty list of scopes":                                           token(good + ", scopes: []"),
		"token a has an empty list of feeds; list some":                         token(good + ", feeds: []"),
		"token a has an empty list of feeds":                                    token(good + ", feeds: "),
		`unknown key "feed"; did you mean feeds?`:                               token(good + ", feed: a"),
		`"*." is not a pattern`:                                                 token(good + ", feeds: ['*.']"),
		"over the limit of 5000":                                                token(good + ", feeds: [" + strings.Repeat("a,", rights.MaxFeeds+1) + "]"),
		`"write" is not a right`:                                                token("name: a, file: token, can: [write]"),
		"token a can do nothing":                                                token("name: a, file: token"),
		"token a has no file":                                                   token("name: a, can: read"),
		"give the token a name":                                                 token("name: a/b, file: token, can: read"),
		"line 2: tokens: empty is empty":                                        token("name: a, file: empty, can: read"),
		"two are named a":                                                       token(good + "}\n- {" + good),
		"b has the same secret as a":                                            token(good + "}\n- {name: b, file: token, can: wait"),
		"a has the same secret as token":                                        flag("--token=filed", "--tokens={"+good+"}"),
	} {
		t.Run(want, func(t *testing.T) {
			in.env = append([]string{"GAPLESS_UPSTREAM=" + upstream}, in.env...)
			_, err := in.load(t, config.Serve)
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "filed") {
				t.Errorf("error = %v", err)
			}
		})
	}
}

func TestPruneGetsTheTimeZoneOfASharedFile(t *testing.T) {
	got, err := input{file: "direct: host=db\nfeeds: [a]\ntime_zone: UTC\ntokens: [{name: a, file: unreadable, can: read}]"}.load(t, config.Database)
	if err != nil || got.Feeds[0].TimeZone != "UTC" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAPatternGivesEachTableItsOwnFeed(t *testing.T) {
	pattern := config.Feed{Table: "t_*.e", Name: "t_*.e", Key: "k", Sequence: "ids", Snapshot: []string{`"a.b"`, "shared.c"}, Retain: time.Hour}
	pattern.For("t_0", "e")
	got := pattern.For(`"t_A"`, "e")
	want := config.Feed{Table: `"t_A".e`, Name: `"t_A".e`, Key: "k", Sequence: `"t_A".ids`, Snapshot: []string{`"t_A"."a.b"`, "shared.c"}, Retain: time.Hour}
	if diff := cmp.Diff(want, got); diff != "" || !pattern.IsPattern() || got.IsPattern() {
		t.Errorf("feed (-want +got):\n%s", diff)
	}
}
