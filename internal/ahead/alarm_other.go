//go:build !linux

package ahead

import "time"

type alarm struct {
	timer  *time.Timer
	closed chan struct{}
}

func newAlarm() (*alarm, error) {
	return &alarm{timer: time.NewTimer(0), closed: make(chan struct{})}, nil
}

func (a *alarm) set(delay time.Duration) { a.timer.Reset(delay) }

// wait reports whether the alarm rang, or else was closed.
func (a *alarm) wait() bool {
	select {
	case <-a.timer.C:
		return true
	case <-a.closed:
		return false
	}
}

func (a *alarm) close() { close(a.closed) }
