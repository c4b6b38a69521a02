package client

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
)

func TestBadSettingsAreRefusedWithTheFix(t *testing.T) {
	newClient := func(url string, options ...Option) error {
		_, err := New(url, options...)
		return err
	}
	c, err := New(" http://a/ , https://b/gapless ", WithToken("secret\r\n"))
	if err != nil || !slices.Equal(c.sidecars, []string{"http://a", "https://b/gapless"}) || c.token != "secret" {
		t.Fatalf("got %+v, %v", c, err)
	}
	subscribe := func(options Options) error {
		_, err := c.Subscribe("events", Handler{Apply: func(context.Context, Batch) error { return nil }}, options)
		return err
	}
	for _, test := range []struct {
		err  error
		want string
	}{
		{newClient("127.0.0.1:8432"), "write it like http://"},
		{newClient("localhost:8432"), "write it like http://"},
		{newClient("http://a,"), "write it like http://"},
		{newClient("postgres://me:secret@db/app"), "no user or password"},
		{newClient("http://a", WithToken("sec\nret")), "control character"},
		{newClient("http://a", WithTimeout(0)), "above zero"},
		{subscribe(Options{Name: "all"}), "choose another name"},
		{subscribe(Options{Name: "a", Ordered: true}), "leave out Name or Ordered"},
		{subscribe(Options{Limit: 10_001}), "from 1 to 10000"},
		{subscribe(Options{ReloadWhenAhead: true}), "Load or LoadSnapshot"},
	} {
		if test.err == nil || !strings.Contains(test.err.Error(), test.want) || strings.Contains(test.err.Error(), "secret") {
			t.Errorf("got %v, want %q", test.err, test.want)
		}
	}
}

func TestWaitFailsOverButTakesAVerdictAsFinal(t *testing.T) {
	play(t, "http://a,http://b", func(t *testing.T, s *script) {
		wait := func() error {
			_, err := s.client.Wait(t.Context(), "events", WaitOptions{Timeout: time.Minute})
			return err
		}
		result := async(wait)
		s.expect("a POST wait").refuse(api.CodeUnavailable)
		slow := s.expect("b POST wait")
		time.Sleep(time.Minute)
		slow.refuse(api.CodeWaitTimeout)
		if err, _ := errors.AsType[*Error](<-result); !errors.Is(err, ErrWaitTimeout) || !slices.Equal(err.Missing, []string{"b"}) {
			t.Errorf("got %+v", err)
		}

		result = async(wait)
		s.expect("b POST wait").reply(http.StatusOK, `{"status":"ok"}`)
		s.expect("a POST wait").reply(http.StatusOK, `{"confirmed":[]}`)
		s.wantDone(result)
	})
}

func TestCursorTravelsAsText(t *testing.T) {
	for _, want := range []Cursor{at(7), {}} {
		var got Cursor
		text, err := json.Marshal(want)
		if err = errors.Join(err, json.Unmarshal(text, &got)); err != nil || got != want {
			t.Errorf("%s came back as %q, %v", text, got, err)
		}
	}
	for _, text := range []string{at(7).text[1:], "now", "7"} {
		if _, err := ParseCursor(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestDependsOnNeitherPgxNorViper(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "./...").Output()
	if deps := string(out); err != nil || !strings.Contains(deps, "go-memdb") || strings.Contains(deps, "pgx") || strings.Contains(deps, "viper") {
		t.Errorf("%v\n%s", err, out)
	}
}
