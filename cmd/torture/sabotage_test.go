//go:build integration

package main

import (
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestCatchesAFenceThatTimesOut(t *testing.T) {
	var out strings.Builder
	err := run(t.Context(), options{seed: 1, duration: time.Second, writers: 8, subscribers: 7, timeoutFence: true, logs: t.TempDir()}, &out)
	if !errors.Is(err, errViolated) || !regexp.MustCompile(`(?m)^  lost +[1-9]`).MatchString(out.String()) {
		t.Errorf("run = %v, and reported no loss:\n%s", err, &out)
	}
}
