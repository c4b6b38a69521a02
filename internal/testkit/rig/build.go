// Package rig runs the gapless binary as a process, and breaks the links between
// processes, for tests and tools. It is not a supported API.
package rig

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/scratch"
)

// workspace holds binaries and logs. Its janitor removes it when this process ends.
var workspace = sync.OnceValues(func() (*scratch.Dir, error) { return scratch.New("gapless-rig-") })

// Close ends every process that still runs and removes the binaries. Without it
// that happens just after this process exits.
func Close() error {
	dir, err := workspace()
	if err != nil {
		return err
	}
	return dir.Remove()
}

// ModuleRoot returns the top folder of the checkout that holds the working directory.
var ModuleRoot = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "list", "-f", "{{.Module.Dir}}", "github.com/gapless-feed/gapless/internal/testkit/rig").CombinedOutput()
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	if err != nil {
		return "", fmt.Errorf("run this inside a checkout of Gapless, with go on the PATH: %w: %s", err, out)
	}
	return lines[len(lines)-1], nil
})

var builds sync.Map // the arguments of Build → func() (string, error)

// Gapless returns the path of the gapless binary, built on first use.
func Gapless() (string, error) { return Build("./cmd/gapless") }

// Build compiles pkg, a path from the top of the checkout, once for each set of
// flags. The binary has the race detector if the caller has.
func Build(pkg string, flags ...string) (string, error) {
	build, _ := builds.LoadOrStore(fmt.Sprintf("%q %q", pkg, flags),
		sync.OnceValues(func() (string, error) { return compile(pkg, flags) }))
	return build.(func() (string, error))()
}

func compile(pkg string, flags []string) (string, error) {
	root, err := ModuleRoot()
	if err != nil {
		return "", err
	}
	dir, err := workspace()
	if err != nil {
		return "", err
	}
	folder, err := os.MkdirTemp(dir.Path(), "bin")
	if err != nil {
		return "", err
	}
	binary := filepath.Join(folder, filepath.Base(pkg))
	if racing() {
		flags = append([]string{"-race"}, flags...)
	}
	if testing.Testing() { // no test reads debugging information, which slows the linker
		flags = append([]string{"-ldflags=-w"}, flags...)
	}
	cmd := exec.Command("go", slices.Concat([]string{"build", "-buildvcs=false", "-o", binary}, flags, []string{pkg})...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build %s: %w\n%s", pkg, err, out)
	}
	return binary, listSources(root)
}

func racing() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// listSources opens every source folder. go test caches a result until something
// that the test itself opened changes, and it cannot see what the compiler read.
func listSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return err
	})
}
