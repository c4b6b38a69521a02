package rig

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Pace sends count times, an interval apart, each as it comes, and then closes the channel.
// A receiver that falls behind neither delays a time nor loses one.
func Pace(interval time.Duration, count int) (<-chan time.Time, error) {
	// Go's own timers can be a millisecond late, but its poller hears of a descriptor at once.
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	timer, period, next := os.NewFile(uintptr(fd), "timer"), unix.NsecToTimespec(interval.Nanoseconds()), time.Now()
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Interval: period, Value: period}, nil); err != nil {
		_ = timer.Close()
		return nil, err
	}
	times := make(chan time.Time, count)
	go func() {
		defer close(times)
		defer timer.Close()
		var expirations [8]byte
		for range count {
			for next = next.Add(interval); time.Now().Before(next); {
				_, _ = timer.Read(expirations[:])
			}
			times <- next
		}
	}()
	return times, nil
}
