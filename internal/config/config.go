// Package config reads the sidecar's settings from flags, the environment and a
// file.
package config

import (
	"log/slog"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/store"
)

// ListenOff is the value of Listen that serves feeds without a proxy.
const ListenOff = "off"

// LogFormat is how log lines are written.
type LogFormat string

// The log formats.
const (
	LogText LogFormat = "text"
	LogJSON LogFormat = "json"
)

// Config is a checked set of settings.
type Config struct {
	// Upstream is a libpq URL or key/value string.
	Upstream string
	// Direct is where the sidecar's own reads go when Upstream is a pooler.
	Direct string
	// PasswordCommand prints the password of the sidecar's own connections.
	PasswordCommand string
	// Listen is host:port, the path of a Unix socket, or ListenOff.
	Listen string
	HTTP   string
	Feeds  []Feed
	Sinks  []Sink
	// Retain and TimeZone are the defaults of every feed. Load has applied them to Feeds.
	Retain   time.Duration
	TimeZone string
	// DBConnections is the most connections that the sidecar opens for itself.
	DBConnections int

	// Follow lists the URLs of full sidecars, with no slash at the end. A sidecar that
	// follows has no Feeds, and no use for the settings of its own connections.
	Follow      []string
	FollowToken string

	Poll        time.Duration
	Lease       time.Duration
	Wait        api.Audience
	WaitTimeout time.Duration
	// Guard is the default of gapless.guard.
	Guard bool

	// Token may do everything.
	Token        string
	Tokens       []Token
	InsecureHTTP bool
	// AllowOrigins lists the web origins whose pages may call the HTTP API.
	AllowOrigins []string
	TLSCert      string
	TLSKey       string
	TLSRequired  bool
	HTTPTLSCert  string
	HTTPTLSKey   string

	MaxConnections int
	LoginTimeout   time.Duration
	DrainTimeout   time.Duration

	LogFormat LogFormat
	LogLevel  slog.Level
}

// Feed describes one event table. Tables, columns and sequences are written as
// in SQL.
type Feed struct {
	// Table may be a pattern; see IsPattern.
	Table string
	// Name is the feed's name in URLs. It is never empty.
	Name string
	// ID is the id column; empty if it is to be found.
	ID string
	// Sequence is the sequence that the ids come from; empty if the id column
	// owns it or defaults to it.
	Sequence string
	// Key is the column that pack=true groups by.
	Key string
	// Scope is the column that scope= filters by.
	Scope string
	// Time is the column that `prune --older-than` reads.
	Time string
	// Fingerprint lists the columns that never change; empty for all.
	Fingerprint []string
	// Snapshot lists the tables that /snapshot streams; empty for the event table.
	Snapshot []string
	// Retain is the age past which the sidecars prune events; 0 if they do not.
	Retain time.Duration
	// TimeZone is the zone of a Time column that is a timestamp without one.
	TimeZone string
}

// Source returns the settings that say where the feed's events are.
func (f Feed) Source() store.Source {
	return store.Source{
		Table: f.Table, ID: f.ID, Sequence: f.Sequence, Key: f.Key, Scope: f.Scope, Time: f.Time, Fingerprint: f.Fingerprint, Snapshot: f.Snapshot,
	}
}

// Default returns the settings that hold when none is given.
func Default() Config {
	return Config{
		Listen:         "127.0.0.1:6432",
		HTTP:           "127.0.0.1:8432",
		DBConnections:  6,
		Poll:           100 * time.Millisecond,
		Lease:          10 * time.Second,
		WaitTimeout:    5 * time.Second,
		MaxConnections: 10_000,
		LoginTimeout:   time.Minute,
		DrainTimeout:   25 * time.Second,
		LogFormat:      LogText,
	}
}

// OwnDSN returns the connection string for the sidecar's own reads.
func (c Config) OwnDSN() string {
	if c.Direct != "" {
		return c.Direct
	}
	return c.Upstream
}

// OwnServer returns where the sidecar's own connections go.
func (c Config) OwnServer() store.Server {
	return store.Server{DSN: c.OwnDSN(), PasswordCommand: c.PasswordCommand}
}
