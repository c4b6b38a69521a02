package main

import "testing"

func TestProgressLeavesOutTheWarmUp(t *testing.T) {
	const log = `progress: 1.0 s, 10.0 tps, lat 1.000 ms stddev 0.100, 0 failed
progress: 2.0 s, 100.0 tps, lat 1.000 ms stddev 0.100, 0 failed
progress: 4.0 s, 400.0 tps, lat 1.000 ms stddev 0.100, 0 failed
`
	if run, done := readProgress(log, 2); !done || run != (pgbenchRun{transactions: 910, seconds: 4, tps: 300}) {
		t.Errorf("got %+v, %t", run, done)
	}
	if _, done := readProgress(log, 3); done {
		t.Error("done with a report to come")
	}
}
