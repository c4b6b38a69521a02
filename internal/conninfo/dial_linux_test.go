package conninfo

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

func TestSocketOptions(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	type option struct{ level, name int }
	on, idle := option{unix.SOL_SOCKET, unix.SO_KEEPALIVE}, option{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE}
	interval, count := option{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL}, option{unix.IPPROTO_TCP, unix.TCP_KEEPCNT}
	timeout := option{unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT}
	for dsn, want := range map[string]map[option]int{
		"":             {on: 1, idle: 15, interval: 15, count: 4, timeout: 0},
		"keepalives=0": {on: 0},
		"keepalives_idle=30 keepalives_interval=7 keepalives_count=2 tcp_user_timeout=9000": {on: 1, idle: 30, interval: 7, count: 2, timeout: 9000},
	} {
		conn, err := mustParse(t, dsn).DialFunc(t.Context(), "tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		socket, _ := conn.(*net.TCPConn).SyscallConn()
		socket.Control(func(fd uintptr) {
			for o, value := range want {
				if got, err := unix.GetsockoptInt(int(fd), o.level, o.name); got != value || err != nil {
					t.Errorf("%q: option %v is %d (%v), want %d", dsn, o, got, err, value)
				}
			}
		})
		conn.Close()
	}
}
