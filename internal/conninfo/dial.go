package conninfo

import (
	"cmp"
	"net"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// KeepAlive finds a peer that is gone within 75 seconds. It holds wherever the
// connection string says nothing else.
var KeepAlive = net.KeepAliveConfig{Enable: true, Idle: 15 * time.Second, Interval: 15 * time.Second, Count: 4}

func (p parameters) setDialer(config *pgconn.Config) error {
	var failure error
	number := func(name, otherwise string) int {
		n, err := strconv.ParseInt(strings.TrimSpace(cmp.Or(p[name], otherwise)), 10, 32)
		if err != nil {
			failure = &ParameterError{name, "must be a whole number"}
		}
		return max(int(n), 0)
	}
	dialer := &net.Dialer{KeepAlive: -1, KeepAliveConfig: net.KeepAliveConfig{
		Enable:   number("keepalives", "1") != 0,
		Idle:     cmp.Or(time.Duration(number("keepalives_idle", "0"))*time.Second, KeepAlive.Idle),
		Interval: cmp.Or(time.Duration(number("keepalives_interval", "0"))*time.Second, KeepAlive.Interval),
		Count:    cmp.Or(number("keepalives_count", "0"), KeepAlive.Count),
	}}
	if milliseconds := number("tcp_user_timeout", "0"); milliseconds > 0 {
		dialer.Control = func(network, _ string, socket syscall.RawConn) error {
			if network == "unix" {
				return nil
			}
			return setUserTimeout(socket, milliseconds)
		}
	}
	config.DialFunc = dialer.DialContext
	return failure
}
