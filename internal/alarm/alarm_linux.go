package alarm

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Alarm is a timer of the kernel's. Go's poller hears of its descriptor at once.
type Alarm struct{ file *os.File }

// New returns an alarm that is not set.
func New() (*Alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("make a timer: %w", err)
	}
	return &Alarm{os.NewFile(uintptr(fd), "alarm")}, nil
}

// Set makes the alarm ring once, after delay. It fails only once the alarm is closed.
func (a *Alarm) Set(delay time.Duration) {
	if raw, err := a.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.TimerfdSettime(int(fd), 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(max(delay.Nanoseconds(), 1))}, nil) // 0 means never
		})
	}
}

// Wait reports whether the alarm rang, or else was closed.
func (a *Alarm) Wait() bool {
	var rings [8]byte
	_, err := a.file.Read(rings[:])
	return err == nil
}

// Close ends every Wait.
func (a *Alarm) Close() { _ = a.file.Close() }
