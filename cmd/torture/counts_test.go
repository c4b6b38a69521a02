package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
)

func TestReportShowsTheNeedlessShare(t *testing.T) {
	var c counts
	for _, message := range []string{"it needs id 7. Reload", "it needs id 1234. Start afresh"} {
		refusal := &api.Error{Reason: api.ReasonPruned, Message: message}
		c.addReload(false, noCause, refusal)
		c.addReload(false, missedPrune, refusal)
		c.addReload(true, lostHistory, refusal)
	}
	var out strings.Builder
	c.print(&out)
	for _, want := range []string{
		`without setup: 2 of 4 were needless \(50.0%\)`,
		`without setup, by message\n  pruned: it needs id N +2\n`,
		`with setup: 0 of 2 were needless`,
	} {
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("the report does not match %q:\n%s", want, &out)
		}
	}
}
