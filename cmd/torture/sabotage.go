package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// timeoutFence does what a feed without the proof does: it waits a while for a
// missing id, and then takes it for dead.
const timeoutFence = `
func (p *PendingFence) Apply(holders []Holder, now time.Time) {
	var recent []Holder
	for _, holder := range holders {
		if h, seen := p.fence.holders[holder.Name]; !seen || now.Sub(h.since) < 250*time.Millisecond {
			recent = append(recent, holder)
		}
	}
	p.awaitHolders(recent, now)
}
`

// buildWithTimeoutFence gives the compiler another tracker/fence.go, so that the
// product needs no switch that could turn its guarantee off.
func buildWithTimeoutFence() (string, error) {
	root, err := rig.ModuleRoot()
	if err != nil {
		return "", err
	}
	original := filepath.Join(root, "tracker", "fence.go")
	source, err := os.ReadFile(original)
	if err != nil {
		return "", err
	}
	before, after, found := strings.Cut(string(source), "func (p *PendingFence) Apply(")
	if !found {
		return "", fmt.Errorf("%s no longer defines PendingFence.Apply; update cmd/torture/sabotage.go", original)
	}
	dir, err := os.MkdirTemp("", "gapless-overlay-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	replacement, overlay := filepath.Join(dir, "fence.go"), filepath.Join(dir, "overlay.json")
	mapping, err := json.Marshal(map[string]map[string]string{"Replace": {original: replacement}})
	if err := errors.Join(err,
		os.WriteFile(replacement, []byte(before+"func (p *PendingFence) awaitHolders("+after+timeoutFence), 0o600),
		os.WriteFile(overlay, mapping, 0o600),
	); err != nil {
		return "", err
	}
	return rig.Build("./cmd/gapless", "-overlay="+overlay)
}
