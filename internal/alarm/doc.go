// Package alarm is a timer for delays of less than a millisecond. On Linux, Go's own
// timers round those up.
package alarm
