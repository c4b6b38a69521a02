package main

import (
	"net"
	"strings"
	"testing"
)

func TestExitStatus(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	upstream := "--upstream=postgres://app:hunter2@" + taken.Addr().String()

	for _, c := range []struct {
		line   string
		status int
		says   string
	}{
		{"", exitSuccess, "Examples:"},
		{"version", exitSuccess, "gapless "},
		{"--version", exitSuccess, "gapless "},
		{"serve --help", exitSuccess, "--wait-timeout DURATION"},
		{"completion bash", exitSuccess, "__start_gapless"},
		{"completion csh", exitUsage, "name a shell"},
		{"serv", exitUsage, "Did you mean this?\n\tserve"},
		{"serve --upstrem=x", exitUsage, "did you mean --upstream?"},
		{"serve -upstream=postgres://app:hunter2@db", exitUsage, "two dashes"},
		{"serve postgres://app:hunter2@db", exitUsage, "takes only flags"},
		{"postgres://app:hunter2@db", exitUsage, "unknown command"},
		{"serve --poll", exitUsage, "needs an argument"},
		{"serve --poll=5 " + upstream, exitUsage, "--poll: 5 has no unit"},
		{"serve --listen=off --http=" + taken.Addr().String() + " " + upstream, exitFailure, "in use"},
	} {
		var out strings.Builder
		status := run(t.Context(), append([]string{}, strings.Fields(c.line)...), &out, &out)
		if status != c.status || !strings.Contains(out.String(), c.says) || strings.Contains(out.String(), "hunter2") {
			t.Errorf("gapless %s: status %d, want %d and %q, and no password:\n%.600s", c.line, status, c.status, c.says, &out)
		}
	}
}

func TestEveryCommandHasAnExample(t *testing.T) {
	for _, cmd := range newRootCommand().Commands() {
		if !strings.Contains(cmd.Example, "gapless "+cmd.Name()) {
			t.Errorf("%s has no example", cmd.Name())
		}
	}
}
