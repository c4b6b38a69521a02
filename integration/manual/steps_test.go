//go:build integration

package manual_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// step is something that a guide has its reader type.
type step struct{ commands, output string }

// shows reports whether the guide is right about the output. A last line of dots stands for the rest.
func (s step) shows(printed string) bool {
	start, shortened := strings.CutSuffix(s.output, "\n...\n")
	return printed == s.output || shortened && strings.HasPrefix(printed, start+"\n")
}

var saveAs = regexp.MustCompile("Save this as `([^`]+)`")

// stepsOf reads a guide's code blocks. One of sh is typed, and must print what a block of text after it
// shows, or else nothing. One that follows the words "Save this as `NAME`" is saved.
func stepsOf(t *testing.T, guide string) (steps []step) {
	end := 0
	for _, at := range codeBlock.FindAllStringSubmatchIndex(guide, -1) {
		lead, language, code := guide[end:at[0]], guide[at[2]:at[3]], guide[at[4]:at[5]]
		end = at[1]
		switch file := saveAs.FindStringSubmatch(lead); {
		case file != nil:
			steps = append(steps, step{commands: fmt.Sprintf("cat >%s <<'END_OF_FILE'\n%sEND_OF_FILE\n", file[1], code)})
		case language == "sh":
			steps = append(steps, step{commands: code})
		case language == "text":
			steps[len(steps)-1].output += code
		case language == "hcl": // SPIRE's settings, which integration/spire_test.go tries
		default:
			t.Fatalf("the guide does not say what to do with this:\n%s", code)
		}
	}
	if len(steps) == 0 {
		t.Fatal("the guide has no commands")
	}
	return steps
}
