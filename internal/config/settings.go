package config

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Scope is which settings a command takes. It ignores the others, so that one
// file serves every command.
type Scope int

// The scopes. Each includes those before it.
const (
	// Connection is what finds the database.
	Connection Scope = iota
	// Database is that and its feeds.
	Database
	// Serve is everything.
	Serve
	// Check is everything, and also tries the certificates, which the sidecar
	// otherwise reads for itself.
	Check
)

// key names a setting as the file does.
type key string

const (
	keyConfig    key = "config"
	keyFeeds     key = "feeds"
	keyToken     key = "token"
	keyTokenFile key = "token_file"
	keyTimeZone  key = "time_zone"
	keyRetain    key = "retain"

	keyFollowToken     key = "follow_token"
	keyFollowTokenFile key = "follow_token_file"
)

func (k key) flag() string {
	if k == keyFeeds {
		return "feed"
	}
	return strings.ReplaceAll(string(k), "_", "-")
}

// variables lists the environment variables that set k, the strongest first.
func (k key) variables() []string {
	if k == keyFeeds {
		return []string{"GAPLESS_FEED", "GAPLESS_FEEDS"}
	}
	return []string{"GAPLESS_" + strings.ToUpper(string(k))}
}

// setting ties a key to a field of one Config.
type setting struct {
	key   key
	scope Scope
	// usage is shown by --help and in the reference of settings. A word in back quotes names the value.
	usage string
	field
}

// settings lists every setting, bound to c's fields.
func settings(c *Config) []setting {
	feeds := &feedDefaults{Config: c}
	return []setting{
		{"upstream", Connection, "PostgreSQL, as a libpq URL or key/value `DSN`; PG* variables fill in the rest", scalar(&c.Upstream, parseDSN)},
		{"direct", Connection, "`DSN` for the sidecar's own reads, when the upstream is a pooler", scalar(&c.Direct, parseDSN)},
		{"password_command", Connection, "`COMMAND` that prints the password for each of the sidecar's own connections", scalar(&c.PasswordCommand, asTyped)},
		{"db_connections", Serve, "open at most `N` connections for the sidecar itself; N is 3 or more", scalar(&c.DBConnections, parseDBConnections)},
		// These two are read before the feeds, whose defaults they are.
		{keyRetain, Database, "delete events older than this `DURATION`, from 1s up, such as 7d; 24h for a change table unless set", feeds.retention()},
		{keyTimeZone, Database, "`ZONE`, such as UTC, of time columns that are timestamps without one", scalar(&c.TimeZone, asTyped)},
		{keyFeeds, Database, "event `TABLE` to follow, written as in SQL, or a pattern such as 'tenant_*.events'; repeat for more", list(&c.Feeds, feeds.readFeed)},
		{"sinks", Serve, "`SINK` that delivers a feed, as {name: N, feed: F, redis: {url: U}}, or with nats or webhook; repeat for more", mappings(&c.Sinks, readSink, "write each sink as "+sinkExample)},

		{"follow", Serve, "serve the feeds of the full sidecars at these `URLS`, separated by commas, instead of reading the database", sidecarURLs(&c.Follow)},
		{keyFollowToken, Serve, "bearer `TOKEN` to show to the sidecars that are followed", scalar(&c.FollowToken, parseToken)},
		{keyFollowTokenFile, Serve, "`FILE` that holds the follow token", scalar(&c.FollowToken, ReadToken)},

		{"listen", Serve, "`ADDRESS` for applications: host:port, a Unix socket's path, or off", scalar(&c.Listen, parseListen)},
		{"http", Serve, "`ADDRESS` for subscribers, metrics and the status page", scalar(&c.HTTP, parseHostPort)},
		{"poll", Serve, "`DURATION` between looks for writers that bypass the proxy", scalar(&c.Poll, ParseDuration)},
		{"lease", Serve, "`DURATION`, from 100ms to 24h, for which a silent subscriber is still waited for", scalar(&c.Lease, parseLease)},
		{"wait", Serve, "hold each commit's reply for these `SUBSCRIBERS`: off, all, or a,b", orList(scalar(&c.Wait, parseWait))},
		{"wait_timeout", Serve, "longest `DURATION` for which a reply is held", scalar(&c.WaitTimeout, ParseDuration)},
		{"guard", Serve, "`on` to keep applications' own polls of a feed's table from passing an id that may still commit, or off", onOff(&c.Guard)},

		{keyToken, Serve, "bearer `TOKEN` for the HTTP API, with every right", scalar(&c.Token, parseToken)},
		{keyTokenFile, Serve, "`FILE` that holds the token", scalar(&c.Token, ReadToken)},
		{"tokens", Serve, "`TOKEN` with limited rights, as {name: N, file: F, can: [read], feeds: [events]}; repeat for more", mappings(&c.Tokens, readNamedToken, "write each token as "+tokenExample)},
		{"insecure_http", Serve, "serve HTTP beyond loopback with no token", toggle(&c.InsecureHTTP)},
		{"allow_origins", Serve, "web `ORIGIN` whose pages may call the HTTP API; repeat for more", words(&c.AllowOrigins, parseOrigin)},
		{"tls_cert", Serve, "PEM certificate `FILE` that the proxy shows to applications", scalar(&c.TLSCert, parsePath)},
		{"tls_key", Serve, "PEM key `FILE` for --tls-cert", scalar(&c.TLSKey, parsePath)},
		{"tls_required", Serve, "refuse applications that do not use TLS", toggle(&c.TLSRequired)},
		{"http_tls_cert", Serve, "PEM certificate `FILE` for the HTTP port", scalar(&c.HTTPTLSCert, parsePath)},
		{"http_tls_key", Serve, "PEM key `FILE` for --http-tls-cert", scalar(&c.HTTPTLSKey, parsePath)},

		{"max_connections", Serve, "refuse applications past `N` connections", scalar(&c.MaxConnections, parseCount)},
		{"login_timeout", Serve, "longest `DURATION` of an application's login", scalar(&c.LoginTimeout, ParseDuration)},
		{"drain_timeout", Serve, "`DURATION` that open transactions get to finish after SIGTERM", scalar(&c.DrainTimeout, ParseDuration)},
		{"log_format", Serve, "`FORMAT` of the log: text or json", scalar(&c.LogFormat, parseLogFormat)},
		{"log_level", Serve, "lowest `LEVEL` logged: debug, info, warn or error", scalar(&c.LogLevel, parseLogLevel)},
	}
}

func (s Scope) settings(c *Config) []setting {
	return slices.DeleteFunc(settings(c), func(one setting) bool { return one.scope > s })
}

// AddFlags defines --config and the scope's flags, for Load to read.
func (s Scope) AddFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.String(keyConfig.flag(), "", "YAML `FILE` of settings")
	for _, one := range s.settings(new(Default())) {
		// The database's commands read the feeds' defaults, but have no flags for them: prune's
		// own --time-zone beats a feed's key, and only sidecars retain.
		if s > Database || one.key != keyTimeZone && one.key != keyRetain {
			one.define(flags, one.key.flag(), one.usage)
		}
	}
}
