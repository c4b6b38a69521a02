package conninfo

import (
	"cmp"
	"syscall"

	"golang.org/x/sys/unix"
)

func setUserTimeout(socket syscall.RawConn, milliseconds int) error {
	var refused error
	err := socket.Control(func(fd uintptr) {
		refused = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, milliseconds)
	})
	return cmp.Or(err, refused)
}
