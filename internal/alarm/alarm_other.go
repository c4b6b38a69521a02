//go:build !linux

package alarm

import "time"

// Alarm is one of Go's timers.
type Alarm struct {
	timer  *time.Timer
	closed chan struct{}
}

// New returns an alarm that is not set.
func New() (*Alarm, error) {
	timer := time.NewTimer(0)
	timer.Stop()
	return &Alarm{timer: timer, closed: make(chan struct{})}, nil
}

// Set makes the alarm ring once, after delay.
func (a *Alarm) Set(delay time.Duration) { a.timer.Reset(delay) }

// Wait reports whether the alarm rang, or else was closed.
func (a *Alarm) Wait() bool {
	select {
	case <-a.timer.C:
		return true
	case <-a.closed:
		return false
	}
}

// Close ends every Wait.
func (a *Alarm) Close() { close(a.closed) }
