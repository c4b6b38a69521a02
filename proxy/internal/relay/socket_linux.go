package relay

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socket is a descriptor that never blocks, and takes all that is written to it.
type socket struct {
	fd int
	// pending is what the kernel has not yet taken; at first it lies in borrowed.
	pending  []byte
	borrowed *[bulkBuffer]byte
	// exhausted: nothing more can be read. deaf: nothing more can be written.
	exhausted, deaf bool
}

// transfer is recv or send. They skip the file layer that read and write go
// through, and as they cannot block, the Go scheduler need not hear of them.
func (s *socket) transfer(call uintptr, buffer []byte, flags uintptr) (n int, failed bool) {
	moved, _, errno := syscall.RawSyscall6(call, uintptr(s.fd), uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)), flags, 0, 0)
	if errno != 0 {
		return 0, errno != unix.EAGAIN && errno != unix.EINTR
	}
	return int(moved), moved == 0
}

func (s *socket) receive(buffer []byte) []byte {
	var n int
	n, s.exhausted = s.transfer(unix.SYS_RECVFROM, buffer, 0)
	return buffer[:n]
}

// send returns what the kernel did not take.
func (s *socket) send(data []byte) []byte {
	var n int
	if n, s.deaf = s.transfer(unix.SYS_SENDTO, data, unix.MSG_NOSIGNAL); s.deaf {
		return nil
	}
	return data[n:]
}

// put sends data, and keeps what has to wait.
func (s *socket) put(data []byte) {
	if len(data) == 0 || s.deaf {
		return
	}
	if len(s.pending) == 0 {
		if data = s.send(data); len(data) == 0 {
			return
		}
		s.borrowed, _ = bulkBuffers.Get().(*[bulkBuffer]byte)
		s.pending = s.borrowed[:0]
	}
	s.pending = append(s.pending, data...)
}

func (s *socket) flush() {
	if s.pending = s.send(s.pending); len(s.pending) == 0 {
		s.release()
	}
}

func (s *socket) release() {
	if s.borrowed != nil {
		bulkBuffers.Put(s.borrowed)
	}
	s.pending, s.borrowed = nil, nil
}
