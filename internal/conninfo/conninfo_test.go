package conninfo

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

func mustParse(t *testing.T, dsn string) *pgconn.Config {
	t.Helper()
	config, err := Parse(dsn)
	if err != nil {
		t.Fatalf("%s: %v", dsn, err)
	}
	return config
}

// describe lists each way as address:port, and then / and the TLS name if it uses TLS.
func describe(config *pgconn.Config) string {
	var all []string
	for _, w := range ways(config) {
		one := fmt.Sprintf("%s:%d", w.Host, w.Port)
		if w.TLSConfig != nil {
			one += "/" + w.TLSConfig.ServerName
		}
		all = append(all, one)
	}
	return strings.Join(all, " ")
}

func TestWhereAndHowItConnects(t *testing.T) {
	for dsn, want := range map[string]string{
		"host=db hostaddr=127.0.0.5 port=1 sslmode=verify-full":                     "127.0.0.5:1/db",
		"host=db,db hostaddr=127.0.0.5,127.0.0.6 port=1 sslmode=prefer":             "127.0.0.5:1/db 127.0.0.5:1 127.0.0.6:1/db 127.0.0.6:1",
		"host=a,b hostaddr=,::1 port=1,2 sslmode=disable":                           "a:1 ::1:2",
		"host=/run hostaddr=127.0.0.5 port=1 sslmode=require password=":             "127.0.0.5:1/",
		"host=db hostaddr=127.0.0.5 port=1 sslmode=disable password=ends=":          "127.0.0.5:1",
		"postgres:///shop?hostaddr=127.0.0.5,127.0.0.6&port=1&sslmode=require":      "127.0.0.5:1/ 127.0.0.6:1/",
		"postgres://db:1/shop?hostaddr=127.0.0.5&sslmode=verify-full&requiressl=1":  "127.0.0.5:1/db",
		"postgres://db:1/shop?sslmode=prefer&requiressl=1":                          "db:1/db",
		"host=db port=1 sslmode=disable requiressl=0 sslcrl=x requirepeer=postgres": "db:1",
	} {
		config := mustParse(t, dsn)
		if got := describe(config); got != want {
			t.Errorf("%s: got %s, want %s", dsn, got, want)
		}
		if asked, _ := pgconn.ParseConfig(dsn); config.Password != asked.Password {
			t.Errorf("%s: the password became %q", dsn, config.Password)
		}
		if strings.Contains(dsn, "verify-full") && config.TLSConfig.InsecureSkipVerify {
			t.Errorf("%s: the certificate is not checked", dsn)
		}
	}
}

func TestOnlySettingsGoToTheServer(t *testing.T) {
	t.Setenv("PGAPPNAME", "")
	config := mustParse(t, "host=db search_path=app keepalives=0 gssencmode=prefer gsslib=gssapi gssdelegation=1 sslcompression=1 "+
		"load_balance_hosts=random replication=off fallback_application_name=mine sslmode=require ssl_min_protocol_version=TLSv1.3")
	for name := range config.RuntimeParams {
		if _, ours := variables[name]; ours {
			t.Errorf("%s would be sent", name)
		}
	}
	if got := config.RuntimeParams; got["search_path"] != "app" || got["application_name"] != "mine" {
		t.Errorf("got %v", got)
	}
	if got := config.TLSConfig.MinVersion; got != tls.VersionTLS13 {
		t.Errorf("the lowest TLS version is %x", got)
	}
	if got := mustParse(t, "application_name=first fallback_application_name=second").RuntimeParams["application_name"]; got != "first" {
		t.Errorf("the application is %s", got)
	}
}

func TestRefusalsNameTheParameterAndNoValue(t *testing.T) {
	for _, parameter := range []string{
		"gssencmode=require", "gssencmode=secret", "replication=database", "sslcrl=secret", "sslcrldir=secret", "requirepeer=secret host=/run",
		"oauth_issuer=secret", "scram_client_key=secret", "hostaddr=secret", "hostaddr=127.0.0.5,127.0.0.6", "keepalives_idle=secret",
		"ssl_max_protocol_version=secret",
	} {
		_, err := Parse("host=db sslmode=require " + parameter)
		name, _, _ := strings.Cut(parameter, "=")
		if refusal, ok := errors.AsType[*ParameterError](err); !ok || refusal.Name != name || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", parameter, err)
		}
	}
}

func TestTheStringBeatsTheEnvironment(t *testing.T) {
	t.Setenv("PGGSSENCMODE", "require")
	if _, err := Parse("host=db"); err == nil {
		t.Error("PGGSSENCMODE was ignored")
	}
	mustParse(t, "host=db gssencmode=disable")
}

func TestFailedLookupsAreOneLine(t *testing.T) {
	config := mustParse(t, "host=a,b sslmode=prefer")
	config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return nil, errors.New("no host " + host) }
	_, err := pgconn.ConnectConfig(t.Context(), config)
	if got := Plain(err).Error(); got != "no host a; no host b" {
		t.Errorf("got %q", got)
	}
}
