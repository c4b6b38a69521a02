package rig

import (
	"bytes"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// laneWindow bounds the bytes on their way in one direction. At 1 ms each way it allows 4 GB/s.
const laneWindow = 4 << 20

// lane is one direction of a connection through a Delay.
type lane struct {
	from, to int
	// packets divides held, oldest first.
	packets []packet
	held    bytes.Buffer
	// drained says that the source has closed, and blocked that the destination takes no more for now.
	drained, blocked bool
}

// packet is the outcome of one read. With no bytes, it is the source's close.
type packet struct {
	size int
	due  time.Time
}

func (l *lane) hasRoom() bool { return !l.drained && l.held.Len() < laneWindow }

func (l *lane) ended() bool { return l.drained && len(l.packets) == 0 }

func (l *lane) receive(scratch []byte, due time.Time) {
	if !l.hasRoom() {
		return
	}
	n, err := unix.Read(l.from, scratch)
	if errors.Is(err, unix.EAGAIN) {
		return
	}
	n = max(n, 0)
	l.held.Write(scratch[:n])
	l.packets, l.drained = append(l.packets, packet{n, due}), n == 0
}

// deliver writes all that is due, in one call.
func (l *lane) deliver(now time.Time) {
	size := 0
	for _, p := range l.packets {
		if p.due.After(now) {
			break
		}
		size += p.size
	}
	if size > 0 {
		n, err := unix.SendmsgN(l.to, l.held.Bytes()[:size], nil, nil, unix.MSG_NOSIGNAL)
		if err != nil && !errors.Is(err, unix.EAGAIN) {
			l.packets, l.drained, l.blocked = nil, true, false
			return
		}
		l.blocked = n < size
		l.forget(n)
	}
	if l.held.Len() == 0 && len(l.packets) > 0 && !l.packets[0].due.After(now) {
		_ = unix.Shutdown(l.to, unix.SHUT_WR)
		l.packets = nil
	}
}

func (l *lane) forget(written int) {
	l.held.Next(written)
	for written > 0 {
		part := min(written, l.packets[0].size)
		written -= part
		if l.packets[0].size -= part; l.packets[0].size == 0 {
			l.packets = l.packets[1:]
		}
	}
}
