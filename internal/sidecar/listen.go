package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"

	"github.com/gapless-feed/gapless/internal/config"
)

// ports are the sidecar's listeners. proxy is nil if it is off.
type ports struct{ proxy, http net.Listener }

func listen(ctx context.Context, cfg config.Config) (p ports, err error) {
	if cfg.Listen != config.ListenOff {
		if p.proxy, err = listenOn(ctx, cfg.Listen); err != nil {
			return p, fmt.Errorf("%w; stop what uses that address, or choose another with --listen", err)
		}
	}
	if p.http, err = listenOn(ctx, cfg.HTTP); err != nil {
		p.close()
		return p, fmt.Errorf("%w; stop what uses that address, or choose another with --http", err)
	}
	return p, nil
}

func listenOn(ctx context.Context, address string) (net.Listener, error) {
	var lc net.ListenConfig
	if !strings.Contains(address, "/") {
		return lc.Listen(ctx, "tcp", address)
	}
	removeStaleSocket(ctx, address)
	listener, err := lc.Listen(ctx, "unix", address)
	if err != nil {
		return nil, err
	}
	// As with PostgreSQL's own socket, the folder's permissions decide who connects.
	if err := os.Chmod(address, 0o777); err != nil { //nolint:gosec // see above
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// removeStaleSocket clears what a killed process left behind, and nothing else.
func removeStaleSocket(ctx context.Context, path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path) // Listen reports it if this fails
	}
}

func (p ports) addrs() Addrs {
	addrs := Addrs{HTTP: p.http.Addr()}
	if p.proxy != nil {
		addrs.Proxy = p.proxy.Addr()
	}
	return addrs
}

func (p ports) close() {
	for _, listener := range []net.Listener{p.proxy, p.http} {
		if listener != nil {
			_ = listener.Close() // its server may have closed it already
		}
	}
}
