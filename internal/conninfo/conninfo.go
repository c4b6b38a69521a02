// Package conninfo reads connection strings as libpq does, for the relay and for
// the sidecar's own connections. pgconn reads most parameters, and would send the
// rest to the server as settings. Here each of those is honoured, dropped because
// it cannot matter, or refused by name.
package conninfo

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// parameters are libpq's that pgconn does not know, by name. One that is not given is "".
type parameters map[string]string

// variables has every such parameter, with its environment variable if it has one.
var variables = map[string]string{
	"hostaddr": "PGHOSTADDR", "fallback_application_name": "",

	"keepalives": "", "keepalives_idle": "", "keepalives_interval": "", "keepalives_count": "", "tcp_user_timeout": "",

	"requiressl": "", "ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION", "ssl_max_protocol_version": "PGSSLMAXPROTOCOLVERSION",

	// These are refused where they would matter.
	"gssencmode": "PGGSSENCMODE", "sslcrl": "PGSSLCRL", "sslcrldir": "PGSSLCRLDIR", "requirepeer": "PGREQUIREPEER", "replication": "",
	"oauth_issuer": "", "oauth_client_id": "", "scram_client_key": "", "scram_server_key": "",

	// These are dropped. There is no order of hosts to balance, since only the primary will do.
	"load_balance_hosts": "", "sslcompression": "", "sslkeylogfile": "", "gsslib": "", "gssdelegation": "",
	"oauth_client_secret": "", "oauth_scope": "",
}

// ParameterError is a parameter that cannot be honoured. It quotes no value, so
// unlike pgconn's errors it is safe to show.
type ParameterError struct{ Name, Problem string }

func (e *ParameterError) Error() string { return "connection parameter " + e.Name + " " + e.Problem }

// Parse reads a URL or a key/value string, and the PG* variables. The error is a
// *ParameterError or pgconn's.
func Parse(dsn string) (*pgconn.Config, error) {
	config, err := pgconn.ParseConfig(dsn)
	if err != nil {
		return nil, err
	}
	p := parameters{}
	for name, variable := range variables {
		value, given := config.RuntimeParams[name]
		if !given {
			value = os.Getenv(variable)
		}
		p[name] = value
	}
	addresses, err := p.addresses()
	if err != nil {
		return nil, err
	}
	// pgconn works out each host's TLS as it parses, so what changes that means parsing again.
	if addresses != nil {
		dsn = with(dsn, "host", strings.Join(hostNames(config, addresses), ","))
		config, err = pgconn.ParseConfig(dsn)
	}
	if err == nil && strings.HasPrefix(p["requiressl"], "1") && slices.ContainsFunc(ways(config), isPlainTCP) {
		config, err = pgconn.ParseConfig(with(dsn, "sslmode", "require"))
	}
	if err != nil {
		return nil, err
	}
	if err := p.apply(config, addresses); err != nil {
		return nil, err
	}
	return config, nil
}

func (p parameters) apply(config *pgconn.Config, addresses []string) error {
	for name := range p {
		delete(config.RuntimeParams, name)
	}
	if name := cmp.Or(config.RuntimeParams["application_name"], p["fallback_application_name"]); name != "" {
		config.RuntimeParams["application_name"] = name
	}
	return cmp.Or(useAddresses(config, addresses), p.setDialer(config), p.setTLSVersions(config), p.refuse(config))
}

// refuse finds a parameter that asks for a protection or a login that pgconn lacks.
func (p parameters) refuse(config *pgconn.Config) error {
	usesTLS := slices.ContainsFunc(ways(config), func(w *way) bool { return w.TLSConfig != nil })
	usesSocket := slices.ContainsFunc(ways(config), func(w *way) bool { return isSocket(w.Host) })
	const noLists, noLogin = "Gapless checks no revocation lists; remove it", "Gapless logs in with a password or a certificate; give one of those"
	for _, rule := range []struct {
		name    string
		matters bool
		why     string
	}{
		{"gssencmode", !slices.Contains([]string{"disable", "prefer"}, p["gssencmode"]), "Gapless has no GSSAPI encryption; set it to disable, and use sslmode"},
		{"replication", !slices.Contains([]string{"0", "false", "no", "off"}, strings.ToLower(p["replication"])), "Gapless needs an ordinary connection; remove it"},
		{"requirepeer", usesSocket, "Gapless does not check who owns a socket; remove it"},
		{"sslcrl", usesTLS, noLists},
		{"sslcrldir", usesTLS, noLists},
		{"oauth_issuer", true, noLogin},
		{"oauth_client_id", true, noLogin},
		{"scram_client_key", true, noLogin},
		{"scram_server_key", true, noLogin},
	} {
		if rule.matters && p[rule.name] != "" {
			return &ParameterError{rule.name, "cannot be honoured: " + rule.why}
		}
	}
	return nil
}

var endsInEmptyValue = regexp.MustCompile(`(^|\s)\w+\s*=\s*$`)

// with adds a parameter, which overrides any earlier one of that name.
func with(dsn, name, value string) string {
	if !strings.HasPrefix(dsn, "postgres://") && !strings.HasPrefix(dsn, "postgresql://") {
		if endsInEmptyValue.MatchString(dsn) {
			dsn += "''" // or the new parameter would be taken for the last one's value
		}
		return fmt.Sprintf("%s %s='%s'", dsn, name, strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value))
	}
	separator := "?"
	if dsn = strings.TrimRight(dsn, "?&"); strings.Contains(dsn, "?") {
		separator = "&"
	}
	return dsn + separator + name + "=" + url.PathEscape(value)
}
