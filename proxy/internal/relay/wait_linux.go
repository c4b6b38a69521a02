package relay

import (
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// A loop is busy while its waits are shorter than this.
	busyWait  = time.Millisecond
	noTimeout = ^uintptr(0)
)

// preemptible says that the runtime interrupts a goroutine that runs long, with a signal.
var preemptible = !strings.Contains(os.Getenv("GODEBUG"), "asyncpreemptoff")

// pinnedLoops counts those of every proxy in the process. Each keeps its processor while it
// waits, so with one on every processor, all other goroutines would wait for that signal.
var pinnedLoops atomic.Int32

// loopShare is how many processors loops may use. Half, rounded down, are left to other work.
func loopShare() int { return (runtime.GOMAXPROCS(0) + 1) / 2 }

// waiter waits for an epoll set.
//
// When a goroutine blocks in a system call, the Go runtime takes its processor
// away, wakes another thread to look for work, and keeps its monitor thread
// polling every 20 µs. That costs more than relaying a message does. So a busy
// loop waits without telling the runtime. It sets no timeout, which would arm a
// kernel timer for each message: the runtime's signal ends a wait that runs long.
type waiter struct {
	epoll  int
	events [128]unix.EpollEvent
	busy   bool
	// pinned keeps a busy loop on one thread, which the kernel has placed well.
	pinned bool
	// pinLimit is how many loops may be pinned; 0 if there is only one processor.
	pinLimit         int32
	checked, yielded time.Time
}

// yield gives up the processor, since a goroutine that the loop has just woken is
// queued on it: at once if that is rare, and otherwise with the next wait.
func (w *waiter) yield() {
	now := time.Now()
	rare := now.Sub(w.yielded) > busyWait
	w.busy, w.yielded = false, now
	if rare {
		w.pin(false)
		runtime.Gosched()
	}
}

// pin pins the loop if that is wanted and the limit allows it, and otherwise unpins it.
func (w *waiter) pin(wanted bool) {
	switch count := pinnedLoops.Load(); {
	case w.pinned && (!wanted || count > w.pinLimit):
		pinnedLoops.Add(-1)
		runtime.UnlockOSThread()
		w.pinned = false
	case !w.pinned && wanted && count < w.pinLimit && pinnedLoops.CompareAndSwap(count, count+1):
		runtime.LockOSThread()
		w.pinned = true
	}
}

// wait returns events that are valid until the next call; none if interrupted.
func (w *waiter) wait() []unix.EpollEvent {
	began := time.Since(w.checked)
	if began > time.Second { // GOMAXPROCS follows the container's limit
		w.pinLimit, w.checked, began = int32(min(loopShare(), runtime.GOMAXPROCS(0)-1)), time.Now(), 0
	}
	var n int
	if w.pin(w.busy && preemptible); w.pinned {
		count, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(w.epoll),
			uintptr(unsafe.Pointer(&w.events[0])), uintptr(len(w.events)), noTimeout, 0, 0)
		if errno == 0 {
			n = int(count)
		}
	} else {
		n, _ = unix.EpollWait(w.epoll, w.events[:], -1)
	}
	w.busy = time.Since(w.checked)-began < busyWait
	return w.events[:max(n, 0)]
}
