package relay

import (
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// A loop is busy while its waits are shorter than this.
	busyWait = time.Millisecond
	// maxBusyWaitMillis bounds how long a loop that was busy keeps its processor.
	maxBusyWaitMillis = 10
)

// waiter waits for an epoll set.
//
// When a goroutine blocks in a system call, the Go runtime takes its processor
// away, wakes another thread to look for work, and keeps its monitor thread
// polling every 20 µs. That costs more than relaying a message does. So a busy
// loop waits without telling the runtime, which can still interrupt it with a
// signal, as it does for any goroutine that runs long.
type waiter struct {
	epoll  int
	events [128]unix.EpollEvent
	busy   bool
	// shared: there is another processor for the other goroutines.
	shared  bool
	checked time.Time
}

// yield makes the next wait give up the processor, since a goroutine that the
// loop has just woken is queued on it.
func (w *waiter) yield() { w.busy = false }

// wait returns events that are valid until the next call; none if interrupted.
func (w *waiter) wait() []unix.EpollEvent {
	began := time.Since(w.checked)
	if began > time.Second { // GOMAXPROCS follows the container's limit
		w.shared, w.checked, began = runtime.GOMAXPROCS(0) > 1, time.Now(), 0
	}
	var n int
	if w.busy && w.shared {
		count, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(w.epoll),
			uintptr(unsafe.Pointer(&w.events[0])), uintptr(len(w.events)), maxBusyWaitMillis, 0, 0)
		if errno == 0 {
			n = int(count)
		}
	} else {
		n, _ = unix.EpollWait(w.epoll, w.events[:], -1)
	}
	w.busy = time.Since(w.checked)-began < busyWait
	return w.events[:max(n, 0)]
}
