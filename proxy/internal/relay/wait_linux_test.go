package relay

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// alwaysReady returns an epoll set on which no wait blocks.
func alwaysReady(t *testing.T) int {
	t.Helper()
	epoll, _ := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	rung, _ := unix.Eventfd(1, unix.EFD_CLOEXEC)
	t.Cleanup(func() { _, _ = unix.Close(epoll), unix.Close(rung) })
	if err := unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, rung, &unix.EpollEvent{Events: unix.EPOLLIN}); err != nil {
		t.Fatal(err)
	}
	return epoll
}

func TestBusyLoopsOfSeveralProxiesLeaveProcessorsFree(t *testing.T) {
	defer runtime.SetDefaultGOMAXPROCS()
	epoll := alwaysReady(t)
	for processors, want := range map[int]int{1: 0, 2: 1, 3: 2, 8: 4} {
		runtime.GOMAXPROCS(processors)
		waiters, pinned := make([]waiter, 2*processors), 0
		for i := range waiters {
			w := &waiters[i]
			w.epoll, w.busy = epoll, true
			if w.wait(); w.pinned {
				pinned++
			}
		}
		if pinned != want {
			t.Errorf("with %d processors, %d loops keep theirs; want %d", processors, pinned, want)
		}
		for i := range waiters {
			waiters[i].pin(false)
		}
	}
}
