package rig

import (
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// ReleasedCommit is the release that today's code must work beside.
const ReleasedCommit = "c185160952d1ef5bee63ea827b7a49e6a36870e6"

// ErrNoRelease means that this checkout has no git history back to the release.
var ErrNoRelease = errors.New("commit " + ReleasedCommit + " (git fetch --unshallow brings it)")

// Released returns the path of the released gapless binary, which it builds from
// git history on first use.
var Released = sync.OnceValues(func() (string, error) {
	root, err := ModuleRoot()
	if err != nil {
		return "", err
	}
	dir, err := workspace()
	if err != nil {
		return "", err
	}
	if exec.Command("git", "-C", root, "cat-file", "-e", ReleasedCommit+"^{commit}").Run() != nil {
		return "", fmt.Errorf("build the release: no %w", ErrNoRelease)
	}
	archive, source, binary := dir.Path("released.tar"), dir.Path("released"), dir.Path("released", "gapless")
	for _, step := range [][]string{
		{"git", "-C", root, "archive", "--prefix=released/", "-o", archive, ReleasedCommit},
		{"tar", "-xf", archive, "-C", dir.Path()},
		{"go", "-C", source, "build", "-buildvcs=false", "-o", binary, "./cmd/gapless"},
	} {
		if out, err := exec.Command(step[0], step[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("build the release: %s: %w\n%s", step[0], err, out)
		}
	}
	return binary, nil
})

// RequireReleased returns what Released does, or calls Missing.
func RequireReleased(tb testing.TB) string {
	tb.Helper()
	binary, err := Released()
	if errors.Is(err, ErrNoRelease) {
		Missing(tb, ErrNoRelease.Error())
	}
	pgtest.Must(tb, err)
	return binary
}
