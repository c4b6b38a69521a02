package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// PostgreSQL and PgBouncer choose this cipher whatever the client prefers. Go would choose
// AES-128, and has no setting for it, so the clients offer nothing else.
const (
	tlsVersion = "TLSv1.3"
	tlsCipher  = "TLS_AES_256_GCM_SHA384"

	clientOpenSSLConfig = `openssl_conf = init
[init]
ssl_conf = ssl
[ssl]
system_default = defaults
[defaults]
Ciphersuites = ` + tlsCipher + "\n"
)

// tlsLegs says which of a relay's two connections are encrypted.
type tlsLegs struct{ client, server bool }

var (
	plaintext   = tlsLegs{}
	tlsToServer = tlsLegs{server: true}
	tlsOnBoth   = tlsLegs{client: true, server: true}
)

// suffix ends a row's title.
func (legs tlsLegs) suffix() string {
	return map[tlsLegs]string{tlsToServer: ", TLS to the server", tlsOnBoth: ", TLS on both legs"}[legs]
}

func sslMode(encrypted bool) string {
	if encrypted {
		return "require"
	}
	return "disable"
}

// over returns the same database, for relays to serve with TLS on those legs.
func (db *database) over(legs tlsLegs) *database {
	secured := *db
	secured.tls = legs
	return &secured
}

// prepareTLS makes the certificate that the server and the relays share, and the clients' settings.
func (l *lab) prepareTLS() error {
	c, err := pgtest.IssueCertificate()
	if err != nil {
		return err
	}
	var certErr, keyErr error
	c.CertFile, certErr = l.writeFile(string(c.CertPEM))
	c.KeyFile, keyErr = l.writeFile(string(c.KeyPEM))
	settings, err := l.writeFile(clientOpenSSLConfig)
	l.certificate, l.clientEnv = c, []string{"OPENSSL_CONF=" + settings}
	return errors.Join(certErr, keyErr, err)
}

var tlsNames = regexp.MustCompile(`TLSv[\d.]+|\bTLS_\w+`)

// checkTLS fails unless a client like pgbench gets the one version and cipher on those legs, and plaintext on the others.
func (l *lab) checkTLS(ctx context.Context, dsn string, legs tlsLegs) error {
	for _, leg := range []struct {
		name, question string
		encrypted      bool
	}{
		{"client's", `\conninfo`, legs.client},
		{"server's", "SELECT version, cipher FROM pg_stat_ssl WHERE pid = pg_backend_pid()", legs.server},
	} {
		answer, err := outputOf(ctx, rig.Command{
			Binary: l.server.Program("psql"), Args: []string{"--no-psqlrc", "--command", leg.question, dsn}, Env: l.clientEnv,
		})
		if err != nil {
			return err
		}
		got, want := strings.Join(tlsNames.FindAllString(answer, -1), " "), ""
		if leg.encrypted {
			want = tlsVersion + " " + tlsCipher
		}
		if got != want {
			return fmt.Errorf("the %s leg has TLS %q, but a fair comparison needs %q", leg.name, got, want)
		}
	}
	return nil
}
