package config_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/rights"
)

const upstream = "postgres://app@127.0.0.1/shop"

// input is what a user gives. The file is named c.yaml, beside files "token" and "empty".
type input struct {
	flags []string
	env   []string
	file  string
}

func (in input) load(t *testing.T, scope config.Scope) (config.Config, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PG") || strings.HasPrefix(name, "GAPLESS_") {
			t.Setenv(name, "")
		}
	}
	for _, variable := range append([]string{"GAPLESS_CONFIG=c.yaml"}, in.env...) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	for name, text := range map[string]string{"c.yaml": in.file, "token": "\ufefffiled\r\n", "empty": "\n"} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	scope.AddFlags(flags)
	if err := flags.Parse(in.flags); err != nil {
		t.Fatal(err)
	}
	return scope.Load(flags)
}

func (in input) want(t *testing.T, want config.Config) {
	t.Helper()
	got, err := in.load(t, config.Serve)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("settings (-want +got):\n%s", diff)
	}
}

func feeds(tables ...string) []config.Feed {
	var all []config.Feed
	for _, table := range tables {
		all = append(all, config.Feed{Table: table, Name: table})
	}
	return all
}

func TestEveryFieldHasAFlagAVariableAndAKey(t *testing.T) {
	want := config.Config{
		Upstream: upstream, Direct: "host=db", Listen: "/run/.s.PGSQL.1", HTTP: ":80",
		Feeds:           []config.Feed{{Table: "events", Name: "events", Retain: 48 * time.Hour, TimeZone: "UTC"}},
		PasswordCommand: "pw", DBConnections: 3, Retain: 48 * time.Hour, TimeZone: "UTC", FollowToken: "up",
		Tokens: []config.Token{{Name: "a", File: "token", Secret: "filed", Can: []rights.Right{rights.Read}, Feeds: []string{"t_*.e"}}},
		Poll:   time.Second, Lease: 2 * time.Second, Wait: api.Audience{Names: []string{"a", "b"}}, WaitTimeout: 3 * time.Second,
		Token: "0123", InsecureHTTP: true, AllowOrigins: []string{"https://a.example"},
		TLSCert: "a", TLSKey: "b", TLSRequired: true, HTTPTLSCert: "c", HTTPTLSKey: "d",
		MaxConnections: 7, LoginTimeout: 4 * time.Second, DrainTimeout: time.Hour,
		LogFormat: config.LogJSON, LogLevel: slog.LevelDebug, Guard: true,
		Sinks: []config.Sink{{Name: "s", Feed: "events", Webhook: &config.Webhook{URL: "http://h/", Secrets: []string{"filed"}, Timeout: 30 * time.Second}}},
	}
	for field, value := range reflect.ValueOf(want).Fields() {
		if value.IsZero() && field.Name != "Follow" { // which takes the place of Feeds
			t.Errorf("this test does not set %s", field.Name)
		}
	}
	var flags, env, file input
	for setting := range strings.FieldsSeq("upstream=" + upstream + ` direct=host=db listen=/run/.s.PGSQL.1 http=:80 feeds=events
		poll=1s lease=2s wait=b,a wait_timeout=3s token=0123 insecure_http=true allow_origins=https://A.example:443/
		tls_cert=a tls_key=b tls_required=true http_tls_cert=c http_tls_key=d
		max_connections=7 login_timeout=4s drain_timeout=1h log_format=json log_level=debug
		password_command=pw db_connections=3 retain=2d time_zone=UTC follow_token=up guard=on
		sinks=[{"name":"s","feed":"events","webhook":{"url":"http://h/","secret_file":"token"}}]
		tokens=[{"name":"a","file":"token","can":["read"],"feeds":["t_*.e"]}]`) {
		key, value, _ := strings.Cut(setting, "=")
		flags.flags = append(flags.flags, "--"+strings.NewReplacer("_", "-", "feeds", "feed").Replace(key)+"="+value)
		env.env = append(env.env, "GAPLESS_"+strings.ToUpper(key)+"="+value)
		file.file += key + ": " + value + "\n"
	}
	for name, in := range map[string]input{"flags": flags, "variables": env, "file": file} {
		t.Run(name, func(t *testing.T) { in.want(t, want) })
	}
}

