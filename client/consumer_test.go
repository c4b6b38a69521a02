package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

// After a pause, an answer can be ready before the timer that ends the hold has fired.
func TestNoBatchIsAppliedPastTheHold(t *testing.T) {
	sidecar := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		io.WriteString(w, `{"events":[{"id":1,"row":{}}],"cursor":"c"}`)
	}))
	defer sidecar.Close()
	c, _ := New(sidecar.URL)
	s, err := c.Subscribe("events", Handler{Apply: func(context.Context, Batch) error { return errors.New("it was applied") }}, Options{Consumer: "job"})
	if err != nil {
		t.Fatal(err)
	}
	ctx, lose := context.WithCancelCause(t.Context())
	f := newFollower(s)
	f.hold = &hold{lose: lose}
	if err := f.follow(ctx); !errors.Is(err, ErrDeposed) || !errors.Is(context.Cause(ctx), ErrDeposed) {
		t.Fatalf("got %v, and the context ended with %v", err, context.Cause(ctx))
	}
}
