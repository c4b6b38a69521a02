package webhook

import (
	"net/http"
	"testing"
	"time"
)

func TestRetryAfter(t *testing.T) {
	in := func(d time.Duration) string { return time.Now().Add(d).UTC().Format(http.TimeFormat) }
	for header, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-5": 0, "120": 2 * time.Minute, "99999999999999999999": time.Hour,
		in(-time.Hour): 0, in(10 * time.Minute): 10 * time.Minute, in(48 * time.Hour): time.Hour,
	} {
		if got := retryAfter(header).Round(time.Minute); got != want {
			t.Errorf("%q gives %v, want %v", header, got, want)
		}
	}
}
