package integration

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// The README's example runs as it is written, but for the addresses. The tests in the folder manual follow the guides.
func TestTheFirstScreenOfTheREADME(t *testing.T) {
	t.Parallel()
	readme, err := os.ReadFile("../README.md")
	pgtest.Must(t, err)
	example := regexp.MustCompile("```sh\n([^`]*)```\n\n```go\n([^`]*)\n```").FindStringSubmatch(string(readme))
	if example == nil {
		t.Fatal("the README has no commands that are followed by Go")
	}
	commands, code := example[1], example[2]
	if lines := strings.Count(code, "\n") + 1; lines > 10 {
		t.Errorf("the Go has %d lines", lines)
	}

	s := newSite(t, shopSchema)
	for _, command := range regexp.MustCompile(`(?m)^gapless (\w+) ([^#&\n]*)`).FindAllStringSubmatch(commands, -1) {
		if command[1] == "serve" {
			s.serve(strings.Fields(command[2])...)
		} else {
			administer(t, s.db.DSN(), strings.Fields(command[1]+" "+command[2]), 0)
		}
	}
	program := `package main
		import ("context"; "fmt"; "log"; "github.com/gapless-feed/gapless/client/mirror")
		func main() { ctx := context.Background()
		` + strings.ReplaceAll(code, "http://127.0.0.1:8432", s.URL()) + "\n}"
	run := exec.CommandContext(t.Context(), rig.Require(t, "go"), "run", saveAs(t, "main.go", program))
	_, promised, _ := strings.Cut(code[strings.LastIndex(code, "\n"):], "// ")
	if output, err := run.CombinedOutput(); err != nil || strings.TrimSpace(string(output)) != promised {
		t.Errorf("it printed %s, want %s: %v", output, promised, err)
	}
}
