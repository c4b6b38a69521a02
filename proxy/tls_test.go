package proxy_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/proxy"
)

func presenting(c *pgtest.Certificate) *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{c.Pair}, MinVersion: tls.VersionTLS12}
}

func trusting(c *pgtest.Certificate) *tls.Config {
	return &tls.Config{RootCAs: c.Roots, ServerName: "localhost", MinVersion: tls.VersionTLS12}
}

// readableByTheServer makes a file outside the test's own folder, since the server
// may run as another user.
func readableByTheServer(t *testing.T, content []byte) string {
	file, err := os.CreateTemp("", "gapless-ca") //nolint:usetesting // see above
	pgtest.Must(t, err)
	t.Cleanup(func() { _ = os.Remove(file.Name()) })
	_, err = file.Write(content)
	pgtest.Must(t, errors.Join(err, file.Chmod(0o644), file.Close()))
	return file.Name()
}

// attempt logs in and returns a query's one value, or the error.
func attempt(dsn, sql string) string {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = conn.Close(ctx) }()
	var value string
	if err := conn.QueryRow(ctx, sql).Scan(&value); err != nil {
		return err.Error()
	}
	return value
}

func TestTLSFromClients(t *testing.T) {
	t.Parallel()
	certificate := pgtest.NewCertificate(t)
	options := everyone
	options.TLS, options.TLSRequired = presenting(certificate), true
	s := newStack(t, eventLoop, options)
	dsn := strings.Replace(s.dsn(), "disable", "verify-full&sslrootcert="+certificate.CAFile, 1)

	for i, negotiation := range []string{"postgres", "direct"} {
		pgtest.Exec(t, pgtest.Connect(t, dsn+"&sslnegotiation="+negotiation), returning)
		s.heard(fmt.Sprintf("returned %d, counted 1, ended, wrote, await all", i+1))
	}
	contains(t, attempt(s.dsn(), ""), "requires TLS; connect with sslmode=require or stricter (SQLSTATE 28000)")

	w := dialWire(t, s.addr)
	equal(t, "answers", w.answer(&pgproto3.GSSEncRequest{})+w.answer(&pgproto3.SSLRequest{}), "NS")
	w.secure(trusting(certificate))
	w.do(startup(s.db.Name))
	w.send(query("SELECT pg_sleep(600)"))
	untilSleeping(t, s.db, w)
	w.cancel(s.addr) // libpq before 17 sends these without TLS
	w.expect("T E(57014) Z(I)")

	noALPN := dialWire(t, s.addr)
	noALPN.secure(trusting(certificate))
	equal(t, "direct TLS without ALPN", noALPN.until(0), "E(08P01)")

	early := dialWire(t, s.addr)
	early.send(&pgproto3.SSLRequest{}, startup(s.db.Name))
	equal(t, "plaintext ahead of the handshake", early.until(0), "")
	s.awaitConnections(3)
	equal(t, "refusals", s.metric("refused_total", "tls"), 3)
}

func TestTLSAndPasswordsTowardsTheServer(t *testing.T) {
	t.Parallel()
	ours, stranger, client := pgtest.NewCertificate(t, "localhost"), pgtest.NewCertificate(t), pgtest.NewCertificate(t, "certified")
	server := pgtest.NewServer(t, pgtest.Options{
		TLS: ours, Password: "secret",
		Settings: map[string]string{"ssl_ca_file": readableByTheServer(t, client.CAPEM)},
		HBA: []string{
			"host all by_md5 all md5", "host all by_password all password", "hostssl all certified all cert",
			"hostnossl all tls_only all reject", "hostssl all plain_only all reject",
		},
	})
	pgtest.Exec(t, pgtest.Connect(t, server.DSN()), `CREATE USER tls_only PASSWORD 'secret'; CREATE USER plain_only PASSWORD 'secret';
		CREATE USER certified; CREATE USER by_password PASSWORD 'secret'; SET password_encryption = md5; CREATE USER by_md5 PASSWORD 'secret'`)
	upstream := fmt.Sprintf("host=localhost port=%d ", server.Port())
	through := func(s *stack, user string) string {
		return fmt.Sprintf("postgres://%s:secret@%s/postgres?sslmode=", user, s.addr)
	}

	t.Run("modes", func(t *testing.T) {
		const usesTLS, unreachable = "SELECT 'TLS: ' || ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()", "cannot reach the database"
		for _, c := range []struct{ settings, user, want string }{
			{"sslmode=disable", "by_md5", "TLS: false"},
			{"sslmode=disable", "by_password", "TLS: false"},
			{"sslmode=disable", "tls_only", "pg_hba.conf rejects"},
			{"sslmode=allow", "postgres", "TLS: false"},
			{"sslmode=allow", "tls_only", "TLS: true"},
			{"sslmode=prefer", "postgres", "TLS: true"},
			{"sslmode=prefer", "plain_only", "TLS: false"},
			{"sslmode=require", "postgres", "TLS: true"},
			{"sslmode=require sslcert=" + client.CertFile + " sslkey=" + client.KeyFile, "certified", "TLS: true"},
			{"sslmode=verify-ca host=127.0.0.1 sslrootcert=" + ours.CAFile, "postgres", "TLS: true"},
			{"sslmode=verify-ca sslrootcert=" + stranger.CAFile, "postgres", unreachable},
			{"sslmode=verify-full sslrootcert=" + ours.CAFile, "postgres", "TLS: true"},
			{"sslmode=verify-full host=127.0.0.1 sslrootcert=" + ours.CAFile, "postgres", unreachable},
		} {
			for _, e := range plainEngines {
				s := serve(t, e, proxy.Options{Upstream: upstream + c.settings})
				contains(t, c.settings+": "+attempt(through(s, c.user)+"disable", usesTLS), c.want)
			}
		}
	})

	// libpq is the client here, since it is strict about what is offered.
	t.Run("channel binding", func(t *testing.T) {
		psql := func(dsn string) string {
			out, _ := exec.Command(server.Program("psql"), "-XAtw", "-c", "SELECT 'logged in'", dsn).CombinedOutput()
			return string(out)
		}
		one := serve(t, eventLoop, proxy.Options{Upstream: upstream + "sslmode=require", TLS: presenting(ours)})
		equal(t, "a plaintext client", psql(through(one, "postgres")+"disable"), "logged in\n")
		equal(t, "one certificate", psql(through(one, "postgres")+"require&channel_binding=require"), "logged in\n")
		contains(t, psql(through(one, "postgres")+"require&password=wrong"), "password authentication failed")
		equal(t, "the log", one.logged(), "")

		two := serve(t, eventLoop, proxy.Options{Upstream: upstream + "sslmode=require", TLS: presenting(stranger)})
		contains(t, psql(through(two, "postgres")+"require"), "channel binding check failed")
		contains(t, two.logged(), "channel_binding=disable")
		equal(t, "the fix", psql(through(two, "postgres")+"require&channel_binding=disable"), "logged in\n")
	})
}
