//go:build !linux

package rig

import (
	"errors"
	"time"
)

// Delay needs Linux.
type Delay struct{ *Link }

// OpenDelay needs Linux.
func OpenDelay(string, time.Duration) (*Delay, error) { return nil, errors.ErrUnsupported }

// Pace needs Linux.
func Pace(time.Duration, int) (<-chan time.Time, error) { return nil, errors.ErrUnsupported }