func TestAccepted(t *testing.T) {
	for name, c := range map[string]struct {
		input
		change func(*config.Config)
	}{
		"flags beat variables beat the file": {
			input{[]string{"--poll=1s"}, []string{"GAPLESS_POLL=2s", "GAPLESS_LEASE=2s"}, "poll: 3s\nlease: 3s\nwait_timeout: 3s"},
			func(c *config.Config) { c.Poll, c.Lease, c.WaitTimeout = time.Second, 2*time.Second, 3*time.Second },
		},
		"a flag set to its default still wins": {input{flags: []string{"--poll=100ms"}, file: "poll: 3s"}, nil},
		"--feed stays whole and replaces the file's": {
			input{flags: []string{"--feed", `"a,b"`, "--feed", `app."Say ""hi"""`}, file: "feeds: [old]"},
			func(c *config.Config) { c.Feeds = feeds(`"a,b"`, `app."Say ""hi"""`) },
		},
		"a variable lists feeds": {
			input{env: []string{`GAPLESS_FEED=events, "a,b"`}},
			func(c *config.Config) { c.Feeds = feeds("events", `"a,b"`) },
		},
		"a feed says more": {
			input{file: "feeds:\n- Table: s_events\n  name: S\n  id: n\n  sequence: app.ids\n  key: item\n  time: at\n  fingerprint: [n, at]\n  snapshot: stock\n- '\"Events\"'"},
			func(c *config.Config) {
				c.Feeds = append([]config.Feed{{
					Table: "s_events", Name: "S", ID: "n", Sequence: "app.ids", Key: "item", Time: "at",
					Fingerprint: []string{"n", "at"}, Snapshot: []string{"stock"},
				}}, feeds(`"Events"`)...)
			},
		},
		"as people type": {
			input{file: "---\nWait-Timeout: 1m 30 s\nlisten: OFF\nwait: [b, a]\ninsecure_http: yes\nlease:\nmax_connections: 1_000\n---\n"},
			func(c *config.Config) {
				c.WaitTimeout, c.Listen, c.Wait.Names = 90*time.Second, config.ListenOff, []string{"a", "b"}
				c.InsecureHTTP, c.MaxConnections = true, 1000
			},
		},
		"off rewritten as false": {input{file: "wait: false\nlisten: false"}, func(c *config.Config) { c.Listen = config.ListenOff }},
		"a token file beats a weaker token": {
			input{flags: []string{"--token-file=token", "--http=0.0.0.0:1"}, env: []string{"GAPLESS_TOKEN=x"}},
			func(c *config.Config) { c.Token, c.HTTP = "filed", "0.0.0.0:1" },
		},
		"a token beats a weaker token file": {
			input{env: []string{"GAPLESS_TOKEN=x"}, file: "token_file: missing"},
			func(c *config.Config) { c.Token = "x" },
		},
		"PG variables alone":         {input{env: []string{"GAPLESS_UPSTREAM=", "PGHOST=db"}}, func(c *config.Config) { c.Upstream = "" }},
		"loopback needs no token":    {input{flags: []string{"--http=[::1]:0"}}, func(c *config.Config) { c.HTTP = "[::1]:0" }},
		"Kubernetes's own variables": {input{env: []string{"GAPLESS_PORT=tcp://10.0.0.1:6432"}}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			want := config.Default()
			want.Upstream = upstream
			if c.change != nil {
				c.change(&want)
			}
			c.env = append([]string{"GAPLESS_UPSTREAM=" + upstream}, c.env...)
			c.want(t, want)
		})
	}
}

