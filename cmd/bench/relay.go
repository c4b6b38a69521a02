package main

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// relay is a running way to one database. Each trial starts its own, so that
// none idles beside another's trial.
type relay struct {
	pid

	dsn string
	// url is a sidecar's HTTP address.
	url  string
	stop func()
	// shutDown stops a sidecar cleanly.
	shutDown func() error
}

// route is a kind of relay.
type route struct {
	name  string
	start func(context.Context, *database) (*relay, error)
}

var (
	direct    = route{"direct", startDirect}
	pgBouncer = route{"PgBouncer", startPgBouncer}
	haProxy   = route{"HAProxy", startHAProxy}
	gapless   = route{"Gapless", func(ctx context.Context, db *database) (*relay, error) { return startSidecar(ctx, db) }}
)

// through makes a contender of a job that is done by way of the route.
func (r route) through(db *database, job func(context.Context, *relay) (sample, error)) contender {
	return contender{name: r.name, trial: func(ctx context.Context) (sample, error) {
		via, err := r.start(ctx, db)
		if err != nil {
			return nil, err
		}
		defer via.stop()
		return job(ctx, via)
	}}
}

func (c contender) asExtra() contender {
	c.extra = true
	return c
}

func startDirect(_ context.Context, db *database) (*relay, error) {
	return &relay{dsn: db.dsn(), stop: func() {}}, nil
}

// Both peers keep their defaults, but for limits, and logs that would slow them.
const (
	pgBouncerConfig = `
[databases]
%[3]s = host=127.0.0.1 port=%[2]d user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %[1]d
unix_socket_dir =
auth_type = any
pool_mode = session
max_client_conn = 1100
default_pool_size = 1100
log_connections = 0
log_disconnections = 0
`
	haProxyConfig = `
global
    maxconn 1100
listen %[3]s
    mode tcp
    bind 127.0.0.1:%[1]d
    timeout connect 10s
    timeout client 1h
    timeout server 1h
    server postgres 127.0.0.1:%[2]d
`
)

func startPgBouncer(ctx context.Context, db *database) (*relay, error) {
	var args []string
	if os.Geteuid() == 0 {
		args = []string{"--user=nobody"} // it will not run as root
	}
	config := pgBouncerConfig + "server_tls_sslmode = " + sslMode(db.tls.server) + "\n"
	if c := db.lab.certificate; db.tls.client {
		config += "client_tls_sslmode = require\nclient_tls_cert_file = " + c.CertFile + "\nclient_tls_key_file = " + c.KeyFile + "\n"
	}
	return startPeer(ctx, db, config, db.lab.pgBouncer, args...)
}

func startHAProxy(ctx context.Context, db *database) (*relay, error) {
	return startPeer(ctx, db, haProxyConfig, "haproxy", "-db", "-f")
}

func startPeer(ctx context.Context, db *database, config, program string, args ...string) (*relay, error) {
	port, err := pgtest.FreePort()
	if err != nil {
		return nil, err
	}
	server, err := netip.ParseAddrPort(db.addr)
	if err != nil {
		return nil, err
	}
	file, err := db.lab.writeFile(fmt.Sprintf(config, port, server.Port(), db.name))
	if err != nil {
		return nil, err
	}
	path, err := rig.Find(program)
	if err != nil {
		return nil, err
	}
	process, err := rig.Command{Binary: path, Args: append(args, file)}.Start()
	if err != nil {
		return nil, err
	}
	addr := net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
	err = until(ctx, func() error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err == nil {
			return conn.Close()
		}
		if process.Ended() {
			return nil
		}
		return err
	})
	if err != nil || process.Ended() {
		process.Kill()
		return nil, fmt.Errorf("%s did not start:\n%s", program, process.Stderr())
	}
	return &relay{pid: pid(process.PID()), dsn: db.dsnAt(addr), stop: process.Kill}, nil
}
