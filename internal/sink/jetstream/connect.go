// Package jetstream delivers events to a NATS JetStream stream, exactly once. They go in
// atomic batches, whose last message is the sink's cursor, and names the cursor that it replaces.
package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/sink/delivery"
	"github.com/gapless-feed/gapless/internal/sink/naming"
)

// timeout bounds each request. A cluster that has lost its leader answers none.
const timeout = 5 * time.Second

// Destination is one sink's stream.
type Destination struct {
	settings *config.NATS
	// cursors is the filter for the cursors of all the stream's sinks, and cursor the subject of this one's.
	cursors, cursor string
	options         []nats.Option
	// servers have no credentials. learned are those that the cluster has told of.
	servers, learned []string
	// perBatch is the most events in a batch. It falls while the stream is short of room, and
	// together with serverLimit if the server takes fewer.
	perBatch, serverLimit int
}

// New connects to nothing.
func New(sink config.Sink) (*Destination, error) {
	settings := sink.NATS
	prefix := "gapless.cursor." + settings.Stream + "."
	d := &Destination{settings: settings, perBatch: maxEvents, serverLimit: maxEvents, cursors: prefix + "*", cursor: prefix + sink.Name, options: []nats.Option{
		// A batch cannot go on over another connection. The library would print errors that quote subjects.
		nats.Name("gapless " + sink.Name), nats.NoReconnect(), nats.FlusherTimeout(timeout), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}}
	var user *url.Userinfo
	for _, text := range settings.URLs {
		parsed, err := url.Parse(text)
		if err != nil {
			return nil, errors.New("the URL is wrong; write it like nats://127.0.0.1:4222")
		}
		user, parsed.User = cmp.Or(user, parsed.User), nil
		d.servers = append(d.servers, parsed.String())
	}
	password, _ := user.Password()
	switch password = cmp.Or(settings.Password, password); {
	case settings.Credentials != "":
		d.options = append(d.options, nats.UserCredentialBytes([]byte(settings.Credentials)))
	case password != "" && user.Username() == "":
		return nil, errors.New("a password needs a user; write it in the URL, like nats://gapless@127.0.0.1:4222")
	case password != "":
		d.options = append(d.options, nats.UserInfo(user.Username(), password))
	default: // as in NATS's own URLs, a user with no password is a token
		d.options = append(d.options, nats.Token(cmp.Or(settings.Token, user.Username())))
	}
	secure, err := settings.TLS.Config()
	if secure != nil {
		d.options = append(d.options, nats.Secure(secure))
	} else if slices.ContainsFunc(d.servers, func(server string) bool { return strings.HasPrefix(server, "tls:") }) {
		d.options = append(d.options, nats.Secure()) // for the learned servers too
	}
	return d, err
}

// CheckSchema implements delivery.Destination.
func (d *Destination) CheckSchema(schema naming.Schema) error {
	_, err := d.bind(schema)
	return err
}

func (d *Destination) bind(schema naming.Schema) (*naming.Names, error) {
	names, err := d.settings.Subject.Bind(schema, naming.NATSSubject)
	if err != nil {
		return nil, fmt.Errorf("subject: %w", err)
	}
	return names, nil
}

// Try implements delivery.Destination.
func (d *Destination) Try(ctx context.Context) error {
	c, err := d.connect()
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, _, err = c.plan(ctx)
	return c.explain(err)
}

// Connect implements delivery.Destination.
func (d *Destination) Connect(context.Context) (delivery.Conn, error) {
	c, err := d.connect()
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (d *Destination) connect() (*conn, error) {
	server, err := nats.Connect(strings.Join(slices.Concat(d.servers, d.learned), ","), d.options...)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to NATS: %w; check that it is up, and the URL and the credentials", err)
	}
	d.learned = slices.DeleteFunc(server.Servers(), func(one string) bool { return slices.Contains(d.servers, one) })
	c := &conn{Destination: d, server: server}
	var major, minor int
	if _, _ = fmt.Sscanf(server.ConnectedServerVersion(), "%d.%d", &major, &minor); major < 2 || major == 2 && minor < 12 {
		err = fmt.Errorf("the NATS server has version %.20s, which has no atomic batches; upgrade it to 2.12 or later", server.ConnectedServerVersion())
	}
	if err == nil {
		c.api, err = js.New(server)
	}
	if err == nil {
		c.answers, err = server.SubscribeSync(server.NewInbox())
	}
	if err != nil {
		server.Close()
		return nil, err
	}
	return c, nil
}

// explain never quotes a subject, which may hold a row's values.
func (c *conn) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(c.server.LastError(), nats.ErrPermissionViolation):
		return fmt.Errorf("the NATS user lacks a permission; let it publish to %s, %s and $JS.API.>, and subscribe to _INBOX.>", c.settings.Subject.Wildcard(), c.cursor)
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("stream %s does not answer; check that JetStream is enabled, and that most of its cluster is up", c.settings.Stream)
	}
	return fmt.Errorf("stream %s: %w", c.settings.Stream, err)
}
