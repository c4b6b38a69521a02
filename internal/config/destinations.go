package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gapless-feed/gapless/internal/sink/naming"
)

// RedisMode is what a sink does to Redis.
type RedisMode string

// The modes.
const (
	Mirror     RedisMode = "mirror"
	Invalidate RedisMode = "invalidate"
)

// Redis is a sink's settings for one. Here and below, secrets are what their files held at the load.
type Redis struct {
	URL, Password string
	Mode          RedisMode
	Key           naming.Template
	TLS           ClientTLS
}

// NATS is a sink's settings for JetStream.
type NATS struct {
	// URLs are servers of one cluster.
	URLs    []string
	Stream  string
	Subject naming.Template
	// Replicas is for a stream that has to be made; 0 to choose by the cluster.
	Replicas                     int
	Password, Token, Credentials string
	TLS                          ClientTLS
}

// Webhook is a sink's settings for one.
type Webhook struct {
	URL string
	// Secrets each sign every request.
	Secrets []string
	Timeout time.Duration
	TLS     ClientTLS
}

// ClientTLS is the PEM text for connections to a destination. Each is empty if it is not set.
type ClientTLS struct{ CA, Cert, Key string }

// Config returns nil if nothing is set.
func (c ClientTLS) Config() (*tls.Config, error) {
	if c == (ClientTLS{}) {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CA != "" {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM([]byte(c.CA)) {
			return nil, errors.New("ca_file holds no certificate; name a file in PEM format")
		}
	}
	if c.Cert != "" || c.Key != "" {
		pair, err := tls.X509KeyPair([]byte(c.Cert), []byte(c.Key))
		if err != nil {
			return nil, fmt.Errorf("cert_file and key_file are no pair (%w); set both, to files in PEM format", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (c *ClientTLS) members() []member {
	return []member{
		{"ca_file", none, "A private certificate authority to trust.", secretFile(&c.CA)},
		{"cert_file", none, "A client certificate.", secretFile(&c.Cert)},
		{"key_file", none, "That certificate's key.", secretFile(&c.Key)},
	}
}

// read reads a destination's own members, and the files for TLS. secure says afterwards whether its URL asks for TLS.
func (c *ClientTLS) read(e entry, own []member, secure func() bool) error {
	if err := e.setMembers(slices.Concat(own, c.members())); err != nil {
		return err
	}
	config, err := c.Config()
	switch {
	case !e.mentions("url"):
		err = errors.New("it has no url; add one")
	case config != nil && !secure():
		err = errors.New("it has files for TLS, but its url does not use TLS; start the url with rediss://, tls:// or https://")
	}
	return e.blame(err)
}

// secretFile never quotes the path, which by mistake may be the secret itself.
func secretFile(target *string) field {
	return field{set: func(e entry) error {
		path, err := e.text()
		if err != nil {
			return e.blame(err)
		}
		text, err := readText(path)
		if failure, ok := errors.AsType[*fs.PathError](err); ok {
			err = fmt.Errorf("cannot read %s: %w; give the path of a file that this user may read", e.key, failure.Err)
		} else if *target = strings.TrimSpace(text); *target == "" && err == nil {
			err = fmt.Errorf("%s is empty; write the secret into it", path)
		}
		return e.blame(err)
	}}
}

// urlLike checks a URL, which it never quotes: any part of it may be a secret.
func urlLike(example string, schemes ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		parsed, err := url.Parse(text)
		switch {
		case strings.Contains(text, "${"):
			return "", errors.New("variables are not expanded here; write the URL out, or give the whole sink in GAPLESS_SINKS")
		case err == nil && parsed.Scheme == "unix" && slices.Contains(schemes, "unix"):
			return text, nil
		case err != nil || !slices.Contains(schemes, parsed.Scheme) || parsed.Hostname() == "":
			return "", fmt.Errorf("the URL is wrong; write it like %s, starting with one of %s, and with any special character of a password percent-encoded",
				example, strings.Join(schemes, ", "))
		case parsed.Port() != "":
			_, err = parseHostPort(parsed.Host)
		}
		return text, err
	}
}

func parseRedisURL(text string) (string, error) {
	if scheme, _, _ := strings.Cut(strings.ToLower(text), "://"); strings.Contains(scheme, "cluster") || strings.Contains(scheme, "sentinel") {
		return "", errors.New("Redis Cluster and Sentinel are not supported; give the address of one primary, like redis://127.0.0.1:6379")
	}
	return urlLike("redis://127.0.0.1:6379", "redis", "rediss", "unix")(text)
}

func parseRedisMode(text string) (RedisMode, error) {
	if mode := RedisMode(strings.ToLower(text)); mode == Mirror || mode == Invalidate {
		return mode, nil
	}
	return "", fmt.Errorf("%s is no mode; write mirror or invalidate", Quote(text))
}

const defaultRedisKey = "{table}:{key}"

func (r *Redis) members() []member {
	return []member{
		{"url", required, "`redis://user:password@host:6379/0`, `rediss://` for TLS, or `unix:///path`.", scalar(&r.URL, parseRedisURL)},
		{"mode", string(Mirror), "`mirror` stores each row, and `invalidate` deletes its key.", scalar(&r.Mode, parseRedisMode)},
		{"key", defaultRedisKey, "The template of a row's key.", scalar(&r.Key, naming.ParseKey)},
		{"password_file", none, "Holds the password.", secretFile(&r.Password)},
	}
}

func readRedis(e entry) (r Redis, err error) {
	r.Mode = Mirror
	r.Key, _ = naming.ParseKey(defaultRedisKey)
	err = r.TLS.read(e, r.members(), func() bool { return strings.HasPrefix(r.URL, "rediss:") })
	return r, err
}

var streamName = regexp.MustCompile(`^[^\s.*>/\\\pC]{1,255}$`)

const maxReplicas = 5

func (n *NATS) members() []member {
	return []member{
		{"url", required, "`nats://user:password@host:4222` or `tls://`. Separate several with commas.", words(&n.URLs, urlLike("nats://127.0.0.1:4222", "nats", "tls"))},
		{"stream", required, "The stream, which is made if it is missing.", scalar(&n.Stream, asTyped)},
		{"subject", required, "The template of a subject. Its first word must be fixed.", scalar(&n.Subject, naming.ParseSubject)},
		{"replicas", "3 in a cluster", "The replicas of a new stream, at most 5.", scalar(&n.Replicas, parseCount)},
		{"password_file", none, "Holds the password.", secretFile(&n.Password)},
		{keyTokenFile, none, "Holds the token.", secretFile(&n.Token)},
		{"credentials_file", none, "Holds a JWT and its seed.", secretFile(&n.Credentials)},
	}
}

func readNATS(e entry) (n NATS, err error) {
	err = n.TLS.read(e, n.members(), func() bool { return true }) // a server can ask for TLS whatever the scheme
	switch {
	case err != nil:
		return n, err
	case len(n.URLs) == 0:
		err = errors.New("it has no url; add one")
	case !streamName.MatchString(n.Stream):
		err = errors.New("give stream a name with no space, dot, slash, * or >, such as EVENTS")
	case n.Subject.String() == "":
		err = errors.New("it has no subject; add one, such as events.rows")
	case n.Replicas > maxReplicas:
		err = fmt.Errorf("JetStream keeps at most %d replicas; lower replicas", maxReplicas)
	}
	return n, e.blame(err)
}

// defaultWebhookTimeout is the longest that Standard Webhooks advises.
const defaultWebhookTimeout = 30 * time.Second

// members takes the text that Secrets is split from.
func (w *Webhook) members(secrets *string) []member {
	return []member{
		{"url", required, "Where to `POST`.", scalar(&w.URL, urlLike("https://example.org/hook", "https", "http"))},
		{"secret_file", required, "Holds the signing secrets, one a line.", secretFile(secrets)},
		{"timeout", defaultWebhookTimeout.String(), "The limit for each request.", scalar(&w.Timeout, ParseDuration)},
	}
}

func readWebhook(e entry) (w Webhook, err error) {
	var secrets string
	err = w.TLS.read(e, w.members(&secrets), func() bool { return strings.HasPrefix(w.URL, "https:") })
	w.Secrets, w.Timeout = strings.Fields(secrets), cmp.Or(w.Timeout, defaultWebhookTimeout)
	if err == nil && secrets == "" {
		err = e.blame(errors.New(`it has no secret_file; make one with: echo "whsec_$(openssl rand -base64 32)" > FILE`))
	}
	return w, err
}
