package delivery

import (
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
)

// Destinations keep this text, so every later release must read it.
func TestStateVersion1(t *testing.T) {
	const stored = `{"version":1,"cursor":"oldest","done":[[1,4]],"reset":7,"layout":"ab","patterns":["users:[0-9]+"]}`
	state := State{Checkpoint: store.Checkpoint{Cursor: "oldest", Done: idset.Between(1, 4), Reset: 7}, Layout: "ab", Patterns: []string{"users:[0-9]+"}}
	read, err := DecodeState([]byte(stored), "here")
	if err != nil || string(state.Encode()) != stored || string(read.Encode()) != stored {
		t.Errorf("it is written as %s, and read as %+v: %v", state.Encode(), read, err)
	}
	for text, phrase := range map[string]string{`{"version":2}`: "upgrade Gapless", `{"id":1}`: "something other", "x": "something other"} {
		if _, err := DecodeState([]byte(text), "here"); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}
