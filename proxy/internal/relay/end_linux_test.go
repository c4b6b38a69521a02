package relay

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// A client's last bytes and its close_notify can come in one read, while the server is slow.
func TestAHalfCloseFollowsWhatIsPending(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	pgtest.Must(t, err)
	defer unix.Close(fds[0])
	defer unix.Close(fds[1])
	pgtest.Must(t, unix.SetsockoptInt(fds[0], unix.SOL_SOCKET, unix.SO_SNDBUF, 4096))
	near, far := newEnd(fds[0], nil), socket{fd: fds[1]}

	near.write(make([]byte, bulkBuffer))
	received := 0
	for buffer := make([]byte, bulkBuffer); !far.exhausted; {
		near.closeWrite()
		received += len(far.receive(buffer))
		if len(near.pending) > 0 {
			near.flush()
		}
	}
	if received != bulkBuffer {
		t.Errorf("%d bytes of %d came", received, bulkBuffer)
	}
}