func TestRefused(t *testing.T) {
	flag := func(flags ...string) input { return input{flags: flags} }
	for want, in := range map[string]input{
		`c.yaml: line 2: unknown key "wait_timout"; did you mean wait_timeout?`: {file: "poll: 1s\nwait_timout: 1s"},
		`line 2: unknown key "tabel"; did you mean table?`:                      {file: "feeds:\n- tabel: a"},
		`unknown key "feed"; did you mean feeds?`:                               {file: "feed: a"},
		`unknown key "colour"; check its indentation, or use one of upstream`:   {file: "colour: red"},
		"c.yaml: line 1: poll: 5 has no unit; write 5s or 5ms":                  {file: "poll: 5"},
		"line 2: poll is already set on line 1":                                 {file: "poll: 1s\nPoll: 2s"},
		"a second document":                                                     {file: "poll: 1s\n---\npoll: 2s"},
		"in curly quotes":                                                       {file: "token: “hunter2”"},
		"line up the keys":                                                      {file: "poll: 1s\n lease: 1s"},
		"with a space after the colon":                                          {file: "token:hunter2"},
		"token: the value starts with a character that YAML drops":              {file: "token: !hunter2"},
		"names no anchor":                                                       {file: "token: *hunter2"},
		"variables are not expanded":                                            {file: "token: ${TOKEN}"},
		"line 2: feeds: give a list; start each item with a dash":               {file: "feeds:\n  table: a"},
		"line 1: feeds: the feed has no table":                                  {file: "feeds: [{name: a}]"},
		`two are named "a"`:                                                     {file: "feeds: [a, {table: b, name: a}]"},
		"save it as UTF-8":                                                      {file: "token: caf\xe9"},
		"line 3: fingerprint: an item is empty":                                 {file: "feeds:\n- table: a\n  fingerprint: [[b]]"},
		"line 1: wait: an item is empty":                                        {file: "wait: ['']"},
		"GAPLESS_FEEDS: \"\\\"a\" has an unclosed":                              {env: []string{`GAPLESS_FEEDS="a`}},
		"GAPLESS_LEASE: 10 has no unit":                                         {env: []string{"GAPLESS_LEASE=10"}},
		"no upstream is set":                                                    {env: []string{"GAPLESS_UPSTREAM="}},
		"open missing: no such file":                                            flag("--config=missing"),
		"--lease: 99ms is out of range":                                         flag("--lease=99ms"),
		"--lease: 25h is out of range":                                          flag("--lease=25h"),
		"--poll: 0s is too short":                                               flag("--poll=0s"),
		`--poll: "1 5s" is not a duration`:                                      flag("--poll=1 5s"),
		"--listen: 6432 has no host; write 127.0.0.1:6432":                      flag("--listen=6432"),
		`--listen: "127.0.0:1" is not an address`:                               flag("--listen=127.0.0:1"),
		`--http: "localhost:99999" has a bad port`:                              flag("--http=localhost:99999"),
		"--listen: the text given is a URL":                                     flag("--listen=postgres://a:hunter2@db"),
		"http: :8432 is beyond loopback":                                        flag("--http=:8432"),
		"http: example.com:1 is beyond loopback":                                flag("--http=example.com:1"),
		"listen and http both use port 6432":                                    flag("--http=localhost:6432"),
		"the proxy would connect to itself":                                     flag("--upstream=host=localhost port=6432"),
		`--feed: "a,b" names several tables`:                                    flag("--feed=a,b"),
		"--feed: the feed has no table":                                         flag("--feed="),
		"unclosed quote":                                                        flag(`--feed="a`),
		"does not say whom to wait for":                                         flag("--wait=on"),
		"--max-connections: \"0\" is not a count":                               flag("--max-connections=0"),
		"is not an origin":                                                      flag("--allow-origins=*"),
		"--token and --token-file are both set":                                 flag("--token=hunter2", "--token-file=token"),
		"--token-file: empty is empty":                                          flag("--token-file=empty"),
		"set both or neither":                                                   flag("--tls-cert=a"),
		"needs a certificate":                                                   flag("--tls-required"),
		"sslmode is invalid":                                                    flag("--upstream=postgres://a:hunter2@db?sslmode=on"),
	} {
		t.Run(want, func(t *testing.T) {
			in.env = append([]string{"GAPLESS_UPSTREAM=" + upstream}, in.env...)
			_, err := in.load(t, config.Serve)
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("error = %v", err)
			}
		})
	}
}

