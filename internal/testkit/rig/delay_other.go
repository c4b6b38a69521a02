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
