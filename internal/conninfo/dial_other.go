//go:build !linux

package conninfo

import "syscall"

// setUserTimeout does nothing where the system has no such option, as in libpq.
func setUserTimeout(syscall.RawConn, int) error { return nil }