func TestMalformedUpstreamShowsNoPassword(t *testing.T) {
	for _, dsn := range []string{
		"postgres://a:hunter2/x@db", "postgres://a:x@hunter2@db", "postgres://a:hunter2%zz@db", "postgres://a:hunter2@db:port",
		"postgres://db?password=x&hunter2", "password=x hunter2 host=db", "password='hunter2", "a:hunter2@db",
		"jdbc:postgresql://db/shop?password=hunter2",
	} {
		_, err := input{flags: []string{"--upstream", dsn}}.load(t, config.Serve)
		if err == nil || !strings.HasPrefix(err.Error(), "--upstream: not a connection string") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: error = %v", dsn, err)
		}
	}
}

// Setup grants DELETE on the feeds that the sidecars will prune.
func TestDatabaseScopeKnowsTheFilesRetention(t *testing.T) {
	got, err := input{file: "direct: host=db\nfeeds: [a]\nretain: 12h"}.load(t, config.Database)
	if err != nil || got.Feeds[0].Retain != 12*time.Hour {
		t.Errorf("got %+v, %v", got.Feeds, err)
	}
}

func TestDatabaseScopeIgnoresWhatOnlyServeNeeds(t *testing.T) {
	got, err := input{file: "direct: host=db\nfeeds: [a]\nhttp: :80\ntoken_file: unreadable"}.load(t, config.Database)
	if err != nil || got.OwnDSN() != "host=db" || len(got.Feeds) != 1 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func readFromRoot(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "..", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestSampleLoadsHoweverItIsSaved(t *testing.T) {
	sample := readFromRoot(t, "config.yaml")
	want := config.Default()
	want.Upstream, want.Feeds = "postgres://postgres@127.0.0.1:5432/postgres", feeds("events")
	windows := strings.ReplaceAll(sample, "\n", "\r\n")
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy) string {
		text, _ := unicode.UTF16(order, bom).NewEncoder().String(windows)
		return text
	}
	for name, text := range map[string]string{
		"clean": sample, "CRLF": windows, "CR": strings.ReplaceAll(sample, "\n", "\r"), "BOM": "\ufeff" + windows,
		"tabs": strings.ReplaceAll(sample, "  ", "\t"), "pasted": "```yaml\n" + strings.ReplaceAll(sample, ": ", ":\u00a0") + "```\n",
		"UTF-16LE": utf16(unicode.LittleEndian, unicode.UseBOM), "UTF-16LE unmarked": utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		"UTF-16BE": utf16(unicode.BigEndian, unicode.UseBOM), "UTF-16BE unmarked": utf16(unicode.BigEndian, unicode.IgnoreBOM),
	} {
		t.Run(name, func(t *testing.T) { input{file: text}.want(t, want) })
	}
}

func TestSampleCoversEverySetting(t *testing.T) {
	sample := readFromRoot(t, "config.yaml")
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.Serve.AddFlags(flags)
	flags.VisitAll(func(flag *pflag.Flag) {
		key := strings.ReplaceAll(flag.Name, "-", "_")
		if key == "config" {
			return
		}
		if !regexp.MustCompile(`(?m)^(# )?` + key + `s?:`).MatchString(sample) {
			t.Errorf("config.yaml lacks %s", key)
		}
	})
}
