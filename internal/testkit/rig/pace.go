package rig

import (
	"time"

	"github.com/gapless-feed/gapless/internal/alarm"
)

// Pace sends count times, an interval apart, each as it comes, and then closes the channel.
// A receiver that falls behind neither delays a time nor loses one.
func Pace(interval time.Duration, count int) (<-chan time.Time, error) {
	timer, err := alarm.New()
	if err != nil {
		return nil, err
	}
	times, next := make(chan time.Time, count), time.Now()
	go func() {
		defer close(times)
		defer timer.Close()
		for range count {
			next = next.Add(interval)
			timer.Set(time.Until(next))
			timer.Wait()
			times <- next
		}
	}()
	return times, nil
}
