package config_test

import (
	"log/slog"
	"testing"

	"github.com/gapless-feed/gapless/internal/config"
)

// The release loads each of these with these values, and a stricter decoder would not.
func TestOddFilesOfTheReleaseKeepTheirValues(t *testing.T) {
	for file, change := range map[string]func(*config.Config){
		"token: 1e3":                            func(c *config.Config) { c.Token = "1e3" },
		"token: 2001-01-01":                     func(c *config.Config) { c.Token = "2001-01-01" },
		"token: !!binary YQ==":                  func(c *config.Config) { c.Token = "YQ==" },
		"token: |\n  abc\n":                     func(c *config.Config) { c.Token = "abc" },
		"token: 'null'":                         func(c *config.Config) { c.Token = "null" },
		"token: ''\ntoken_file: token":          func(c *config.Config) { c.Token = "filed" },
		"token: x\nTOKEN-FILE: ' '":             func(c *config.Config) { c.Token = "x" },
		"max_connections: 010":                  func(c *config.Config) { c.MaxConnections = 10 },
		"log_level: WARNING":                    func(c *config.Config) { c.LogLevel = slog.LevelWarn },
		"wait: 1":                               func(c *config.Config) { c.Wait.Names = []string{"1"} },
		"wait: ['a,b', c]":                      func(c *config.Config) { c.Wait.Names = []string{"a", "b", "c"} },
		"wait: []\nallow_origins: {}":           func(*config.Config) {},
		"allow_origins: http://a:80, https://b": func(c *config.Config) { c.AllowOrigins = []string{"http://a", "https://b"} },
		`feeds: a, "b,c",`:                      func(c *config.Config) { c.Feeds = feeds("a", `"b,c"`) },
		"feeds: [“a”, 007]":                     func(c *config.Config) { c.Feeds = feeds("“a”", "007") },
		"feeds:\n- {table: a, snapshot: &all [x, &y y], name: ~}\n- {table: b, snapshot: *all, key: *y, fingerprint: 'p, q'}": func(c *config.Config) {
			c.Feeds = []config.Feed{
				{Table: "a", Name: "a", Snapshot: []string{"x", "y"}},
				{Table: "b", Name: "b", Snapshot: []string{"x", "y"}, Key: "y", Fingerprint: []string{"p", "q"}},
			}
		},
	} {
		t.Run(file, func(t *testing.T) {
			want := config.Default()
			want.Upstream = upstream
			change(&want)
			input{flags: []string{"--upstream", upstream}, file: file}.want(t, want)
		})
	}
}
