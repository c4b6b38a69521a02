package upstream

import (
	"context"
	"errors"
	"net"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-feed/gapless/internal/conninfo"
	"github.com/gapless-feed/gapless/proxy/internal/tunnel"
)

var errTaken = errors.New("the connection was taken over")

// dial tries each of a host's addresses and TLS modes until open accepts one.
//
// pgconn does the trying, so every libpq setting for TLS means what it does for
// the sidecar's own reads. It cannot stop short of logging in, so the connection
// is taken from it in its last hook, and it is told that the attempt failed.
func dial(ctx context.Context, route Route, open func(net.Conn) error) (net.Conn, error) {
	d := dialer{connect: route.host.DialFunc, open: open, plain: map[string]net.Conn{}}
	config := *route.host
	config.DialFunc, config.AfterNetConnect = d.dial, d.take
	if route.address != "" {
		config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{route.address}, nil }
	}
	_, err := pgconn.ConnectConfig(ctx, &config)
	for _, unused := range d.plain {
		_ = unused.Close()
	}
	if d.taken != nil {
		return d.taken, nil
	}
	return nil, conninfo.Plain(err)
}

type dialer struct {
	connect pgconn.DialFunc
	open    func(net.Conn) error
	taken   net.Conn
	// plain has, by address, the connections on which the server declined TLS. They
	// are used again: a second would cost the server another process for each client.
	plain map[string]net.Conn
}

func (d *dialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if d.taken != nil {
		return nil, errTaken
	}
	if conn, ok := d.plain[address]; ok {
		delete(d.plain, address)
		return conn, nil
	}
	conn, err := d.connect(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &negotiating{Socket: tunnel.NewSocket(conn, nil), declined: func() { d.plain[address] = conn }}, nil
}

func (d *dialer) take(ctx context.Context, _ *pgconn.Config, conn net.Conn) (net.Conn, error) {
	if plain, ok := conn.(*negotiating); ok {
		conn = plain.Conn
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := d.open(conn)
	if !stop() {
		return conn, ctx.Err()
	}
	if err != nil {
		return conn, err
	}
	d.taken = conn
	standIn, _ := net.Pipe() // for pgconn to close
	return standIn, errTaken
}

// negotiating is a connection that survives Close if the server declined TLS.
type negotiating struct {
	*tunnel.Socket
	declined func()
	// first is the first byte read: the answer to an SSLRequest.
	first byte
}

func (c *negotiating) Read(p []byte) (int, error) {
	n, err := c.Socket.Read(p)
	if n > 0 && c.first == 0 {
		if c.first = p[0]; c.first == 'N' && len(p) == 1 {
			c.declined()
			c.Conn, _ = net.Pipe()
		}
	}
	return n, err
}
