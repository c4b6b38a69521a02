package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/client"
)

// Users have files like this one. Never change it: add another for a new format.
const (
	goldenCursor     = "AQAAAAAAAAAHAQAAAAAAAAAAAAAAACoAAAAAAAAAABGgsDI"
	goldenCursorFile = `{"version":1,"cursor":"` + goldenCursor + `"}` + "\n"
)

func TestCursorFileIsWrittenInItsFormatAndThroughALink(t *testing.T) {
	target, link := filepath.Join(t.TempDir(), "target"), filepath.Join(t.TempDir(), "link")
	position, err := client.ParseCursor(goldenCursor)
	file := cursorFile{path: link}
	for _, err := range []error{err, os.WriteFile(target, nil, 0o600), os.Symlink(target, link), file.open(), file.save(position)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	got, _ := os.ReadFile(target)
	if left, _ := os.ReadDir(filepath.Dir(target)); string(got) != goldenCursorFile || len(left) != 1 {
		t.Errorf("wrote %q, and left %v", got, left)
	}
}

func TestCursorFileIsReadOrRefused(t *testing.T) {
	for _, text := range []string{goldenCursorFile, "\ufeff" + strings.ReplaceAll(goldenCursorFile, "\n", "\r\n"), goldenCursor + "\n"} {
		if got, err := parseCursorFile([]byte(text)); err != nil || got.String() != goldenCursor {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		goldenCursorFile[:30]:                 "damaged",
		`{"version":1,"cursor":"AAAAAAAAAA"}`: "damaged",
		`{"version":1}`:                       "damaged",
		`{"id":1,"row":{}}`:                   "some other file",
		`{"version":2,"cursor":"x"}`:          "upgrade Gapless",
	} {
		if _, err := parseCursorFile([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
