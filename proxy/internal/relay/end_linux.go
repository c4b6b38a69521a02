package relay

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// end is one of a connection's two sockets, which never block.
type end struct {
	conn   *looped
	fd     int
	events uint32 // what the epoll set reports for it
	// pending is what the socket has not yet taken; at first it lies in borrowed.
	pending  []byte
	borrowed *[bulkBuffer]byte
	// exhausted: nothing more can be read. deaf: nothing more can be written.
	exhausted, deaf bool
}

// transfer is recv or send. They skip the file layer that read and write go
// through, and as they cannot block, the Go scheduler need not hear of them.
func (e *end) transfer(call uintptr, buffer []byte, flags uintptr) (n int, failed bool) {
	moved, _, errno := syscall.RawSyscall6(call, uintptr(e.fd), uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)), flags, 0, 0)
	if errno != 0 {
		return 0, errno != unix.EAGAIN && errno != unix.EINTR
	}
	return int(moved), moved == 0
}

func (e *end) read(buffer []byte) []byte {
	var n int
	n, e.exhausted = e.transfer(unix.SYS_RECVFROM, buffer, 0)
	return buffer[:n]
}

// send returns what the socket did not take.
func (e *end) send(data []byte) []byte {
	var n int
	if n, e.deaf = e.transfer(unix.SYS_SENDTO, data, unix.MSG_NOSIGNAL); e.deaf {
		return nil
	}
	return data[n:]
}

func (e *end) write(data []byte) {
	if len(data) == 0 || e.deaf {
		return
	}
	if len(e.pending) == 0 {
		if data = e.send(data); len(data) == 0 {
			return
		}
		e.borrowed, _ = bulkBuffers.Get().(*[bulkBuffer]byte)
		e.pending = e.borrowed[:0]
	}
	e.pending = append(e.pending, data...)
}

func (e *end) flush() {
	if e.pending = e.send(e.pending); len(e.pending) == 0 {
		e.release()
	}
}

func (e *end) release() {
	if e.borrowed != nil {
		bulkBuffers.Put(e.borrowed)
	}
	e.pending, e.borrowed = nil, nil
}
